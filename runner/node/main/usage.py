"""On the main node: gathers every node's samples into the run's record of its usage, and knows when its GPUs idle."""

import math
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable

from ...contract.job.spec import Spec
from ...contract.records import dump, load
from ...contract.run.failures import Failure, FailureKind
from ...contract.run.layout import USAGE
from ...contract.run.usage import GpuTotals, NodeUsage, Point, Sample, Spread, UsageRecord, read_usage
from ...contract.storage.stores import Store
from ..cluster.link import Message
from ..logs.log import Log

_LAST_WRITE_SECONDS = 2


class UsageTally:
    """The arithmetic, which is given the time. It goes on from the record of the earlier attempts."""

    def __init__(self, spec: Spec, attempt: int, earlier: UsageRecord, now: float) -> None:
        self._spec, self._began, self._earlier_seconds = spec, now, earlier.totals.seconds
        self.record = UsageRecord(attempt, 0, spec.gpus_per_node, totals=earlier.totals, history=earlier.history)
        self._nodes: dict[int, NodeUsage] = {}
        self._idle_since: dict[int, float] = {}

    def add(self, node: int, sample: Sample, now: float) -> None:
        usage = self._nodes.setdefault(node, NodeUsage(node, now, sample))
        # A sample stands for the time since the one before it.
        seconds, ranks_ran = max(now - usage.time, 0), usage.sample.ranks_run and sample.ranks_run
        usage.time, usage.sample = now, sample
        self.record.totals.node_seconds += seconds
        self._count_gpus(usage, seconds if ranks_ran else 0)
        # A GPU with no reading may be at work.
        if sample.ranks_run and sample.gpus and not sample.gpu_problem and all(gpu.is_idle for gpu in sample.gpus):
            self._idle_since.setdefault(node, now)
        else:
            self._idle_since.pop(node, None)
        self.record.idle_seconds = self._idle_seconds()

    def _idle_seconds(self) -> float:
        """The time for which every node is known to have been idle."""
        if len(self._idle_since) < self._spec.nodes:
            return 0
        return max(min(each.time for each in self._nodes.values()) - max(self._idle_since.values()), 0)

    def _count_gpus(self, usage: NodeUsage, seconds: float) -> None:
        run, known = self.record.totals, {each.index: each for each in usage.gpus}
        for gpu in usage.sample.gpus:
            own = known.setdefault(gpu.index, GpuTotals(gpu.index))
            own.fault = gpu.fault or own.fault
            if gpu.use is not None:
                own.seconds += seconds
                own.busy_seconds += seconds * gpu.use / 100
                own.throttled_seconds += seconds if gpu.is_throttled else 0
                run.gpu_seconds += seconds
                run.busy_gpu_seconds += seconds * gpu.use / 100
                run.idle_gpu_seconds += seconds if gpu.is_idle else 0
        usage.gpus = list(known.values())

    def close_round(self, now: float) -> None:
        """Add each node's last sample to the history."""
        record = self.record
        record.nodes = [self._nodes[node] for node in sorted(self._nodes)]
        record.totals.seconds = max(self._earlier_seconds + now - self._began, record.totals.seconds)
        values = defaultdict(list)
        for usage in record.nodes:
            for name, value in _figures(usage.sample):
                if value is not None and math.isfinite(value):
                    values[name].append(value)
        spreads = {name: Spread.of(each) for name, each in values.items()}
        record.history.add(Point(round(record.totals.seconds, 1), spreads))


def _figures(sample: Sample) -> list[tuple[str, float | None]]:
    figures = [(name, getattr(sample, name)) for name in ("cpu", "memory", "disk_free", "received", "sent")]
    for gpu in sample.gpus:
        figures += [(f"gpu_{name}", getattr(gpu, name)) for name in ("use", "memory", "temperature", "ecc_errors")]
    return figures


class Monitor:
    """Works on a thread of its own, so that a slow store holds nothing up."""

    def __init__(self, spec: Spec, attempt: int, store: Store, log: Log) -> None:
        self._spec, self._attempt, self._store, self._log = spec, attempt, store, log
        self._samples: queue.SimpleQueue[tuple[Message, float]] = queue.SimpleQueue()
        self._writing = threading.Lock()
        self._began = time.monotonic()  # By which a laptop that sleeps is not idle.

    def receive(self, message: Message) -> None:
        self._samples.put((message, time.monotonic()))

    def run(self, drain: Callable[[Failure], None]) -> None:
        earlier = UsageRecord()
        with self._log.tolerating("read the earlier attempts' readings"):
            earlier = read_usage(self._store, [])
        tally = UsageTally(self._spec, self._attempt, earlier, self._began)
        limit, is_due = self._spec.idle_timeout, False
        while True:
            message, arrived = self._samples.get()
            with self._log.tolerating("store the nodes' readings"):
                tally.add(message["node"], load(Sample, message["sample"]), arrived)
                if limit and tally.record.idle_seconds >= limit:
                    drain(_idle(limit))
                    limit = None
                is_due |= message["node"] == 0
                if is_due and self._samples.empty():
                    is_due = False
                    tally.close_round(arrived)
                    tally.record.updated = time.time()
                    with self._writing:
                        self._store.write(USAGE, dump(tally.record))

    def stop(self) -> None:
        """Nothing is written after the attempt's outcome."""
        self._writing.acquire(timeout=_LAST_WRITE_SECONDS)


def _idle(seconds: int) -> Failure:
    return Failure(
        FailureKind.IDLE,
        f"No GPU did anything for {seconds} s, which is the job's idle_timeout. The ranks' tracebacks are in the "
        "logs. If so long a pause is normal, raise idle_timeout.",
    )
