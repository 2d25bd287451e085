"""One line about each finished run, all in one file, so that listing thousands takes one read.

It only saves time. A run that it lacks is read from its own folder, and a damaged index is started afresh.
"""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass, field

from ...errors import RankyardError
from ..metrics.score import Metric
from ..records import SharedRecord, decode
from ..run.failures import RunState
from ..run.record import RunRecord
from ..storage.stores import Store

INDEX = "index/runs.json"


@dataclass(frozen=True)
class RunSummary:
    """A run, as `rankyard jobs` lists it.

    Attributes:
        id: The run's id.
        name: The job's name.
        submitter: Who submitted it.
        created: When, in seconds since the epoch.
        backend: local, docker or batch.
        stack: PROJECT/NAME, if it ran on a stack.
        pool: The pool that it is in, or ended in.
        nodes: How many it asked for, such as 4 or 2-8.
        state: queued, running, succeeded, failed or cancelled.
        cost: The dollars that it has spent. None when the price is unknown, or nothing is billed.
        metric: Its main metric, if it has any.
        sweep: The id of the sweep whose trial it is.
        warnings: How many it ended with. Its status has them.
    """

    id: str
    name: str
    submitter: str
    created: float
    backend: str
    stack: str | None
    pool: str | None
    nodes: str
    state: RunState
    cost: float | None
    metric: Metric | None
    sweep: str | None
    warnings: int = 0

    @classmethod
    def of(
        cls,
        record: RunRecord,
        state: RunState,
        pool: str | None,
        cost: float | None,
        metric: Metric | None,
        warnings: int = 0,
    ) -> "RunSummary":
        return cls(
            **{key: getattr(record, key) for key in ("id", "submitter", "created", "backend", "stack", "sweep")},
            name=str(record.job.get("name", "")),
            nodes=record.size,
            state=state,
            pool=pool,
            cost=cost,
            metric=metric,
            warnings=warnings,
        )


@dataclass
class RunIndex(SharedRecord):
    NAME = INDEX

    runs: dict[str, RunSummary] = field(default_factory=dict)
    format: int = 1

    @classmethod
    def from_json(cls, content: bytes) -> "RunIndex":
        with contextlib.suppress(RankyardError):
            return decode(cls, content)
        return cls()

    @classmethod
    def note(cls, store: Store, finished: Collection[RunSummary], deleted: Collection[str] = ()) -> None:
        def change(index: RunIndex) -> None:
            for run_id in deleted:
                index.runs.pop(run_id, None)
            index.runs.update((each.id, each) for each in finished)

        if finished or deleted:
            cls.update(store, change, cls())
