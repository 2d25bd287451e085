"""Shows a sweep while it goes, and its result."""

from collections.abc import Callable
from typing import Any

from ...backends.status import Status
from ...base.terminal import printable, say
from ...contract.control.sweeps import show_values
from ...contract.run.failures import RunState
from ...runs.sweep import Sweep, SweepStatus, TrialStatus
from .run_view import RunView
from .tables import show_dollars, table
from .view import View


def _telling_news() -> Callable[[SweepStatus], None]:
    """Says when each trial starts and ends. Their own lines stay in their logs."""
    told: set[str] = set()

    def tell(status: SweepStatus) -> None:
        news = [f"Queued. {status.reason}"] if status.waits_for else []
        for line in [*news, *(_news_of(trial) for trial in status.trials if trial.state != RunState.QUEUED)]:
            if line not in told:
                told.add(line)
                say(line)

    return tell


def _news_of(trial: TrialStatus) -> str:
    if trial.state == RunState.RUNNING:
        return f"Trial {trial.id} ({show_values(trial.values)}) is running."
    return f"Trial {trial.id} {trial.state}. {trial.reason or trial.metric or ''}".strip()


class SweepView(View):
    shown: Sweep

    def __init__(self, sweep: Sweep) -> None:
        self.shown = sweep

    def _wait(self, timeout: float | None, with_lines: bool, on_stdout: bool) -> Status:
        return self.shown.wait(timeout, _telling_news())

    def summary(self) -> Any:
        winner = self.shown.record.winner
        return RunView(self.shown.trial(winner)).summary() if winner else None

    def as_dict(self, status: Status) -> dict[str, Any]:
        sweep, record = self.shown, self.shown.record
        known = {
            key: getattr(record, key) for key in ("backend", "submitter", "created", "stack", "at_once", "max_cost")
        }
        known["rank_by"] = record.rank_by and str(record.rank_by)
        return {"id": sweep.id, "location": sweep.location} | known | status.to_dict()

    def describe(self, status: Status) -> str:
        assert isinstance(status, SweepStatus)
        sweep = self.shown
        ranking, trials = sweep.record.rank_by, status.trials
        state = status.state if status.finished else f"is {status.state}"
        lines = [f"Sweep {sweep.id} {state}. {status.reason}".strip()]
        if ranking:
            trials = sorted(trials, key=lambda trial: ranking.key(trial.value))
        rows = [["TRIAL", "STATE", "METRIC", "COST", "VALUES"]]
        for trial in trials:
            cost = show_dollars(trial.cost) if trial.cost is not None else "-"
            state = "winner" if trial.id == status.winner else trial.state
            rows.append([trial.id, state, str(trial.metric or "-"), cost, show_values(trial.values)])
        lines += table(rows)
        reasons = {trial.reason: trial.id for trial in reversed(trials) if trial.state == RunState.FAILED}
        lines += [f"{run_id}: {reason}" for reason, run_id in reversed(reasons.items()) if reason not in status.reason]
        lines += [f"warning: {warning}" for warning in status.warnings]
        if sweep.backend.is_billed:
            limit = f", of at most {show_dollars(sweep.record.max_cost)}" if sweep.record.max_cost else ""
            lines.append(f"Estimated cost: {show_dollars(status.cost)}{limit}")
        return printable("\n".join([*lines, f"Files: {sweep.location}"]))
