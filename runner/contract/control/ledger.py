"""The ledger of a run: every job that was sent for it, the pools that it tried, what it has spent, and how it ended.

The client and the controller write it. Nodes only read it, and a job that it does not name must not train.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..job.timeouts import RECORD_SECONDS, SAVING_SECONDS
from ..records import SharedRecord, StrEnum, stored_as
from ..run.attempts import Attempt
from ..run.failures import Failure, RunState, out_of_money, out_of_time
from ..run.layout import LEDGER


@dataclass(frozen=True)
class Outcome:
    """How a run or a sweep ended."""

    attempt: int  # The last that started, or 0.
    failure: Failure | None = None  # None is success.

    @property
    def state(self) -> RunState:
        return RunState.after(self.failure)


class JobState(StrEnum):
    CLAIMED = "claimed"  # Someone is about to send it.
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    ENDED = "ended"

    @property
    def has_instance(self) -> bool:
        return self in (JobState.STARTING, JobState.RUNNING)


class JobOutcome(StrEnum):
    NONE = ""  # It has not ended.
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    LOST = "lost"
    STOPPED = "stopped"
    UNPLACED = "unplaced"  # The pool's stuckTimeout ended it in the queue.
    REFUSED = "refused"  # Batch did not take it.


@dataclass
class PoolVisit:
    """A run's time in one pool.

    Attributes:
        pool: The pool's name.
        since: When the run turned to it, in seconds since the epoch.
        why_left: Why it went on to the next, if it did.
    """

    pool: str
    since: float
    why_left: str = ""


@dataclass
class JobEntry:
    """One Batch job. A fixed run's job has all its nodes, and an elastic run has a job for each node."""

    number: int  # From 1.
    slot: int  # The place in the run that it fills. At most one job of a slot has not ended.
    pool: str
    nodes: int
    first_attempt: int  # The run's next attempt when the job was claimed.
    claimed: float  # When someone last took it on to send it.
    price: float | None = None  # Dollars an hour for one node.
    on_demand_price: float | None = None
    boot_seconds: float = 0
    sends: int = 1
    job_id: str | None = None
    state: JobState = JobState.CLAIMED
    reason: str = ""  # Batch's.
    has_booted: bool = False
    tries: int = 0  # How many of the job's attempts are over.
    spans: list[list[Any]] = field(default_factory=list)  # Each attempt's start, and its end or None.
    instance_type: str | None = None
    suspected: float | None = None  # When its heartbeats were first seen to have stopped.
    dismissal: Failure | None = None  # Why it is no longer wanted.
    stop_at: float | None = None  # When it is terminated, unless it has left by then.
    outcome: JobOutcome = JobOutcome.NONE
    failure: Failure | None = None
    placed: float | None = None  # When it was first seen to have an instance, if its image was still being pulled.

    @property
    def is_live(self) -> bool:
        return self.state != JobState.ENDED

    @property
    def is_running(self) -> bool:
        return self.state == JobState.RUNNING

    @property
    def is_active(self) -> bool:
        return self.is_live and not self.dismissal

    @property
    def last_attempt(self) -> int:
        """For a fixed run's job: the number of its last attempt that is over."""
        return self.first_attempt + self.tries - 1

    def node_hours(self, now: float) -> float:
        running = sum(max((now if stop is None else stop) - start, 0) for start, stop in self.spans)
        return float(self.nodes * (running + (self.boot_seconds if self.has_booted else 0)) / 3600)

    def add_attempts(self, attempts: Sequence[Attempt], running: int | None = None) -> None:
        """Count the attempts of a fixed run that no controller has noted, by the main node's own records."""
        if not (unnoted := [each for each in attempts if each.attempt > self.last_attempt]):
            return
        self.has_booted, self.spans = True, [span for span in self.spans if span[1] is not None]
        for each in unnoted:
            end = each.ended or each.updated + RECORD_SECONDS  # A lost main node ran on after its last record.
            self.spans.append([each.started, None if each.attempt == running else end])
        self.tries = unnoted[-1].attempt - self.first_attempt + (unnoted[-1].attempt != running)

    def dismiss(self, why: Failure, now: float, patience: float) -> None:
        """A job that is running has `patience` seconds to store its files and leave by itself."""
        self.dismissal = self.dismissal or why
        stop_at = now + patience if self.is_running else now
        self.stop_at = stop_at if self.stop_at is None else min(self.stop_at, stop_at)

    def end(self, outcome: JobOutcome, failure: Failure | None, now: float) -> None:
        self.state, self.outcome, self.failure = JobState.ENDED, outcome, failure
        self.spans = [[start, now if stop is None else stop] for start, stop in self.spans]


@dataclass
class Ledger(SharedRecord):
    NAME = LEDGER

    wanted: int  # How many jobs at once.
    path: list[PoolVisit]
    jobs: list[JobEntry] = field(default_factory=list)
    short_since: float | None = None  # Since when too few jobs have had an instance.
    idle_since: float | None = None  # Since when some have been running, but too few to train.
    paused_until: float = 0
    budget: float | None = None  # Of a trial: its share of its sweep's dollars, which stands for its own limit.
    ending: Failure | None = None  # Why the controller is ending the run.
    outcome: Outcome | None = field(default=None, metadata=stored_as("verdict"))  # Set once every job has ended.
    format: int = 1

    @property
    def pool(self) -> str:
        return self.path[-1].pool

    @property
    def live(self) -> list[JobEntry]:
        return [entry for entry in self.jobs if entry.is_live]

    @property
    def active(self) -> list[JobEntry]:
        return [entry for entry in self.jobs if entry.is_active]

    def entry(self, number: int) -> JobEntry:
        return self.jobs[number - 1]

    def entry_of(self, job_id: str) -> JobEntry | None:
        return next((entry for entry in self.jobs if entry.job_id == job_id), None)

    def is_active(self, number: int) -> bool:
        """A job may be newer than this copy of the ledger."""
        return number <= len(self.jobs) and self.entry(number).is_active

    def is_replaced(self, number: int) -> bool:
        """Whether a later job has this one's slot."""
        return any(later.slot == self.entry(number).slot for later in self.jobs[number:])

    def resize(self, wanted: int) -> None:
        self.wanted, self.paused_until = wanted, 0

    def name(self, number: int, job_id: str) -> None:
        """Note which job was sent. Of two that were sent for one entry, the first to be noted stays."""
        entry = self.entry(number)
        if entry.job_id is None and entry.is_live:
            entry.job_id = job_id

    def cost(self, now: float) -> float | None:
        """In dollars. None if a price is unknown."""
        return _total([(entry.price, entry.node_hours(now)) for entry in self.jobs])

    def on_demand_cost(self, now: float) -> float | None:
        """What the same hours would have cost with no Spot."""
        return _total([(entry.on_demand_price, entry.node_hours(now)) for entry in self.jobs])

    def seconds_run(self, now: float) -> float:
        """The time in which any of the run's jobs was running."""
        spans = sorted((start, now if stop is None else stop) for entry in self.jobs for start, stop in entry.spans)
        total, reached = 0.0, -math.inf
        for start, stop in spans:
            total += max(stop - max(start, reached), 0)
            reached = max(reached, stop)
        return total

    def limit_reached(self, now: float, timeout: int | None, max_cost: float | None) -> Failure | None:
        """The cost limit counts as reached a little early, which leaves the ranks time to save."""
        if (most := self.budget or max_cost) and (self.cost(now + SAVING_SECONDS) or 0) >= most:
            return out_of_money()
        if timeout and self.seconds_run(now) >= timeout:
            return out_of_time(timeout)
        return None


def _total(prices_and_hours: list[tuple[float | None, float]]) -> float | None:
    if not any(price is not None for price, _ in prices_and_hours):
        return None
    if any(price is None and hours for price, hours in prices_and_hours):
        return None
    return sum((price or 0) * hours for price, hours in prices_and_hours)
