"""One pass over one sweep: note the trials that have ended, admit more, keep its budget, and name the winner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..contract.control.dependencies import DELETED, Dependencies, stored_outcome
from ..contract.control.ledger import Ledger, Outcome
from ..contract.control.sweeps import SweepRecord, TrialEntry, trial_location
from ..contract.data.prepared import PREPARED_MARKER
from ..contract.job.timeouts import SAVING_SECONDS
from ..contract.metrics.score import Metric, read_metric, why_not_comparable
from ..contract.run.attempts import last_warnings
from ..contract.run.failures import Failure, FailureKind
from ..contract.run.layout import METRICS, SUMMARY
from ..contract.storage.stores import S3Store, Store
from ..contract.system.threads import in_parallel

_LOOK_AHEAD_SECONDS = 60 + SAVING_SECONDS  # The next pass may be a minute away.
_LONGEST_SUBMISSION_SECONDS = 6 * 3600
OUT_OF_MONEY = Failure(FailureKind.COST, "The sweep reached its cost limit.")
INTERRUPTED = Failure(
    FailureKind.CANCELLED, "The sweep's submission was interrupted, so no trial ran. Submit it again."
)


@dataclass(frozen=True)
class TrialReport:
    outcome: Outcome | None = None
    cost: float | None = None  # Of one that is not over: what it will have cost by the next pass.
    metric: Metric | None = None
    warnings: Sequence[str] = ()
    has_nodes: bool = False


class Trials(Protocol):
    """Where a sweep's trials are: in a bucket, or on this machine."""

    def report(self, sweep: SweepRecord, trial: TrialEntry, now: float) -> TrialReport: ...

    def outcome_of(self, folder: str) -> Outcome | None:
        """Of a run or a sweep that this one comes after."""

    def is_prepared(self, folder: str) -> bool: ...


def reconcile_sweep(store: Store, trials: Trials, now: float) -> SweepRecord:
    def change(sweep: SweepRecord) -> None:
        if sweep.outcome:
            return
        live = sweep.live
        reports = in_parallel(lambda trial: trials.report(sweep, trial, now), live)
        after = {} if sweep.has_started else sweep.after
        earlier = Dependencies.on_runs({run_id: trials.outcome_of(folder) for run_id, folder in after.items()})
        prepared = set(filter(trials.is_prepared, {folder for trial in sweep.trials for folder in trial.unprepared}))
        advance(sweep, dict(zip((trial.id for trial in live), reports, strict=True)), earlier, prepared, now)

    return SweepRecord.update(store, change)


def advance(
    sweep: SweepRecord, reports: dict[str, TrialReport], earlier: Dependencies, prepared: set[str], now: float
) -> None:
    """It changes only the record. The trials' own passes then start and stop their jobs by that."""
    for trial in sweep.live:
        if (report := reports[trial.id]).outcome:
            trial.outcome, trial.cost, trial.metric = report.outcome, report.cost, report.metric
            trial.warnings = list(report.warnings)
    if any(report.has_nodes for report in reports.values()):
        sweep.had_nodes = now
    for trial in sweep.trials:
        trial.unprepared = [folder for folder in trial.unprepared if folder not in prepared]
    spent = sum(trial.cost or 0 for trial in sweep.trials)
    spent += sum(max(reports[trial.id].cost or 0, trial.start_cost) for trial in sweep.live)
    if earlier.ending:
        sweep.end(earlier.ending)
    elif not sweep.is_submitted and now > sweep.created + _LONGEST_SUBMISSION_SECONDS:
        sweep.end(INTERRUPTED)
    elif sweep.live and sweep.max_cost and spent >= sweep.max_cost:
        sweep.end(OUT_OF_MONEY)
    if sweep.is_submitted and not sweep.ending and not earlier.waits_for:
        _admit(sweep, spent)
        _share_budget(sweep, reports)
    for trial in sweep.trials:
        if sweep.ending and not trial.is_admitted:
            trial.outcome = Outcome(0, sweep.ending)
    if all(trial.outcome for trial in sweep.trials):
        sweep.outcome = Outcome(0, _choose_winner(sweep))


def _admit(sweep: SweepRecord, spent: float) -> None:
    for trial in sweep.trials:
        if trial.is_admitted or len(sweep.live) >= sweep.at_once:
            continue
        if any(folder in other.unprepared for other in sweep.live for folder in trial.unprepared):
            continue  # That one is preparing its data.
        spent += trial.start_cost
        if sweep.max_cost and spent >= sweep.max_cost:
            if not sweep.live:
                sweep.end(OUT_OF_MONEY)
            return
        trial.is_admitted = True


def _share_budget(sweep: SweepRecord, reports: dict[str, TrialReport]) -> None:
    """The shares add up to what is left. One is kept back for each free place, so admitting a trial lowers no other."""
    if not sweep.max_cost or not sweep.live:
        return
    own = {trial.id: max(reports.get(trial.id, TrialReport()).cost or 0, trial.start_cost) for trial in sweep.live}
    left = sweep.max_cost - sum(own.values()) - sum(trial.cost or 0 for trial in sweep.trials)
    places = min(sweep.at_once, sum(not trial.outcome for trial in sweep.trials))
    for trial in sweep.live:
        trial.budget = own[trial.id] + left / places


def _choose_winner(sweep: SweepRecord) -> Failure | None:
    """Returns why the sweep has failed, if it has. One that is not ranked needs every trial."""
    ranking, count = sweep.rank_by, len(sweep.trials)
    failures = {trial.id: trial.outcome.failure for trial in sweep.trials if trial.outcome and trial.outcome.failure}
    if sweep.ending and sweep.ending.kind != FailureKind.COST:
        return sweep.ending
    if ranking and (why := why_not_comparable(trial.metric for trial in sweep.trials if trial.value is not None)):
        return Failure(FailureKind.METRIC, f"There is no winner. {why}")
    if ranking and (best := min(sweep.trials, key=lambda trial: ranking.key(trial.value))).value is not None:
        sweep.winner = best.id
        return None
    if ranking and len(failures) < count:
        return Failure(
            FailureKind.METRIC,
            f"No trial gave a number for {ranking.metric}, so there is no winner. It is looked for in {SUMMARY}, "
            f"the last MiB of {METRICS}, and Trainer's results and state. "
            f"See: rankyard report {sweep.id} --rank-by NAME:max",
        )
    if not failures:
        return None
    run_id, first = next(iter(failures.items()))
    said = f"{len(failures)} of {count} trials did not succeed. The first is {run_id}: {first.message}"
    return sweep.ending or Failure(FailureKind.TRIALS, said)


class TrialsInBucket:
    def __init__(self, store: S3Store) -> None:
        self._address = store.address
        self._s3: Any = store.client

    def report(self, sweep: SweepRecord, trial: TrialEntry, now: float) -> TrialReport:
        store = S3Store(trial_location(self._address, trial.id), self._s3)
        if (ledger := Ledger.read(store)) is None:
            return TrialReport(DELETED)
        if not ledger.outcome:
            return TrialReport(
                cost=ledger.cost(now + _LOOK_AHEAD_SECONDS), has_nodes=any(job.is_running for job in ledger.jobs)
            )
        metric = read_metric(store, sweep.ranked_by)
        return TrialReport(ledger.outcome, ledger.cost(now), metric, last_warnings(store))

    def outcome_of(self, folder: str) -> Outcome | None:
        return stored_outcome(S3Store(folder, self._s3))

    def is_prepared(self, folder: str) -> bool:
        return any(name.endswith(f"/{PREPARED_MARKER}") for name in S3Store(folder, self._s3).list())
