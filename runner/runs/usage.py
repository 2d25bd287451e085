"""What a run's nodes are doing, from the record that its main node keeps."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ..backends.status import Status
from ..contract.metrics.rank_times import rank_times
from ..contract.records import read_json
from ..contract.run.failures import RunState
from ..contract.run.layout import SUMMARY
from ..contract.run.usage import Progress, Sample, UsageRecord
from ..contract.storage.stores import ReadOnlyStore
from .waste import Waste, find_waste


@dataclass(frozen=True)
class Usage:
    """A run's last readings, and what they say about its money.

    Attributes:
        time: When they were stored, in seconds since the epoch. None if there are none.
        attempt: The attempt that they are from.
        is_live: Whether that attempt is still running.
        progress: Rank 0's step and the time left, if it gives them.
        silent_seconds: For how long no rank had printed anything. None if none was running.
        nodes: Each node's readings, by its number.
        waste: Where the run wastes money, or did.
        notes: Sentences about GPUs that reported a fault, and about what could not be read.
    """

    time: float | None = None
    attempt: int = 0
    is_live: bool = False
    progress: Progress | None = None
    silent_seconds: float | None = None
    nodes: dict[int, Sample] = field(default_factory=dict)
    waste: list[Waste] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the readings as `status --json` prints them under `usage`, ready for `json.dumps`."""
        return asdict(self) | {"nodes": [{"node": node} | asdict(sample) for node, sample in self.nodes.items()]}


def _faults(record: UsageRecord) -> list[str]:
    """A run may succeed on a GPU that went bad meanwhile, and its owner should know."""
    return [
        f"GPU {gpu.index} of node {node.node} reported a fault: {gpu.fault}."
        for node in record.nodes
        for gpu in node.gpus
        if gpu.fault
    ]


def usage_of(record: UsageRecord, notes: list[str], store: ReadOnlyStore, status: Status) -> Usage:
    is_live = status.state == RunState.RUNNING and record.attempt == status.attempt
    summary = read_json(store.read(SUMMARY) or b"{}", SUMMARY)[0] if status.finished else None
    ranks = rank_times(summary) if isinstance(summary, dict) else []
    samples = {each.node: each.sample for each in record.nodes}
    silences = [sample.silent_seconds for sample in samples.values() if sample.silent_seconds is not None]
    return Usage(
        time=record.updated or None,
        attempt=record.attempt,
        is_live=is_live,
        progress=samples[0].progress if 0 in samples else None,
        silent_seconds=min(silences, default=None),
        nodes=samples,
        waste=find_waste(record, ranks, status.cost, is_live=is_live),
        notes=[*notes, *_faults(record)],
    )
