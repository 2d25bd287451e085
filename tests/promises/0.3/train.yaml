command: [python3, train.py]
mounts:
  data/corpus: s3://my-bucket/corpus
  base: hf://openai-community/gpt2
exclude: [wandb, ./data/*.bin]
restore: checkpoint
independent: true
