config:
  rankyard:protect: true
  rankyard:hardened: true
  rankyard:network: {nat: perZone}
  rankyard:fleet: {instanceType: g4dn.xlarge, maxInstances: 9}
  rankyard:services:
    embed:
      model: none
      queryPrefix: "query: "
      truncate: true
      allowDowntime: true
      token: ssm:/embed/token
      loadBalancer: {}
    rerank:
      loadBalancer: {}
      scaling:
        requestsPerMinute: 600
        maxTasks: 4
        timezone: Europe/Berlin
        schedule: [{at: "20:00", maxTasks: 0}, {at: "07:00", days: MON-FRI}]
