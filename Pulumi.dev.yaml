# A cheap environment that idles with no instances. Every key is in docs/reference/stack-file.md.
config:
  aws:region: us-east-1
  # A new account has no GPU quota, and 5 vCPUs of the standard one: enough for two nodes of this pool.
  rankyard:defaultPool: cpu
  rankyard:pools:
    cpu:
      instanceType: m6i.large
      maxNodes: 8
    gpu:
      instanceType: g4dn.xlarge
      maxNodes: 2
  rankyard:limits: # For a run that names none. It may ask for more, up to max.
    timeout: {default: 12h, max: 3d}
