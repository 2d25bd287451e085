"""Sums gradients over micro-batches and ranks, once a step and in fp32.

They live in one flat tensor. Its later buckets are all-reduced while the backward pass still works on earlier layers.
Unlike DistributedDataParallel, this needs no pass from a rank that has no rows, and it sums instead of averaging, so
ranks may have different numbers of targets.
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
# Indices into `GradientReducer.totals`.
LOSS, TARGETS, TOKENS, STOP, SAVE = range(5)


@dataclass
class _Bucket:
    start: int
    end: int
    parameter_indices: set[int] = field(default_factory=set)


class GradientReducer:
    """Makes each parameter's `.grad` a view of `grads`, and all-reduces that together with a few `totals`."""

    def __init__(self, parameters: Sequence[Tensor], world: World) -> None:
        self.world = world
        sizes = [_aligned(parameter.numel()) for parameter in parameters]
        self.flat = torch.zeros(_ALIGNMENT + sum(sizes), device=world.device)
        self.totals = self.flat[: SAVE + 1]
        self.grads = self.flat[_ALIGNMENT:]
        offset = len(self.flat)
        self._buckets = [_Bucket(offset, offset)]  # In the order in which the backward pass fills them.
        for index, parameter in reversed(list(enumerate(parameters))):
            if self._buckets[-1].end - self._buckets[-1].start >= _BUCKET_ELEMENTS:
                self._buckets.append(_Bucket(offset, offset))
            offset -= sizes[index]
            parameter.grad = self.flat[offset : offset + parameter.numel()].view_as(parameter)
            self._buckets[-1].start = offset
            self._buckets[-1].parameter_indices.add(index)
            if world.group is not None:
                parameter.register_post_accumulate_grad_hook(partial(self._on_grad_ready, index))
        self._buckets[-1].start = 0  # The last bucket also carries the totals.
        self._ready: set[int] | None = None  # Parameters whose gradient is final. None before the step's last pass.
        self._in_flight: list[Any] = []

    def zero_grad(self) -> None:
        self.flat.zero_()

    def overlap_next_backward(self) -> None:
        """Call before the step's last backward pass, which then starts each bucket's all-reduce once it is full."""
        self._ready = set()

    def finish_all_reduce(self) -> None:
        """Start the all-reduce of the remaining buckets, and wait for all of them."""
        self._ready = None
        if self.world.group is not None:
            for bucket in self._buckets[len(self._in_flight) :]:
                self._start_all_reduce(bucket)
            while self._in_flight:
                self._in_flight.pop(0).wait()

    def _on_grad_ready(self, index: int, _: Tensor) -> None:
        if self._ready is None:
            return
        if index in self._ready:
            raise RankyardError("A weight got two gradients in one pass. Checkpoint with use_reentrant=False.")
        self._ready.add(index)
        # Every rank must send the same buckets in the same order. The last one waits, as its totals are not final yet.
        for bucket in self._buckets[len(self._in_flight) : -1]:
            if not bucket.parameter_indices <= self._ready:
                break
            self._start_all_reduce(bucket)

    def _start_all_reduce(self, bucket: _Bucket) -> None:
        part = self.flat[bucket.start : bucket.end]
        self._in_flight.append(dist.all_reduce(part, group=self.world.group, async_op=True))


def _aligned(size: int) -> int:
    return (size + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
