# rankyard run -f examples/trainer/train.yaml [--stack NAME --output trained]
command:
  - python3
  - finetune.py
  - --model=google/bert_uncased_L-2_H-128_A-2
  - --data=$(RANKYARD_INPUT_DATA)
  - --output_dir=out
  - --resume_from_checkpoint=$(RANKYARD_CHECKPOINT) # Left out until there is one.
  - --average_tokens_across_devices=false # Or Trainer multiplies BERT's loss by the number of ranks.
  - --max_steps=40
  - --logging_steps=5
  - --save_steps=10
  - --save_total_limit=2
name: trainer
nodes: 2
inputs:
  data: ../demo.txt
requirements: requirements.txt
