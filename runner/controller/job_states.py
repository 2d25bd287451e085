"""Brings the ledger's entries up to date with what Batch says, and with the nodes' heartbeats."""

from ..contract.control.ledger import JobEntry, JobOutcome, JobState, Ledger
from ..contract.job.timeouts import RECORD_SECONDS
from ..contract.run.failures import Failure, FailureKind
from .modes import Mode
from .observation import Observation
from .reports import JobReport

CLAIM_SECONDS = 120  # Longer than the function may run, and than Batch takes to list a new job.
GIVE_UP_SECONDS = 300  # For Batch to end a job that was terminated. On a host that hangs, it may not.
_FIRST_HEARTBEAT_SECONDS = 120
# A node that was only paused, with its machine, has sent another heartbeat by then.
_SECOND_LOOK_SECONDS = 2 * RECORD_SECONDS


def update_jobs(mode: Mode, ledger: Ledger, seen: Observation, now: float) -> None:
    plan = mode.plan
    for entry in ledger.live:
        if named := [job for job in seen.jobs if job.name == plan.job_name(entry)]:
            ledger.name(entry.number, min(named, key=lambda job: job.created).id)
        if (heartbeat := seen.heartbeats.get(entry.number)) and heartbeat.instance_type != entry.instance_type:
            entry.instance_type = heartbeat.instance_type
            plan.pool(entry.pool).set_prices(entry, heartbeat.instance_type)
        if report := seen.report(entry.job_id):
            _note_report(mode, entry, report, seen, now)
        elif now > entry.claimed + CLAIM_SECONDS and entry.job_id:
            _note_forgotten(entry, seen, now)
        elif now > entry.claimed + CLAIM_SECONDS:
            _note_expired_claim(entry, now, is_clients=entry.number == 1 and not plan.is_held)
        if entry.is_running:
            _check_heartbeat(mode, entry, seen, now)


def _note_report(mode: Mode, entry: JobEntry, report: JobReport, seen: Observation, now: float) -> None:
    entry.state, entry.reason, entry.tries, entry.spans = report.state, report.reason, report.tries, report.spans
    if report.state == JobState.STARTING and not entry.has_booted:
        entry.placed = now
    entry.has_booted |= report.state.has_instance or report.tries > 0
    if report.state == JobState.ENDED:
        entry.end(report.outcome, None if report.succeeded else mode.failure_of(entry, report, seen), now)
    elif report.is_terminated and entry.stop_at is not None and now > entry.stop_at + GIVE_UP_SECONDS:
        entry.tries += 1
        entry.end(JobOutcome.LOST, entry.dismissal, now)


def _note_forgotten(entry: JobEntry, seen: Observation, now: float) -> None:
    """Batch forgets a job a week after its end. With no controller, the ledger may know nothing of it by then."""
    tries = entry.tries + entry.is_running
    entry.add_attempts(seen.attempts)
    entry.tries = max(entry.tries, tries)
    own = seen.last_attempt_of(entry)
    forgotten = Failure(FailureKind.LOST, "Batch no longer knows the run's job.")
    entry.end(JobOutcome.STOPPED, (own and own.failure) or forgotten, now)


def _note_expired_claim(entry: JobEntry, now: float, *, is_clients: bool) -> None:
    """Whoever claimed the job has died, and no job has its name."""
    if entry.dismissal:
        entry.end(JobOutcome.LOST, None, now)
    elif is_clients:  # The client has told its user that this failed.
        never = Failure(FailureKind.START, "No node ever started, and Batch has no record of the job.")
        entry.end(JobOutcome.STOPPED, never, now)
    else:
        entry.claimed, entry.sends = now, entry.sends + 1


def _check_heartbeat(mode: Mode, entry: JobEntry, seen: Observation, now: float) -> None:
    last, started, limit = mode.last_heartbeat(entry, seen), entry.spans[-1][0], mode.plan.frozen_seconds
    if now <= (started + max(limit, _FIRST_HEARTBEAT_SECONDS) if last is None else last + limit):
        entry.suspected = None
    elif entry.suspected is None:
        entry.suspected = now
    elif now >= entry.suspected + min(_SECOND_LOOK_SECONDS, limit):
        entry.dismiss(mode.frozen(now - (last or started)), now, 0)
