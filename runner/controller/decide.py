"""The controller's core, a pure function: from a run's ledger, what is seen of it and the time to what is done."""

from dataclasses import dataclass, replace

from ..contract.control_plan import ControlPlan
from ..contract.failures import Failure
from ..contract.ledger import JobEntry, Ledger, Verdict
from ..contract.spending import limit_reached
from ..contract.timeouts import CANCEL_SECONDS, OVERRUN_SECONDS
from .observation import CLAIM_SECONDS, Observation, note_jobs
from .reports import CANCELLED_BY
from .supply import Supply, attempts_left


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
    """The next ledger, with any verdict, and the actions that may be taken once it is stored. That claims them."""
    if stored.verdict:
        return stored, []
    jobs = [replace(entry) if entry.is_live else entry for entry in stored.jobs]
    ledger = replace(stored, jobs=jobs, path=[replace(stay) for stay in stored.path])
    note_jobs(plan, ledger, seen, now)
    _renew_claims(plan, ledger, now)
    own = _own_verdict(plan, ledger, seen)
    limit = limit_reached(ledger, now, plan.timeout, plan.max_cost)
    last_attempt = _last_attempt(plan, ledger, seen)
    if not own and not ledger.ending:
        ledger.ending = _stop_from_outside(ledger, seen) or seen.turn.ending or limit or _out_of_attempts(plan, ledger)
        if not ledger.ending and not seen.turn.waits_for:
            ledger.ending = Supply(plan, ledger, last_attempt + 1, now).keep_up()
    if own or ledger.ending:
        for entry in ledger.live:
            why = ledger.ending or Failure("resize", "The run is over.")
            entry.dismiss(why, now, OVERRUN_SECONDS if own or limit or why.kind == "cost" else CANCEL_SECONDS)
        if not ledger.live:
            ledger.verdict = own or Verdict(last_attempt, ledger.ending)
    return ledger, [*_stops(ledger, seen, now), *_submits(plan, stored, ledger)]


def _renew_claims(plan: ControlPlan, ledger: Ledger, now: float) -> None:
    """Whoever claimed these has died, and no job has their name."""
    for entry in ledger.live:
        if entry.job_id is None and now > entry.claimed + CLAIM_SECONDS:
            if entry.dismissal:
                entry.end("lost", None, now)
            elif entry.number == 1 and not plan.is_held:  # The client's own. It has told its user that this failed.
                entry.end("stopped", Failure("start", "No node ever started, and Batch has no record of the job."), now)
            else:
                entry.claimed, entry.sends = now, entry.sends + 1


def _last_attempt(plan: ControlPlan, ledger: Ledger, seen: Observation) -> int:
    if plan.is_elastic:
        return seen.membership.generation if seen.membership else plan.first_attempt - 1
    return ledger.jobs[-1].last_attempt if ledger.jobs else plan.first_attempt - 1


def _own_verdict(plan: ControlPlan, ledger: Ledger, seen: Observation) -> Verdict | None:
    """How the run ended by itself, if it has."""
    if plan.is_elastic:
        return seen.membership.verdict if seen.membership else None
    if not ledger.jobs or (job := ledger.jobs[-1]).is_live:
        return None
    own = seen.own_record(job)
    if job.outcome == "succeeded" or (own and own.state == "succeeded"):
        return Verdict(job.last_attempt)
    is_final = own and own.failure and not (own.failure.worth_a_retry or own.failure.is_interruption)
    if own and is_final:
        return Verdict(job.last_attempt, own.failure)
    goes_on = job.dismissal or job.outcome in ("unplaced", "refused") or (job.failure and job.failure.is_interruption)
    return None if goes_on else Verdict(job.last_attempt, job.failure)


def _stop_from_outside(ledger: Ledger, seen: Observation) -> Failure | None:
    """A job that a person stopped is never replaced, so that ends the whole run."""
    if seen.stop_request is not None:
        return Failure("cancelled", seen.stop_request or "The run was stopped.")
    for entry in ledger.jobs:
        if entry.outcome == "stopped" and (not entry.dismissal or entry.reason.startswith(CANCELLED_BY)):
            return entry.failure
    return None


def _out_of_attempts(plan: ControlPlan, ledger: Ledger) -> Failure | None:
    if plan.is_elastic or not ledger.jobs:
        return None
    job = ledger.jobs[-1]
    if job.is_live or not job.dismissal or attempts_left(plan, ledger) > 0:
        return None
    return replace(job.dismissal, message=f"{job.dismissal.message} No attempt is left.")


def _stops(ledger: Ledger, seen: Observation, now: float) -> list[StopJob]:
    stops = []
    for job in seen.jobs:
        if job.state == "ended" or job.is_terminated:
            continue
        if (entry := ledger.entry_of(job.id)) is None:
            stops.append(StopJob(job.id, "A duplicate, which the run does not use."))
        elif entry.dismissal and entry.stop_at is not None and now >= entry.stop_at:
            stops.append(StopJob(job.id, entry.dismissal.message))
    return stops


def _submits(plan: ControlPlan, stored: Ledger, ledger: Ledger) -> list[SubmitJob]:
    before = {entry.number: entry.sends for entry in stored.live}
    attempts = 1 if plan.is_elastic else max(attempts_left(plan, ledger), 1)
    return [SubmitJob(entry, attempts) for entry in ledger.active if entry.sends != before.get(entry.number)]
