"""How a run is doing, and a line of its log: what every backend reports."""

import re
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from ..contract.control.ledger import Ledger, Outcome, PoolVisit
from ..contract.control.membership import Membership
from ..contract.records import as_values
from ..contract.run.attempts import read_attempts
from ..contract.run.failures import Failure, FailureKind, RunState
from ..contract.run.layout import OWN_LABEL
from ..contract.run.record import RunRecord
from ..contract.storage.stores import ReadOnlyStore

STILL_WAITING_EXIT_CODE = 124
INTERRUPTED_EXIT_CODE = 130
_LABELLED = re.compile(r"\[(?:rank (\d{1,9})|(rankyard|mpirun))\](?: (.*))?", re.DOTALL)


@dataclass(frozen=True)
class Status:
    """How a run is doing.

    Attributes:
        state: queued, running, succeeded, failed or cancelled.
        reason: Why it is queued, or why it failed.
        attempt: The number of its current or last attempt; 0 if none started.
        failure: The details, once it has failed or was cancelled.
        cost: The dollars spent so far over all attempts. None when the price is unknown, or nothing is billed.
        warnings: Once it is over: what was not kept or seems wrong, also if it succeeded.
        size: How many nodes an elastic run is training on just now.
        path: The pools that it has tried, in order. The last is where it is, or ended.
        on_demand_cost: What its hours would have cost with no Spot.
        waits_for: While it is queued and has no job yet: the ids of the runs that come first, or of its sweep.
    """

    state: RunState
    reason: str = ""
    attempt: int = 0
    failure: Failure | None = None
    cost: float | None = None
    warnings: list[str] = field(default_factory=list)
    size: int | None = None
    path: list[PoolVisit] = field(default_factory=list)
    on_demand_cost: float | None = None
    waits_for: list[str] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        """Whether the run is over, however it ended."""
        return RunState(self.state).is_finished

    @property
    def moves(self) -> list[str]:
        """A sentence for each time that it fell back to another pool."""
        return [f"It moved from pool {left.pool} to {then.pool}. {left.why_left}" for left, then in pairwise(self.path)]

    @property
    def saved(self) -> float | None:
        """The dollars that Spot has saved, if that is known and is anything."""
        if self.cost is None or self.on_demand_cost is None or self.on_demand_cost <= self.cost:
            return None
        return self.on_demand_cost - self.cost

    @property
    def exit_code(self) -> int:
        """What the command exits with: 0 for success, else the failed rank's own code, else 1.

        It is 1 too if a signal killed that rank, or if its code was 124 or 130, which would say that the run goes on.
        """
        if self.state == RunState.SUCCEEDED:
            return 0
        code = self.failure.exit_code if self.failure else None
        return code if code and 0 < code < 256 and code not in (STILL_WAITING_EXIT_CODE, INTERRUPTED_EXIT_CODE) else 1

    def to_dict(self) -> dict[str, Any]:
        """Return the status as `--json` prints it, ready for `json.dumps`."""
        return as_values(self)

    @classmethod
    def failed(cls, failure: Failure, attempt: int) -> "Status":
        return cls(RunState.after(failure), failure.message, attempt, failure)

    @classmethod
    def waiting_for(cls, ids: list[str], sweep: str | None = None) -> "Status":
        reason = f"It waits for its turn in sweep {sweep}." if sweep else f"It waits for {', '.join(ids)} to succeed."
        return cls(RunState.QUEUED, reason, waits_for=ids)

    @classmethod
    def by_outcome(cls, outcome: Outcome) -> "Status":
        return (
            cls.failed(outcome.failure, outcome.attempt)
            if outcome.failure
            else cls(RunState.SUCCEEDED, "", outcome.attempt)
        )

    @classmethod
    def of_members(cls, ledger: Ledger, membership: Membership, fewest: int) -> "Status":
        """The status of an elastic run that is not over."""
        running = {entry.number for entry in ledger.live if entry.is_running}
        if size := sum(member.job in running for member in membership.roster):
            return cls(RunState.RUNNING, attempt=membership.generation, size=size)
        if not running:
            return cls(RunState.QUEUED, attempt=membership.generation + 1, size=0)
        reason = f"It has {len(running)} of the {fewest} nodes that it needs." if len(running) < fewest else ""
        return cls(RunState.RUNNING, reason or "Its nodes are getting ready.", membership.generation + 1, size=0)

    @classmethod
    def of_stored_attempts(cls, record: RunRecord, store: ReadOnlyStore) -> "Status | None":
        """The status of a finished run that has no ledger. None if no attempt was recorded."""
        damaged: list[int] = []
        stored = read_attempts(store, damaged.append)
        attempts = [each for each in stored if each.attempt >= record.first_attempt]
        if damaged and max(damaged) >= (stored[-1].attempt if stored else 0):  # An earlier one's end is not the run's.
            message = f"How it ended is unknown, as attempts/{max(damaged)}.json is damaged. Look at its logs."
            status = cls.failed(Failure(FailureKind.UNKNOWN, message), max(damaged))
        elif not attempts:
            return None
        elif attempts[-1].state == RunState.SUCCEEDED:
            status = cls(RunState.SUCCEEDED, attempt=attempts[-1].attempt)
        else:
            lost = Failure(FailureKind.LOST, "The main node was lost before it could record how the run ended.", 0)
            status = cls.failed(attempts[-1].failure or lost, attempts[-1].attempt)
        price, hours = record.price_per_hour, record.nodes * sum(each.seconds for each in attempts) / 3600
        return replace(status, cost=None if price is None else price * hours)

    def with_ledger(self, ledger: Ledger, now: float) -> "Status":
        path = [visit for visit in ledger.path if visit.pool]
        return replace(self, cost=ledger.cost(now), on_demand_cost=ledger.on_demand_cost(now), path=path)


@dataclass(frozen=True)
class LogLine:
    """One line of a run's logs. `str()` gives it with its label, as the command prints it.

    Attributes:
        attempt: The attempt that printed it, from 1.
        node: The node that printed it, from 0.
        rank: The rank that printed it, or None for the launcher's own lines.
        text: The line, without its label or line break.
    """

    attempt: int
    node: int
    rank: int | None
    text: str

    @classmethod
    def parse(cls, attempt: int, node: int, line: str) -> "LogLine":
        if not (found := _LABELLED.fullmatch(line)):
            return cls(attempt, node, None, line)
        said_by = f"{found[2]}: " if found[2] and found[2] != OWN_LABEL else ""
        return cls(attempt, node, int(found[1]) if found[1] else None, said_by + (found[3] or ""))

    def __str__(self) -> str:
        attempt = f"attempt {self.attempt} " if self.attempt > 1 else ""
        rank = "" if self.rank is None else f" rank {self.rank}"
        return f"[{attempt}node {self.node}{rank}] {self.text}"
