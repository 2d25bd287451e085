"""One pass over one run: observe, decide, claim and act. Any number may run at once, and any may die at any point."""

from collections.abc import Callable
from typing import Protocol

from ..contract.control.dependencies import Dependencies
from ..contract.control.ledger import JobEntry, JobOutcome, Ledger
from ..contract.control.plan import ControlPlan
from ..contract.run.attempts import lost_files, read_attempts
from ..contract.run.failures import Failure, FailureKind
from ..contract.storage.stores import Store
from .decide import Action, StopJob, SubmitJob, decide
from .modes import mode_of
from .observation import Observation
from .reports import JobReport


class JobRefused(Exception):
    """The job was certainly not taken, and sending it again would not help."""


class JobService(Protocol):
    """What runs one run's jobs: Batch, or the scheduler on this machine."""

    def describe(self, entries: list[JobEntry]) -> list[JobReport]:
        """These entries' jobs, and any that may have been sent for them."""

    def submit(self, entry: JobEntry, attempts: int) -> str:
        """Send the entry's job once, and return its id."""

    def stop(self, job_id: str, reason: str) -> None: ...

    def stop_request(self) -> str | None:
        """The reason, if a person has asked the run to stop."""

    def dependencies(self, has_started: bool) -> Dependencies:
        """What other runs, or its sweep, say of this run. Once it has started, only the sweep has a say."""


def observe(plan: ControlPlan, ledger: Ledger, store: Store, jobs: JobService, heartbeats: bool = True) -> Observation:
    """The jobs are read first, so that all that an ended job has stored is seen too."""
    reports, dependencies = jobs.describe(ledger.live), jobs.dependencies(has_started=bool(ledger.jobs))
    seen = Observation(reports, jobs.stop_request(), dependencies)
    return mode_of(plan).with_records(seen, ledger, store, heartbeats) if ledger.jobs else seen


def reconcile(plan: ControlPlan, store: Store, jobs: JobService, clock: Callable[[], float]) -> Ledger:
    """`clock` gives the time that the run's nodes have, which on a stack may not be this machine's."""
    actions: list[Action] = []

    def claim(stored: Ledger) -> None:
        if stored.outcome:
            actions.clear()
            return
        decided, actions[:] = decide(plan, stored, observe(plan, stored, store, jobs), clock())
        vars(stored).update(vars(decided))

    ledger = Ledger.update(store, claim)
    for action in actions:
        match action:
            case StopJob():
                jobs.stop(action.job_id, action.reason)
            case SubmitJob():
                ledger = send(action, store, jobs, clock)
    return ledger


def send(action: SubmitJob, store: Store, jobs: JobService, clock: Callable[[], float]) -> Ledger:
    """Send a job that has been claimed, and note the result."""
    number = action.entry.number
    try:
        job_id = jobs.submit(action.entry, action.attempts)
    except JobRefused as refusal:
        reason = str(refusal)
        return Ledger.update(store, lambda ledger: _note_refusal(ledger.entry(number), reason, clock()))
    ledger = Ledger.update(store, lambda ledger: ledger.name(number, job_id))
    if ledger.entry(number).job_id != job_id:
        jobs.stop(job_id, "A duplicate, which the run does not use.")
    return ledger


def _note_refusal(entry: JobEntry, reason: str, now: float) -> None:
    if entry.job_id is None and entry.is_live:
        entry.reason = reason
        entry.end(JobOutcome.REFUSED, Failure(FailureKind.START, f"The job was refused: {reason}"), now)


def complete_attempts(store: Store, ledger: Ledger) -> None:
    """Once the run is over, say in each attempt's record what its main node did not live to."""
    assert ledger.outcome
    for attempt in read_attempts(store):
        if attempt.ended:
            continue
        is_last = attempt.attempt == ledger.outcome.attempt
        frozen = [each.dismissal for each in ledger.jobs if each.suspected and each.last_attempt == attempt.attempt]
        lost = next(filter(None, frozen), Failure(FailureKind.LOST, "The main node was lost.", 0))
        attempt.finish(ledger.outcome.failure if is_last else lost, attempt.updated)
        if attempt.launched:
            attempt.warnings.append(lost_files(0))
        attempt.save(store)
