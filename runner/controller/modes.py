"""All in which the controller treats a fixed run and an elastic one differently."""

from abc import ABC, abstractmethod
from dataclasses import replace

from ..contract.control.heartbeats import read_heartbeat
from ..contract.control.ledger import JobEntry, JobOutcome, Ledger, Outcome
from ..contract.control.membership import Membership
from ..contract.control.plan import ControlPlan
from ..contract.run.attempts import read_attempts
from ..contract.run.failures import Failure, FailureKind, RunState
from ..contract.storage.stores import Store
from .observation import Observation
from .reports import JobReport, failure_of, failure_of_member

MOST_WASTED_JOBS = 10  # In a row, in one slot: they got an instance, and saw no attempt start.


def mode_of(plan: ControlPlan) -> "Mode":
    return ElasticMode(plan, plan.min_nodes) if plan.min_nodes else FixedMode(plan, 1)


class Mode(ABC):
    def __init__(self, plan: ControlPlan, fewest_jobs: int) -> None:
        self.plan, self.fewest_jobs = plan, fewest_jobs  # With fewer, the run cannot train.

    @abstractmethod
    def with_records(self, seen: Observation, ledger: Ledger, store: Store, heartbeats: bool) -> Observation:
        """Add what the nodes have stored."""

    @abstractmethod
    def last_attempt(self, ledger: Ledger, seen: Observation) -> int: ...

    @abstractmethod
    def own_outcome(self, ledger: Ledger, seen: Observation) -> Outcome | None:
        """How the run ended by itself, if it has."""

    @abstractmethod
    def failure_of(self, entry: JobEntry, report: JobReport, seen: Observation) -> Failure:
        """Why a job failed."""

    @abstractmethod
    def last_heartbeat(self, entry: JobEntry, seen: Observation) -> float | None: ...

    @abstractmethod
    def frozen(self, seconds: float) -> Failure: ...

    @abstractmethod
    def attempts_for_a_job(self, ledger: Ledger) -> int:
        """How many Batch may make of the next job."""

    def out_of_attempts(self, ledger: Ledger) -> Failure | None:
        return None

    @abstractmethod
    def slot_fault(self, ledger: Ledger, slot: int, next_attempt: int) -> Failure | None:
        """Why a free slot gets no other job in the run's present pool."""


class FixedMode(Mode):
    """One job at a time has all the nodes. Batch retries it, and its main node's records say how it went."""

    def with_records(self, seen: Observation, ledger: Ledger, store: Store, heartbeats: bool) -> Observation:
        return replace(seen, attempts=read_attempts(store))

    def last_attempt(self, ledger: Ledger, seen: Observation) -> int:
        return ledger.jobs[-1].last_attempt if ledger.jobs else self.plan.first_attempt - 1

    def own_outcome(self, ledger: Ledger, seen: Observation) -> Outcome | None:
        if not ledger.jobs or (job := ledger.jobs[-1]).is_live:
            return None
        own = seen.last_attempt_of(job)
        if job.outcome == JobOutcome.SUCCEEDED or (own and own.state == RunState.SUCCEEDED):
            return Outcome(job.last_attempt)
        if own and own.failure and not (own.failure.worth_a_retry or own.failure.is_interruption):
            return Outcome(job.last_attempt, own.failure)
        never_ran = job.outcome in (JobOutcome.UNPLACED, JobOutcome.REFUSED)
        goes_on = job.dismissal or never_ran or (job.failure and job.failure.is_interruption)
        return None if goes_on else Outcome(job.last_attempt, job.failure)

    def failure_of(self, entry: JobEntry, report: JobReport, seen: Observation) -> Failure:
        return failure_of(report, seen.last_attempt_of(entry))

    def last_heartbeat(self, entry: JobEntry, seen: Observation) -> float | None:
        return attempt.updated if (attempt := seen.attempt(entry.last_attempt + 1)) else None

    def frozen(self, seconds: float) -> Failure:
        return Failure(FailureKind.LOST, f"The main node froze: it sent no heartbeat for {seconds:.0f} s.", 0)

    def attempts_for_a_job(self, ledger: Ledger) -> int:
        return max(self._attempts_left(ledger), 1)

    def out_of_attempts(self, ledger: Ledger) -> Failure | None:
        if not ledger.jobs or (job := ledger.jobs[-1]).is_live or not job.dismissal or self._attempts_left(ledger) > 0:
            return None
        return replace(job.dismissal, message=f"{job.dismissal.message} No attempt is left.")

    def _attempts_left(self, ledger: Ledger) -> int:
        """An attempt that ended because the run moved is not counted."""
        left = self.plan.attempts
        for entry in ledger.jobs:
            why = entry.dismissal or entry.failure
            left -= entry.tries - bool(entry.tries and why and why.is_interruption)
        return left

    def slot_fault(self, ledger: Ledger, slot: int, next_attempt: int) -> Failure | None:
        last = ledger.jobs[-1] if ledger.jobs else None
        if last and (last.pool, last.outcome) == (ledger.pool, JobOutcome.REFUSED) and not last.dismissal:
            return no_capacity(last)
        return None


class ElasticMode(Mode):
    """Each node is a job, which the controller replaces. The nodes' membership record says how the run goes."""

    def with_records(self, seen: Observation, ledger: Ledger, store: Store, heartbeats: bool) -> Observation:
        started = {job.id for job in seen.jobs if job.spans and heartbeats}
        found = {entry.number: read_heartbeat(store, entry.number) for entry in ledger.live if entry.job_id in started}
        known = {number: heartbeat for number, heartbeat in found.items() if heartbeat}
        return replace(seen, heartbeats=known, membership=Membership.read(store))

    def last_attempt(self, ledger: Ledger, seen: Observation) -> int:
        return seen.membership.generation if seen.membership else self.plan.first_attempt - 1

    def own_outcome(self, ledger: Ledger, seen: Observation) -> Outcome | None:
        return seen.membership.outcome if seen.membership else None

    def failure_of(self, entry: JobEntry, report: JobReport, seen: Observation) -> Failure:
        return failure_of_member(report)

    def last_heartbeat(self, entry: JobEntry, seen: Observation) -> float | None:
        return heartbeat.time if (heartbeat := seen.heartbeats.get(entry.number)) else None

    def frozen(self, seconds: float) -> Failure:
        return Failure(FailureKind.LOST, f"A node froze: it sent no heartbeat for {seconds:.0f} s.")

    def attempts_for_a_job(self, ledger: Ledger) -> int:
        return 1

    def slot_fault(self, ledger: Ledger, slot: int, next_attempt: int) -> Failure | None:
        wasted = wasted_jobs(ledger, slot, next_attempt)
        faulty = (JobOutcome.FAILED, JobOutcome.REFUSED)
        failed = [each.failure for each in wasted if each.outcome in faulty and not each.dismissal]
        if len(failed) >= self.plan.attempts and (last := failed[-1]):
            return Failure(last.kind, f"{len(failed)} nodes in a row failed before they could train. {last.message}")
        if len(wasted) >= MOST_WASTED_JOBS:
            return Failure(
                FailureKind.CAPACITY,
                f"The run got nodes {MOST_WASTED_JOBS} times, but never {self.fewest_jobs} at once for long enough to "
                "start. Ask for fewer, or name another pool to fall back to.",
            )
        return None


def wasted_jobs(ledger: Ledger, slot: int, next_attempt: int) -> list[JobEntry]:
    """The slot's jobs in the present pool that have come and gone since an attempt last started."""
    return [
        entry
        for entry in ledger.jobs
        if (entry.slot, entry.pool, entry.first_attempt) == (slot, ledger.pool, next_attempt)
        and not entry.is_live
        and (entry.has_booted or entry.outcome == JobOutcome.REFUSED)
    ]


def no_capacity(entry: JobEntry) -> Failure:
    return Failure(FailureKind.CAPACITY, f"No node could start. (Batch says: {entry.reason})")
