"""The controller's core, a pure function: from a run's ledger, what is seen of it and the time to what is done."""

from dataclasses import dataclass, replace

from ..contract.control.ledger import JobEntry, JobOutcome, JobState, Ledger, Outcome
from ..contract.control.plan import ControlPlan
from ..contract.job.timeouts import CANCEL_SECONDS, OVERRUN_SECONDS
from ..contract.run.failures import Failure, FailureKind
from .job_states import update_jobs
from .modes import mode_of
from .observation import Observation
from .reports import CANCELLED_BY
from .scaler import Scaler


@dataclass(frozen=True)
class SubmitJob:
    entry: JobEntry
    attempts: int


@dataclass(frozen=True)
class StopJob:
    job_id: str
    reason: str


Action = StopJob | SubmitJob


def decide(plan: ControlPlan, stored: Ledger, seen: Observation, now: float) -> tuple[Ledger, list[Action]]:
    """The next ledger, with any outcome, and the actions that may be taken once it is stored. That claims them."""
    if stored.outcome:
        return stored, []
    jobs = [replace(entry) if entry.is_live else entry for entry in stored.jobs]
    ledger, mode = replace(stored, jobs=jobs, path=[replace(visit) for visit in stored.path]), mode_of(plan)
    update_jobs(mode, ledger, seen, now)
    ledger.budget = seen.dependencies.budget
    own, last_attempt = mode.own_outcome(ledger, seen), mode.last_attempt(ledger, seen)
    limit = ledger.limit_reached(now, plan.timeout, plan.max_cost)
    if not own and not ledger.ending:
        from_outside = _stop_from_outside(ledger, seen) or seen.dependencies.ending
        ledger.ending = from_outside or limit or mode.out_of_attempts(ledger)
        if not ledger.ending and not seen.dependencies.waits_for:
            ledger.ending = Scaler(mode, ledger, last_attempt + 1, now, seen.dependencies.sweep_had_nodes).scale()
    if own or ledger.ending:
        for entry in ledger.live:
            why = ledger.ending or Failure(FailureKind.RESIZE, "The run is over.")
            entry.dismiss(why, now, OVERRUN_SECONDS if own or limit or why.kind.is_limit else CANCEL_SECONDS)
        if not ledger.live:
            ledger.outcome = own or Outcome(last_attempt, ledger.ending)
    sent, attempts = {entry.number: entry.sends for entry in stored.live}, mode.attempts_for_a_job(ledger)
    submits = [SubmitJob(entry, attempts) for entry in ledger.active if entry.sends != sent.get(entry.number)]
    return ledger, [*_stops(ledger, seen, now), *submits]


def _stop_from_outside(ledger: Ledger, seen: Observation) -> Failure | None:
    """A job that a person stopped is never replaced, so that ends the whole run."""
    if seen.stop_request is not None:
        return Failure(FailureKind.CANCELLED, seen.stop_request or "The run was stopped.")
    for entry in ledger.jobs:
        if entry.outcome == JobOutcome.STOPPED and (not entry.dismissal or entry.reason.startswith(CANCELLED_BY)):
            return entry.failure
    return None


def _stops(ledger: Ledger, seen: Observation, now: float) -> list[StopJob]:
    stops = []
    for job in seen.jobs:
        if job.state == JobState.ENDED or job.is_terminated:
            continue
        if (entry := ledger.entry_of(job.id)) is None:
            stops.append(StopJob(job.id, "A duplicate, which the run does not use."))
        elif entry.dismissal and entry.stop_at is not None and now >= entry.stop_at:
            stops.append(StopJob(job.id, entry.dismissal.message))
    return stops
