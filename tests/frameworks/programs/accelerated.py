"""An ordinary loop under accelerate. Each process says which rows it saw, and what it learnt."""

import os

import torch
from accelerate import Accelerator

accelerator = Accelerator()
model = torch.nn.Linear(1, 1, bias=False)
loader = torch.utils.data.DataLoader(torch.arange(8.0)[:, None], batch_size=2)
model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.01), loader)
seen = 0
for x in loader:
    accelerator.backward((model(x) - 2 * x).square().mean())
    optimizer.step()
    optimizer.zero_grad()
    seen += len(x)
slope = next(model.parameters()).item()
print(f"process {accelerator.process_index} of {accelerator.num_processes} saw {seen} rows: {slope}\n", end="")
accelerator.wait_for_everyone()
os._exit(0)  # Gloo's threads sometimes abort Python's shutdown.
