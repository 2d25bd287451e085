"""The data loader. A step's rows depend on the seed and on the rows before it, and never on the number of ranks."""

import hashlib
import json
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from ...errors import RankyardError
from ..data.datasets import PackedDataset
from ..data.examples import Integers
from ..data.holdout import Subset
from ..data.rng import derive_seed, shuffled
from ..model.batch import Batch, make_batch
from ..position import Position
from ..settings import DEFAULT_EPOCHS, Settings
from ..world import World


class StepData(NamedTuple):
    micro_batches: list[Batch]  # This rank's rows, with one batch for each forward and backward pass.
    words: torch.Tensor | None = None  # The ids that any rank's rows have, sorted. None in masked LM.


class BatchLoader:
    """Loads this rank's part of each step's global batch. Steps count from 1."""

    def __init__(
        self, dataset: Subset, settings: Settings, world: World, step: int = 0, position: Position | None = None
    ) -> None:
        """A resumed run gives its checkpoint's step and position. Its batch size may differ from the earlier one."""
        self.dataset = dataset
        self.settings = settings
        self.world = world
        self.steps_per_epoch = math.ceil(len(dataset) / settings.batch_size)
        self._order = _order_hash(dataset, settings)
        if position and position.order != self._order:
            raise RankyardError(
                "These are not the rows that the checkpoint trained on, so its place in them would be lost. Give the "
                "same --data, read in the same way, or start new training from the checkpoint's weights with --model."
            )
        self._first_step = step
        if position:
            self._epoch, self._row = divmod(position.seen, len(dataset))
        else:  # The batch size is as it was: the client sees to that for a checkpoint of format 1.
            self._epoch, batches = divmod(step, self.steps_per_epoch)
            self._row = batches * settings.batch_size
        self._steps_left_in_epoch = math.ceil((len(dataset) - self._row) / settings.batch_size)
        # The schedule is that of a run with this batch size from its start, which would be so many steps ahead.
        as_if = (self._epoch + 1) * self.steps_per_epoch - self._steps_left_in_epoch
        self._ahead = 0 if settings.max_steps else as_if - step
        self._length = settings.max_steps or math.ceil((settings.epochs or DEFAULT_EPOCHS) * self.steps_per_epoch)
        self.total_steps = max(self._length - self._ahead, step)

    def schedule(self, step: int) -> tuple[int, int]:
        """Where a step stands in the learning rate's schedule, and how long that is."""
        return step + self._ahead, self._length

    def position_after(self, step: int) -> Position:
        steps, rows, size = step - self._first_step, len(self.dataset), self.settings.batch_size
        if steps < self._steps_left_in_epoch:
            return Position(self._order, rows, self._epoch * rows + self._row + steps * size)
        epochs, batches = divmod(steps - self._steps_left_in_epoch, self.steps_per_epoch)
        return Position(self._order, rows, (self._epoch + 1 + epochs) * rows + batches * size)

    def global_batch_rows(self, step: int) -> Integers:
        """The rows that all ranks together train on in this step. An epoch's last batch may be short."""
        epoch, start = divmod(self.position_after(step - 1).seen, len(self.dataset))
        end = min(start + self.settings.batch_size, len(self.dataset))
        seed = derive_seed(self.settings.seed, "order", epoch)
        return shuffled(seed, np.arange(start, end), len(self.dataset))

    def load(self, step: int) -> StepData:
        rows, device, words = self.global_batch_rows(step), self.world.device, None
        if (tokens := self.dataset.tokens_of(rows)) is None:
            rows = rows[self.world.local_slice(len(rows))]
        else:
            rows = rows[own_share(np.array([len(each) for each in tokens]), self.world)]
            words = torch.from_numpy(np.unique(np.concatenate(tokens)).astype(np.int64))
            words = words.pin_memory() if device.type == "cuda" else words
        size = self.settings.micro_batch_size or self.settings.batch_size
        seed = derive_seed(self.settings.seed, "masks", step)
        return StepData(
            [make_batch(self.dataset, rows[n : n + size], seed, device) for n in range(0, len(rows), size)], words
        )

    def batch_generator(self, first_step: int) -> Iterator[StepData]:
        """Yield the data of each step from `first_step` on. A thread prefetches that of the next step."""
        with ThreadPoolExecutor(1, initializer=self._set_device) as prefetcher:
            prefetched = prefetcher.submit(self.load, first_step)
            for step in range(first_step, self.total_steps + 1):
                data = prefetched.result()
                prefetched = prefetcher.submit(self.load, step + 1)
                yield data

    def _set_device(self) -> None:
        if self.world.device.type == "cuda":  # Else pinning memory in a new thread would take up room on GPU 0.
            torch.cuda.set_device(self.world.device)


def own_share(lengths: Integers, world: World) -> Integers:
    """All ranks wait for the one with the most tokens. So rows are dealt longest first, there and back."""
    turn = np.arange(len(lengths)) % (2 * world.size)
    is_own = np.minimum(turn, 2 * world.size - 1 - turn) == world.rank
    return np.sort(np.argsort(-lengths, kind="stable")[is_own])


def _order_hash(dataset: Subset, settings: Settings) -> str:
    """Checkpoints hold this, so what goes into it must stay the same from release to release."""
    packed_length = settings.max_length if isinstance(dataset.whole, PackedDataset) else None
    content = [shard.content_hashes() for shard in dataset.whole.shards]
    key = json.dumps([content, len(dataset), packed_length, settings.eval_split, settings.seed])
    return hashlib.sha256(key.encode()).hexdigest()
