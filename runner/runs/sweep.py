"""A sweep, wherever it ran."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..backends import backend_named
from ..backends.local.dependencies import read_sweep
from ..backends.local.locks import is_locked
from ..backends.local.watcher import local_user
from ..backends.status import Status
from ..base.terminal import say
from ..base.units import show_seconds
from ..contract.control.notifications import Deliveries
from ..contract.control.sweeps import SweepRecord, TrialEntry, trial_location
from ..contract.metrics.score import Metric
from ..contract.records import dump
from ..contract.run.failures import Failure, FailureKind, RunState
from ..contract.run.layout import WINNER, require_free
from ..contract.storage.stores import FolderStore
from ..contract.system.threads import in_parallel
from ..errors import RankyardError
from .download import NotInRun
from .run import Run
from .submitted import NoSuchRun, StillWaiting, Submitted

if TYPE_CHECKING:
    from ..base.aws import Aws


@dataclass(frozen=True)
class TrialStatus:
    """How one of a sweep's trials is doing.

    Attributes:
        id: The id of its run.
        values: What it has for each setting that is swept.
        state: queued, running, succeeded, failed or cancelled.
        reason: Why it failed.
        metric: The sweep's metric, or else the run's main one, once it is over.
        cost: The dollars that it has spent, if they are billed and known.
    """

    id: str
    values: dict[str, Any]
    state: RunState
    reason: str = ""
    metric: Metric | None = None
    cost: float | None = None

    @property
    def value(self) -> float | None:
        """What it is ranked by. Only one that succeeded has any."""
        return self.metric.value if self.metric and self.state == RunState.SUCCEEDED else None


@dataclass(frozen=True)
class SweepStatus(Status):
    """How a sweep is doing. Its cost is that of all its trials.

    Attributes:
        trials: Each of them, in the order in which they start.
        winner: The id of the best, once the sweep has succeeded.
    """

    trials: list[TrialStatus] = field(default_factory=list)
    winner: str | None = None


class Sweep(Submitted):
    """Runs that differ in a few settings, with one id and one budget. `submit_sweep` and `open_sweep` return these.

    Args:
        location: The sweep's folder: a path or, given `aws`, an s3:// address.
        aws: The clients with which to reach a sweep in S3.

    Attributes:
        id: The sweep's id.
        location: Its folder.
        profile: The AWS profile with which it was reached, if one was chosen.
        record: Its record, as it was last read: its trials, its limits, who submitted it and where.

    Raises:
        RankyardError: The folder holds no sweep, or one from a later release.
    """

    _NOUN, _FOLLOWED_BY = "Sweep", "wait {}"
    record: SweepRecord

    def __init__(self, location: str, aws: "Aws | None" = None) -> None:
        super().__init__(location, aws)
        self.record = self._read()
        self.id = self.record.id
        self.backend = backend_named(self.record.backend)
        self.aws = aws and aws.in_region(self.record.region)
        self._runs: dict[str, Run] = {}

    def _read(self) -> SweepRecord:
        store = self.store
        if (record := read_sweep(store.folder) if isinstance(store, FolderStore) else SweepRecord.read(store)) is None:
            raise NoSuchRun(f"There is no sweep at {self.location}. See: rankyard jobs")
        return record

    def trial(self, run_id: str) -> Run:
        """Return the run of the trial with this id."""
        if run_id not in self._runs:
            self._runs[run_id] = Run(trial_location(self.location, run_id), self.aws)
        return self._runs[run_id]

    def _trial_if_stored(self, run_id: str) -> Run | None:
        try:
            return self.trial(run_id)
        except NoSuchRun:
            return None

    def trials(self) -> list[Run]:
        """Return the runs of its trials, in the order in which they start, less any that have been deleted."""
        self._runs = {}
        return list(filter(None, in_parallel(self._trial_if_stored, [each.id for each in self.record.trials])))

    def winner(self) -> Run:
        """Return the best trial's run.

        Raises:
            RankyardError: The sweep is not over, did not succeed or is not ranked.
        """
        status = self.status()
        if status.winner:
            return self.trial(status.winner)
        if self.record.rank_by and not status.finished:
            raise RankyardError(f"Sweep {self.id} has no winner yet. Wait for it: rankyard wait {self.id}")
        why = f"has ended as {status.state}" if self.record.rank_by else "was given no --rank-by"
        raise RankyardError(f"Sweep {self.id} has no winner, as it {why}. Name a trial: rankyard status {self.id}")

    def status(self, explain: bool = True) -> SweepStatus:
        """Return how the sweep and each of its trials are doing now.

        Args:
            explain: Whether to find out why its trials wait, if none is running.
        """
        # Its process links the winner and notifies before it lets go.
        is_busy = isinstance(self.store, FolderStore) and is_locked(self.store.folder)
        record = self.record = self._read()
        trials = in_parallel(self._status_of, record.trials)
        if record.outcome and not is_busy:
            deliveries = Deliveries.read(self.store) if record.notify else None
            warnings = record.warnings + (deliveries.warnings if deliveries else [])
            whole = replace(Status.by_outcome(record.outcome), warnings=warnings)
        elif record.outcome or any(each.state != RunState.QUEUED for each in trials):
            whole = Status(RunState.RUNNING, record.ending.message if record.ending else "")
        elif record.live:
            whole = Status(RunState.QUEUED, self.trial(record.live[0].id).status(explain).reason)
        elif not record.is_submitted:
            whole = Status(RunState.QUEUED, "Its trials are still being submitted.")
        else:
            whole = Status.waiting_for(list(record.after)) if record.after else Status(RunState.QUEUED)
        costs = [each.cost for each in trials if each.cost is not None]
        if costs or (self.backend.is_billed and not record.has_started):
            whole = replace(whole, cost=float(sum(costs)))
        return SweepStatus(**vars(whole), trials=trials, winner=record.winner if whole.finished else None)

    def _status_of(self, trial: TrialEntry) -> TrialStatus:
        if outcome := trial.outcome:
            reason = outcome.failure.message if outcome.failure else ""
            return TrialStatus(trial.id, trial.values, outcome.state, reason, trial.metric, trial.cost)
        if not (trial.is_admitted or self.record.outcome) or not (run := self._trial_if_stored(trial.id)):
            return TrialStatus(trial.id, trial.values, RunState.QUEUED)
        status = run.status(explain=False)
        metric = run.metric() if status.finished else None
        return TrialStatus(trial.id, trial.values, status.state, status.reason, metric, status.cost)

    def wait(self, timeout: float | None = None, on_status: Callable[[SweepStatus], None] | None = None) -> SweepStatus:
        """Wait until every trial is over. A failed sweep raises nothing: look at the result.

        Args:
            timeout: The most seconds to wait. Default: no limit.
            on_status: Called with its status each time that is read.

        Returns:
            The sweep's final status.

        Raises:
            StillWaiting: `timeout` passed. The sweep is not cancelled.
        """
        began = time.monotonic()
        while not (status := self.status(explain=False)).finished:
            if on_status:
                on_status(status)
            if timeout is not None and time.monotonic() - began > timeout:
                raise StillWaiting(
                    f"The sweep is still {status.state} after {show_seconds(timeout)}.\n{self.still_on()}"
                )
            time.sleep(self.backend.poll_seconds)
        return status

    def cancel(self, force: bool = False) -> None:
        """Ask every trial to stop, and start no other. `wait` sees them end.

        Args:
            force: Whether to cancel it even if another person submitted it.

        Raises:
            RankyardError: The sweep is another person's, and `force` is false.
        """
        if not self._read().outcome:
            self.end(Failure(FailureKind.CANCELLED, f"Cancelled by {self.owner_or_forced('cancel', force)}"))

    def end(self, why: Failure) -> None:
        """Like `cancel`, for a reason of rankyard's own."""
        SweepRecord.update(self.store, lambda record: record.end(why))
        self.backend.reconcile_sweep(self.store, self.aws)

    def _caller(self) -> str:
        return self.aws.caller if self.aws else local_user()

    def runs(self) -> list[Run]:
        return self.trials()

    def warnings_at_end(self) -> list[str] | None:
        return self.record.warnings if self.record.outcome else None

    def download(self, folder: Path | str, *, only: Sequence[str] = ()) -> Path:
        """Copy every trial into a folder of its own within this one, with a link `winner` to the best.

        Args:
            folder: A new or empty folder, or one that holds this sweep already.
            only: The files and folders to fetch, such as model. Default: all.

        Returns:
            That folder.

        Raises:
            RankyardError: The folder holds something else, or a file could not be fetched.
        """
        copy = FolderStore(Path(folder))
        require_free(copy.folder, self.id)
        record = SweepRecord.require(self.store)
        copy.write(SweepRecord.NAME, dump(record))
        for run in self.trials():
            try:
                run.download(copy.folder / run.id, only=only)
            except NotInRun as error:  # A trial that failed has no model.
                if run.id == record.winner:
                    raise
                say(str(error))
        if record.winner and not (copy.folder / WINNER).is_symlink():
            (copy.folder / WINNER).symlink_to(record.winner)
        return copy.folder
