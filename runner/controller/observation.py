"""What the controller sees of a run, and how it brings the ledger's entries up to date with that."""

from dataclasses import dataclass, field

from ..contract.attempts import Attempt
from ..contract.control_plan import ControlPlan
from ..contract.failures import Failure
from ..contract.ledger import JobEntry, Ledger
from ..contract.membership import Membership
from ..contract.node_signs import NodeSign
from ..contract.timeouts import RECORD_SECONDS
from ..contract.waiting import Turn
from .reports import JobReport, failure_of, failure_of_member

CLAIM_SECONDS = 120  # Longer than the function may run, and than Batch takes to list a new job.
GIVE_UP_SECONDS = 300  # For Batch to end a job that was terminated. On a host that hangs, it may not.
_FIRST_SIGN_SECONDS = 120
# A node that was only paused, with its machine, has given a sign again by then.
_SECOND_LOOK_SECONDS = 2 * RECORD_SECONDS


@dataclass(frozen=True)
class Observation:
    jobs: list[JobReport]  # Those that the ledger names and has not seen end, and any others with their names.
    stop_request: str | None = None
    attempts: list[Attempt] = field(default_factory=list)  # Of a plain run.
    membership: Membership | None = None  # Of an elastic run, as are the signs.
    signs: dict[int, NodeSign] = field(default_factory=dict)
    turn: Turn = field(default_factory=Turn)

    def report(self, job_id: str | None) -> JobReport | None:
        return next((job for job in self.jobs if job.id == job_id), None)

    def attempt(self, number: int) -> Attempt | None:
        return next((each for each in self.attempts if each.attempt == number), None)

    def own_record(self, entry: JobEntry) -> Attempt | None:
        """The main node's account of the last attempt of a plain run's job."""
        return self.attempt(entry.last_attempt) if entry.tries else None


def note_jobs(plan: ControlPlan, ledger: Ledger, seen: Observation, now: float) -> None:
    for entry in ledger.live:
        if named := [job for job in seen.jobs if job.name == plan.job_name(entry)]:
            ledger.name(entry.number, min(named, key=lambda job: job.created).id)
        if (sign := seen.signs.get(entry.number)) and sign.instance_type != entry.instance_type:
            entry.instance_type = sign.instance_type
            plan.pool(entry.pool).set_prices(entry, sign.instance_type)
        if report := seen.report(entry.job_id):
            _note_report(plan, entry, report, seen, now)
        elif entry.job_id and now > entry.claimed + CLAIM_SECONDS:
            entry.tries += entry.state == "running"
            entry.end("stopped", Failure("lost", "Batch no longer knows the run's job."), now)
        if entry.state == "running":
            _look_for_life(plan, entry, seen, now)


def _note_report(plan: ControlPlan, entry: JobEntry, report: JobReport, seen: Observation, now: float) -> None:
    entry.state, entry.reason, entry.tries, entry.spans = report.state, report.reason, report.tries, report.spans
    if report.state == "starting" and not entry.has_booted:
        entry.placed = now
    entry.has_booted |= report.state in ("starting", "running") or report.tries > 0
    if report.state == "ended":
        failure = failure_of_member(report) if plan.is_elastic else failure_of(report, seen.own_record(entry))
        entry.end(report.outcome, None if report.succeeded else failure, now)
    elif report.is_terminated and entry.stop_at is not None and now > entry.stop_at + GIVE_UP_SECONDS:
        entry.tries += 1
        entry.end("lost", entry.dismissal, now)


def _look_for_life(plan: ControlPlan, entry: JobEntry, seen: Observation, now: float) -> None:
    if plan.is_elastic:
        last = sign.time if (sign := seen.signs.get(entry.number)) else None
    else:
        last = attempt.updated if (attempt := seen.attempt(entry.last_attempt + 1)) else None
    if last is None:
        is_silent = now > entry.spans[-1][0] + max(plan.frozen_seconds, _FIRST_SIGN_SECONDS)
    else:
        is_silent = now > last + plan.frozen_seconds
    if not is_silent:
        entry.suspected = None
    elif entry.suspected is None:
        entry.suspected = now
    elif now >= entry.suspected + min(_SECOND_LOOK_SECONDS, plan.frozen_seconds):
        who, node = ("A node", None) if plan.is_elastic else ("The main node", 0)
        silence = now - (last or entry.spans[-1][0])
        entry.dismiss(Failure("lost", f"{who} froze: it gave no sign of life for {silence:.0f} s.", node), now, 0)
