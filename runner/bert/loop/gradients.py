"""Sums gradients over passes and ranks, once a step and in fp32.

They live in one flat tensor. Its later buckets are sent while the backward pass still works on earlier layers. Unlike
DistributedDataParallel's, this sum needs no pass from a rank that has no rows, and weights no rank above another.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ...errors import RankyardError
from ..world import World

_BUCKET_ELEMENTS = 6 * 2**20
_ALIGNMENT = 64
# The numbers that travel with the gradients, at the start of the flat tensor.
LOSS, TARGETS, TOKENS, STOP, SAVE = range(5)


@dataclass
class _Bucket:
    start: int
    end: int
    members: set[int] = field(default_factory=set)


class Gradients:
    def __init__(self, parameters: Sequence[Tensor], world: World) -> None:
        self.world = world
        sizes = [parameter.numel() + -parameter.numel() % _ALIGNMENT for parameter in parameters]
        self.flat = torch.zeros(_ALIGNMENT + sum(sizes), device=world.device)
        self.totals, self.values = self.flat[: SAVE + 1], self.flat[_ALIGNMENT:]
        end = len(self.flat)
        self._buckets = [_Bucket(end, end)]  # In the order in which the backward pass fills them.
        for number, parameter in reversed(list(enumerate(parameters))):
            if self._buckets[-1].end - self._buckets[-1].start >= _BUCKET_ELEMENTS:
                self._buckets.append(_Bucket(end, end))
            end -= sizes[number]
            parameter.grad = self.flat[end : end + parameter.numel()].view_as(parameter)
            self._buckets[-1].start = end
            self._buckets[-1].members.add(number)
            if world.group is not None:
                parameter.register_post_accumulate_grad_hook(partial(self._on_gradient, number))
        self._buckets[-1].start = 0
        self._ready: set[int] | None = None
        self._sending: list[Any] = []

    def clear(self) -> None:
        self.flat.zero_()

    def send_as_ready(self) -> None:
        """The coming backward pass is the step's last."""
        self._ready = set()

    def finish(self) -> None:
        self._ready = None
        if self.world.group is not None:
            for bucket in self._buckets[len(self._sending) :]:
                self._send(bucket)
            while self._sending:
                self._sending.pop(0).wait()

    def _on_gradient(self, number: int, _: Tensor) -> None:
        if self._ready is None:
            return
        if number in self._ready:
            raise RankyardError("A weight got two gradients in one pass. Checkpoint with use_reentrant=False.")
        self._ready.add(number)
        # Every rank sends the same buckets in the same order. The last holds the totals, so it waits for finish().
        for bucket in self._buckets[len(self._sending) : -1]:
            if not bucket.members <= self._ready:
                break
            self._send(bucket)

    def _send(self, bucket: _Bucket) -> None:
        part = self.flat[bucket.start : bucket.end]
        self._sending.append(dist.all_reduce(part, group=self.world.group, async_op=True))
