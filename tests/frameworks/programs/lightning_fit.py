"""An ordinary Lightning script. Each process says which rows it saw, and what it learnt."""

import argparse
import os
import time

import lightning
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--nodes", type=int)
parser.add_argument("--strategy", default="ddp")
parser.add_argument("--ckpt")
parser.add_argument("--wait-in-epoch", type=int, help="unless resumed, so that a test can take a node away")
arguments = parser.parse_args()


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))

    def on_train_epoch_start(self):
        self.seen = 0
        print(f"epoch {self.current_epoch} starts at step {self.global_step}")
        while self.current_epoch == arguments.wait_in_epoch and not arguments.ckpt:
            time.sleep(1)

    def training_step(self, x):
        self.seen += len(x)
        return (self.slope * x - 2 * x).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.001, momentum=0.9)


model = Line()
trainer = lightning.Trainer(
    num_nodes=arguments.nodes, strategy=arguments.strategy, max_epochs=4, enable_progress_bar=False
)
trainer.fit(model, torch.utils.data.DataLoader(torch.arange(8.0), batch_size=2), ckpt_path=arguments.ckpt)
print(f"process {trainer.global_rank} of {trainer.world_size} saw {model.seen} rows: {model.slope.item()}")
trainer.strategy.barrier()
os._exit(0)  # Gloo's threads sometimes abort Python's shutdown.
