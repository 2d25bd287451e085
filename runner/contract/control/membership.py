"""Which nodes make up an elastic run just now. The nodes themselves keep this record.

A node joins once its data is staged. Any that waits may open the next generation, whose number is that of the attempt,
and whose first member is its main node. Closing it sends everyone back to join again, so the dead drop out.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ..job.spec import Spec
from ..records import SharedRecord, stored_as
from ..run.failures import Failure, FailureKind
from ..run.layout import MEMBERSHIP
from .ledger import Ledger, Outcome

MOST_WITHOUT_CHECKPOINT = 10


@dataclass(frozen=True)
class Member:
    job: int  # Its number in the ledger.
    slot: int
    address: str
    port: int  # Where it listens, should it be the main node.
    started: float
    joined: float


@dataclass
class Membership(SharedRecord):
    NAME = MEMBERSHIP

    generation: int = 0
    roster: list[Member] = field(default_factory=list)  # By node. It is empty between two generations.
    waiting: list[Member] = field(default_factory=list)
    gone: list[int] = field(default_factory=list)  # The jobs that the last generation lost. Batch may not know yet.
    faulty_hosts: list[str] = field(default_factory=list)
    # By generation: the newest checkpoint when the next one opened. A later manifest of it does not count.
    committed: dict[str, int] = field(default_factory=dict)
    without_checkpoint: int = field(default=0, metadata=stored_as("barren"))  # Attempts in a row that added none.
    faults: int = 0
    outcome: Outcome | None = field(default=None, metadata=stored_as("verdict"))
    format: int = 1

    def counts(self, generation: int, step: int) -> bool:
        """Whether a checkpoint's manifest counts."""
        return step <= self.committed.get(str(generation), math.inf)

    def node_of(self, job: int) -> int | None:
        return next((node for node, member in enumerate(self.roster) if member.job == job), None)

    def rendezvous(
        self,
        me: Member,
        served: int,
        spec: Spec,
        ledger: Ledger,
        now: float,
        newest_step: Callable[[], int | None],
        last_to_save: Callable[[], int] = lambda: 0,
    ) -> None:
        """What a node does while it is not training. `served` is the last generation that it had a part in."""
        if self.outcome:
            return
        if self.roster and self.roster[0].job <= len(ledger.jobs) and not ledger.entry(self.roster[0].job).is_live:
            self.close(self.generation, Failure(FailureKind.LOST, "The main node was lost.", 0), [0], spec)
        if self.node_of(me.job) is not None and self.generation != served:
            return
        if all(member.job != me.job for member in self.waiting):
            self.waiting.append(me)
        if not self.roster and (roster := self._next_roster(spec, ledger, now)):
            self._open(roster, newest_step(), last_to_save() == self.generation)

    def _next_roster(self, spec: Spec, ledger: Ledger, now: float) -> list[Member]:
        """The waiting nodes, once there are enough. A few seconds' wait for the others saves starting twice."""
        ready = sorted((each for each in self.waiting if ledger.is_active(each.job)), key=lambda each: each.slot)
        if len(ready) < (spec.min_nodes or 1):
            return []
        awaited = {each.number for each in ledger.active if each.is_running or not self.committed}
        awaited -= {*self.gone, *(each.job for each in ready)}
        return [] if awaited and now < max(each.joined for each in ready) + spec.gather_seconds else ready

    def _open(self, roster: list[Member], newest_step: int | None, has_saved: bool) -> None:
        step = -1 if newest_step is None else newest_step
        if step != self.committed.get(str(self.generation - 1), -1) or (has_saved and newest_step is None):
            self.without_checkpoint = 0
        if self.without_checkpoint >= MOST_WITHOUT_CHECKPOINT:
            message = (
                f"The run was interrupted {MOST_WITHOUT_CHECKPOINT} times in a row before it added a checkpoint, so "
                "there will be no more attempts. Have it save more often, or use an on-demand pool."
            )
            self.outcome = Outcome(self.generation, Failure(FailureKind.LOST, message))
            return
        self.committed[str(self.generation)] = step
        self.generation, self.roster, self.waiting, self.gone = self.generation + 1, roster, [], []

    def why_regroup(self, spec: Spec, ledger: Ledger, now: float) -> Failure | None:
        """For the main node: why the generation should end, although nothing has failed."""
        for member in self.roster:
            if member.job <= len(ledger.jobs) and (dismissal := ledger.entry(member.job).dismissal):
                return dismissal if dismissal.is_interruption else Failure(FailureKind.LOST, dismissal.message)
        inside = {member.job for member in self.roster}
        newcomers = [each for each in self.waiting if each.job not in inside and ledger.is_active(each.job)]
        size = len(inside) + len(newcomers)
        if newcomers and (size >= len(ledger.active) or now >= newcomers[0].joined + spec.gather_seconds):
            return Failure(FailureKind.RESIZE, f"The run grows from {len(inside)} to {size} nodes.")
        return None

    def close(self, generation: int, failure: Failure | None, gone: Collection[int], spec: Spec) -> None:
        """Commit how a generation ended, unless a later one has opened. `gone` are the nodes that it lost."""
        if self.outcome or generation != self.generation:
            return
        if not failure or not (failure.is_interruption or failure.worth_a_retry):
            self.outcome = Outcome(generation, failure)
        elif self.roster:
            self.gone = [self.roster[node].job for node in gone]
            self.without_checkpoint += failure.kind != FailureKind.RESIZE
            self.faults += failure.worth_a_retry and not failure.kind.is_node_loss
            if self.faults >= spec.attempts:
                self.outcome = Outcome(generation, failure)
        self.roster = []
