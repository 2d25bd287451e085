"""An ordinary Trainer script. Each process says which rows it saw, and what it learnt."""

import os
import tempfile

import torch
from transformers import Trainer, TrainingArguments


class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))
        self.seen = set()

    def forward(self, x, labels):
        self.seen.update(x.tolist())
        return {"loss": (self.slope * x - labels).square().mean()}


model = Line()
rows = [{"x": float(x), "labels": 2.0 * x + x % 3} for x in range(8)]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, per_device_train_batch_size=2, learning_rate=0.1, num_train_epochs=1, save_strategy="no"
    )
    Trainer(model, arguments, train_dataset=rows).train()
print(f"\nprocess {arguments.process_index} of {arguments.world_size} saw {len(model.seen)} rows: {model.slope.item()}")
torch.distributed.barrier()
os._exit(0)  # Gloo's threads sometimes abort Python's shutdown.
