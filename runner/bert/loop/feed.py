"""Which rows each step trains on. That depends on the seed and the step, and never on the number of ranks."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from ..data.chance import key_for, shuffled
from ..data.datasets import Dataset, Integers
from ..model.batch import Batch, make_batch
from ..settings import Settings
from ..world import World

DEFAULT_EPOCHS = 3


class Feed:
    def __init__(self, data: Dataset, settings: Settings, world: World) -> None:
        self.data, self.settings, self.world = data, settings, world
        self.steps_per_epoch = math.ceil(len(data) / settings.batch_size)
        self.steps = settings.max_steps or math.ceil((settings.epochs or DEFAULT_EPOCHS) * self.steps_per_epoch)

    def rows(self, step: int) -> Integers:
        """The global batch of a step, counted from 1. An epoch's last one may be short."""
        epoch, place = divmod(step - 1, self.steps_per_epoch)
        size = self.settings.batch_size
        places = np.arange(place * size, min((place + 1) * size, len(self.data)))
        return shuffled(key_for(self.settings.seed, "order", epoch), places, len(self.data))

    def passes(self, step: int) -> list[Batch]:
        """This rank's share, in as many forward and backward passes as the micro-batch size asks for."""
        rows = self.rows(step)
        rows = rows[self.world.share(len(rows))]
        size, key = (
            self.settings.micro_batch_size or self.settings.batch_size,
            key_for(self.settings.seed, "masks", step),
        )
        return [make_batch(self.data, rows[n : n + size], key, self.world.device) for n in range(0, len(rows), size)]

    def after(self, done: int) -> Iterator[list[Batch]]:
        """Each further step's passes, read one step ahead."""
        with ThreadPoolExecutor(1, initializer=self._use_device) as reader:
            coming = reader.submit(self.passes, done + 1)
            for step in range(done + 1, self.steps + 1):
                passes, coming = coming.result(), reader.submit(self.passes, step + 1)
                yield passes

    def _use_device(self) -> None:
        if self.world.device.type == "cuda":  # Else pinning memory in a new thread would take up room on GPU 0.
            torch.cuda.set_device(self.world.device)
