# The whole shape: training pools, and a GPU service behind a load balancer that scales with its queue.
# Once a model is deployed, it keeps one GPU instance running. Every key is in docs/reference/stack-file.md.
config:
  aws:region: us-east-1
  rankyard:protect: true
  rankyard:limits: # For a run that names none. It may ask for more, up to max.
    timeout: {default: 1d, max: 7d}
  rankyard:alerts:
    emails: [] # Add who is to be told of trouble.
  rankyard:defaultPool: gpu
  rankyard:pools:
    cpu: # For `rankyard prepare`.
      instanceType: m6i.4xlarge
      maxNodes: 8
      rootVolumeGiB: 200
    gpu:
      instanceType: g5.12xlarge
      maxNodes: 4
      rootVolumeGiB: 200
      efa: true
      stuckTimeout: 6h
  rankyard:storage:
    logRetentionDays: 90
  rankyard:fleet:
    instanceType: g4dn.xlarge
    maxInstances: 8 # Four tasks, twice over during a rollout. Only running instances are billed.
    rootVolumeGiB: 200
    nvme: docker
  rankyard:service:
    model: none # `rankyard service deploy RUN --from dev --stack prod` sets it.
    loadBalancer:
      public: false
    queue:
      attempts: 5
    scaling:
      cooldown: 5m
      steps:
        - {messages: 0, tasks: 1}
        - {messages: 150, tasks: 2}
        - {messages: 300, tasks: 3}
        - {messages: 450, tasks: 4}
