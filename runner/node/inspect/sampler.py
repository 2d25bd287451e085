"""Samples this node for as long as it lives, at a pace that keeps the cost well under 1% of a core."""

import contextlib
import resource
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...contract.job.spec import Spec
from ...contract.job.timeouts import RECORD_SECONDS
from ...contract.metrics.rank_times import RankTime, rank_time
from ...contract.records import DamagedRecord, decode
from ...contract.run.usage import LONGEST_PAUSE_SECONDS, Sample
from ...contract.text import show_bytes
from ..context import NodeContext
from ..logs.log import Log
from ..ranks.ranks import Ranks
from .gpus import Gpus
from .system_stats import Meters

_FIRST_SECONDS = 1
_MOST_SHARE = 0.005  # Of a core. The main node's record needs some of the other half.
_NODES_AT_FULL_PACE = 32  # The main node reads the samples of all, so with more each sends fewer.
_LONGEST_TIMES_BYTES = 4096


def times_file(context: NodeContext, rank: int) -> Path:
    """Where a rank may say where its time has gone so far."""
    return context.private / f"times-{rank}.json"


def pause_after(age: float, cost: float, spec: Spec) -> float:
    """A young node is sampled more often, so that a short job has curves too. `cost` is one sample's CPU seconds."""
    usual = max(_FIRST_SECONDS, min(age / 10, RECORD_SECONDS, (spec.idle_timeout or float("inf")) / 4))
    usual *= max(spec.nodes / _NODES_AT_FULL_PACE, 1)
    return min(max(usual, cost / _MOST_SHARE), LONGEST_PAUSE_SECONDS)


def _cpu_seconds() -> float:
    """The CPU time of this thread and of nvidia-smi."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.thread_time() + children.ru_utime + children.ru_stime


class Sampler:
    def __init__(self, spec: Spec, context: NodeContext, ranks: Ranks, log: Log) -> None:
        self._spec, self._context, self._ranks, self._log = spec, context, ranks, log
        self._gpus, self._meters = Gpus(spec), Meters(context.scratch)
        self._times: dict[int, RankTime] = {}
        self._has_warned = False

    def run(self, report: Callable[..., None]) -> None:
        began, pause, earlier_cost = time.monotonic(), float(_FIRST_SECONDS), 0.0
        while True:
            time.sleep(pause)
            before = _cpu_seconds()
            report("sample", sample=asdict(self.take()))
            cost = _cpu_seconds() - before
            # Another child, such as pip, is counted too if it ends just then. That does not happen twice running.
            pause = pause_after(time.monotonic() - began, min(cost, earlier_cost), self._spec)
            earlier_cost = cost

    def take(self) -> Sample:
        state, silent_seconds = self._gpus.read(), self._ranks.silent_seconds()
        if silent_seconds is None:
            self._meters.forget_trend()
        figures: dict[str, Any] = self._meters.read(time.monotonic())
        sample = Sample(
            **figures,
            gpus=state.gpus,
            gpu_problem=state.problem,
            silent_seconds=silent_seconds,
            progress=self._ranks.progress.read() if self._context.node == 0 else None,
            rank_times=self._rank_times(),
        )
        if (sample.is_disk_low or sample.is_disk_filling) and not self._has_warned:
            self._has_warned = True
            self._log.say(f"warning: This node's disk is about to fill: {show_bytes(sample.disk_free or 0)} is free.")
        return sample

    def _rank_times(self) -> list[RankTime]:
        first = self._context.node * self._spec.ranks_per_node
        for rank in range(first, first + self._spec.ranks_per_node):
            # A file that is being written keeps its last reading.
            with contextlib.suppress(OSError, DamagedRecord), times_file(self._context, rank).open("rb") as file:
                self._times[rank] = rank_time(decode(dict[str, Any], file.read(_LONGEST_TIMES_BYTES)) | {"rank": rank})
        return list(self._times.values())
