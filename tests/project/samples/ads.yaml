kind: distributed
apiVersion: v1.0
spec:
  infrastructure:
    kind: infrastructure
    type: dataScienceJob
    spec:
      projectId: ocid1.datascienceproject.oc1.example
      displayName: BERT on two shapes
      shapeName: VM.GPU2.1
      blockStorageSize: 50
  cluster:
    kind: PyTorch
    spec:
      image: "@image"
      workDir: oci://bucket@namespace/work
      config:
        env:
          - name: NCCL_DEBUG
            value: INFO
          - name: WORLD_SIZE
            value: 3
      main:
        config:
      worker:
        replicas: 2
  runtime:
    kind: python
    spec:
      entryPoint: /code/src/fit.py
      args:
        - --rate
        - 0.10
        - 1e-3
        - 010
        - no
      kwargs: --title "two words" --epochs 3
      env:
        - name: NCCL_DEBUG
          value: WARN
        - name: SYNC
          value: 1
        - name: OCI__SYNC_DIR
          value: /opt/ml
