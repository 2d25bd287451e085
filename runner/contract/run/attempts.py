"""attempts/N.json in the run's folder: the main node's account of one attempt, which outlives Batch's."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..job.spec import Spec
from ..records import DamagedRecord, Timestamp, decode, dump
from ..storage.stores import ReadOnlyStore, Store
from ..system.threads import in_parallel
from .failures import Failure, RunState

_FEW = 10


@dataclass
class Attempt:
    """One try at a run. Times are seconds since the epoch.

    Attributes:
        attempt: Its number, from 1.
        started: When the main node started.
        updated: When this record was last written. If the main node was lost, that is when it was last seen.
        launched: When the ranks were started, after all nodes had joined and staged their inputs.
        ended: When it ended, if the main node lived to say so.
        state: running, succeeded, failed or cancelled.
        failure: Why it failed or was cancelled.
        first_step: The step of the newest whole checkpoint when it began.
        format: The version of the stored record.
        warnings: Sentences about what was not kept, or seems wrong, also when it succeeded.
        cancelled: When the main node saw a request to stop, after which the nodes still store their files.
        faulty_host: The boot id of the instance whose GPU failed.
        nodes: How many nodes it had. Like the next two, it is None in a run of release 0.1.
        booted: When the main node's instance booted, on a stack.
        joined: When the last node joined the main one.
    """

    attempt: int
    started: Timestamp
    updated: Timestamp
    launched: Timestamp | None = None
    ended: Timestamp | None = None
    state: RunState = RunState.RUNNING
    failure: Failure | None = None
    first_step: int | None = None
    format: int = 1
    warnings: list[str] = field(default_factory=list)
    cancelled: Timestamp | None = None
    faulty_host: str | None = None
    nodes: int | None = None
    booted: Timestamp | None = None
    joined: Timestamp | None = None

    @property
    def seconds(self) -> float:
        """How long it has run."""
        return self.updated - self.started

    def finish(self, failure: Failure | None, now: float) -> None:
        self.state, self.failure, self.ended = RunState.after(failure), failure, now

    def save(self, store: Store) -> None:
        store.write(f"attempts/{self.attempt}.json", dump(self, indent=1))


def read_attempts(store: ReadOnlyStore, on_damage: Callable[[int], None] = lambda number: None) -> list[Attempt]:
    """Oldest first. A damaged record is passed over, so that it stops neither a retry nor a look at the others."""
    attempts = []
    named = [found for name in store.list("attempts/") if (found := re.fullmatch(r"attempts/(\d{1,9})\.json", name))]
    read_all = in_parallel if len(named) > _FEW else map  # A run on Spot may have hundreds.
    for found, content in zip(named, read_all(store.read, [each[0] for each in named]), strict=True):
        try:
            attempts.append(decode(Attempt, content, found[0]))
        except DamagedRecord:
            on_damage(int(found[1]))
    return sorted(attempts, key=lambda attempt: attempt.attempt)


def lost_files(node: int) -> str:
    return f"Node {node} was lost, so whatever it wrote after its last upload is missing."


def earlier_losses(spec: Spec, earlier: Sequence[Attempt]) -> list[str]:
    """A program does not write again what it wrote before its checkpoint, so a retry may not make up for a loss."""
    if spec.built_in:  # Those write all that counts again.
        return []
    losses = []
    for attempt in earlier:
        warnings = [warning for warning in attempt.warnings if warning.startswith("Node ")]  # Files not stored.
        if attempt.launched and not attempt.ended:  # A lost main node's record may be completed only at the run's end.
            warnings.append(lost_files(0))
        losses += [
            f"In attempt {attempt.attempt}: {warning} A later attempt may have written that again."
            for warning in warnings
        ]
    return losses


def last_warnings(store: ReadOnlyStore, on_damage: Callable[[int], None] = lambda number: None) -> list[str]:
    """Those with which a run ended. Each attempt repeats any that still hold."""
    return [warning for last in read_attempts(store, on_damage)[-1:] for warning in last.warnings]
