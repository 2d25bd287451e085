"""Two ranks, with one masked token and with five."""

import numpy as np
import torch

from rankyard.runner.bert.data.datasets import IGNORED, Examples
from rankyard.runner.bert.loop import gradients as gradient_module
from rankyard.runner.bert.loop.gradients import TARGETS, Gradients
from rankyard.runner.bert.loop.passes import Passes
from rankyard.runner.bert.model.batch import make_batch
from rankyard.runner.bert.model.choosing import make_network
from rankyard.runner.bert.world import World
from tests.support import parity


def uneven_rank(rank, address, folder):
    gradient_module._BUCKET_ELEMENTS = 2000
    torch.distributed.init_process_group("gloo", address, rank=rank, world_size=2)
    world, model = (
        World(rank, 2, torch.device("cpu"), torch.distributed.group.WORLD),
        parity.random_model("bert", "mlm"),
    )
    sums = Gradients(list(model.parameters()), world)
    batch = make_batch(uneven_rows(), np.array([rank]), 0, world.device)
    Passes(make_network(model, torch.float32, is_masked_lm=True), sums, torch.ones(())).run([batch], 0)
    assert batch.targets == (1, 5)[rank] and len(sums._sending) > 4, "buckets leave during the backward pass"
    sums.finish()
    torch.save({name: p.grad / sums.totals[TARGETS] for name, p in model.named_parameters()}, folder / f"{rank}.pt")
    world.leave()


def uneven_rows():
    data = parity.Fixed("mlm", [12, 12], 12, 100)
    chosen, labels = np.array([[3, 0, 0, 0, 0], [1, 2, 5, 7, 9]]), np.array([[20, *[IGNORED] * 4], [9, 8, 7, 6, 5]])
    data.all = Examples(data.all.ids, data.all.lengths, None, chosen, labels)
    return data
