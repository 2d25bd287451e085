name: sample
command: [python3, p.py, 1.10]
nodes: 2
ranks_per_node: 4
pool: gpu
image: "@image"
source: .
environment:
  LEVEL: 3
secrets:
  TOKEN: ssm:/rankyard/dev/token
inputs:
  data: data.txt
  more: s3://corpus/books/*.txt
resources: cpu=250m,memory=4Gi,gpu=1
attempts: 5
timeout: 1h30m
stall_timeout: 10m
join_timeout: 600
queue_timeout: 2h
max_cost: 12.5
