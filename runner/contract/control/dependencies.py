"""Whether a run may start: those that it comes after must have succeeded, and its sweep must have admitted it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..run.failures import Failure, FailureKind, RunState
from ..storage.stores import ReadOnlyStore
from .ledger import Ledger, Outcome
from .sweeps import SweepRecord

DELETED = Outcome(0, Failure(FailureKind.DELETED, "It has been deleted."))
_LONGEST_CAUSE = 1000  # In a long chain, each cause holds the one before.


@dataclass(frozen=True)
class Dependencies:
    """What other runs, or its sweep, mean for a run. With neither of the first two fields set, it may start."""

    waits_for: list[str] = field(default_factory=list)  # The ids of runs, or of its sweep.
    ending: Failure | None = None  # Why it is never to start, or must stop.
    budget: float | None = None  # Its share of its sweep's dollars.
    sweep_had_nodes: float = 0  # When any of that sweep's trials last did.

    @classmethod
    def on_runs(cls, outcomes: Mapping[str, Outcome | None]) -> "Dependencies":
        """`outcomes` are those of the runs that come first, by id. One that is not over has None."""
        for run_id, outcome in outcomes.items():
            if outcome and outcome.failure:
                is_cancelled = outcome.state == RunState.CANCELLED
                kind, how = (FailureKind.CANCELLED, "was cancelled") if is_cancelled else (FailureKind.AFTER, "failed")
                cause = outcome.failure.message[:_LONGEST_CAUSE]
                said = "has been deleted." if outcome == DELETED else f"{how}: {cause}"
                return cls(ending=Failure(kind, f"It did not start, as {run_id} {said}"))
        return cls([run_id for run_id, outcome in outcomes.items() if outcome is None])

    @classmethod
    def on_sweep(cls, sweep: SweepRecord | None, run_id: str) -> "Dependencies":
        if sweep is None:
            return cls(ending=Failure(FailureKind.CANCELLED, "Its sweep has been deleted."))
        trial = sweep.trial(run_id)
        return cls([] if sweep.ending or trial.is_admitted else [sweep.id], sweep.ending, trial.budget, sweep.had_nodes)


def stored_outcome(store: ReadOnlyStore) -> Outcome | None:
    """How a run or a sweep on a stack ended, as the controller has noted it."""
    record = Ledger.read(store) or SweepRecord.read(store)
    return record.outcome if record else DELETED
