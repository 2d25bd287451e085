"""An ordinary LoRA fine-tuning with PEFT and Trainer. With an adapter's folder, it opens that instead."""

import os
import sys

import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments, set_seed


def learnt(model):
    return sum(weight.abs().sum().item() for name, weight in model.named_parameters() if "lora_B" in name)


if sys.argv[1:]:
    print(f"opened {learnt(AutoPeftModelForCausalLM.from_pretrained(sys.argv[1])):.5f}")
    sys.exit()

set_seed(0)
model = get_peft_model(AutoModelForCausalLM.from_pretrained("base"), LoraConfig(task_type="CAUSAL_LM", r=2))
seen = set()


def collate(rows):
    seen.update(rows)
    tokens = torch.tensor([[row, row + 1, row + 2] for row in rows])
    return {"input_ids": tokens, "labels": tokens}


arguments = TrainingArguments(
    "out", per_device_train_batch_size=2, learning_rate=0.01, num_train_epochs=1, remove_unused_columns=False
)
trainer = Trainer(model, arguments, train_dataset=list(range(8)), data_collator=collate)
trainer.train()
trainer.save_model()
print(f"\nprocess {arguments.process_index} of {arguments.world_size} saw {len(seen)} rows: {learnt(model):.5f}")
torch.distributed.barrier()
os._exit(0)  # Gloo's threads sometimes abort Python's shutdown.
