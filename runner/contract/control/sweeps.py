"""A sweep's record: its trials and its limits, which trials may start, and how it ended.

Trials are ordinary runs. Each waits until this record admits it, and stops once this record is ending.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from ..metrics.score import Metric, Ranking
from ..records import SharedRecord, stored_as
from ..run.failures import Failure
from ..run.layout import SWEEP, WINNER
from ..storage.stores import open_store
from ..text import some_of
from .ledger import Outcome

_OF_A_WINNER = re.compile(rf"(s3://[^/]+/runs/[\w-]+-sweep-[\da-f-]{{22}})/{WINNER}(/.*|$)", re.DOTALL)


@dataclass
class TrialEntry:
    id: str
    values: dict[str, Any]
    start_cost: float = 0  # The dollars that booting and stopping its nodes take.
    unprepared: list[str] = field(default_factory=list)  # As in its plan.
    is_admitted: bool = False
    budget: float | None = None  # Its share of the sweep's dollars, which its nodes keep to even with no controller.
    outcome: Outcome | None = field(default=None, metadata=stored_as("verdict"))  # The rest is set with it.
    cost: float | None = None
    metric: Metric | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def value(self) -> float | None:
        """What it is ranked by. Only one that succeeded has any."""
        return self.metric.value if self.metric and self.outcome and not self.outcome.failure else None


@dataclass
class SweepRecord(SharedRecord):
    NAME = SWEEP

    id: str
    backend: str
    submitter: str
    created: float
    trials: list[TrialEntry]
    at_once: int
    stack: str | None = None
    region: str | None = None
    max_cost: float | None = None
    rank_by: Ranking | None = None
    after: dict[str, str] = field(default_factory=dict)  # The folders of the runs that it waits for, by id.
    notify: list[str] = field(default_factory=list)
    is_submitted: bool = False  # No trial starts before all are stored.
    had_nodes: float = 0  # When a trial was last seen to run on a stack.
    ending: Failure | None = None
    outcome: Outcome | None = field(default=None, metadata=stored_as("verdict"))
    winner: str | None = None
    format: int = 1

    @property
    def ranked_by(self) -> str | None:
        return self.rank_by.metric if self.rank_by else None

    @property
    def has_started(self) -> bool:
        return any(trial.is_admitted for trial in self.trials)

    @property
    def live(self) -> list[TrialEntry]:
        return [trial for trial in self.trials if trial.is_admitted and not trial.outcome]

    @property
    def warnings(self) -> list[str]:
        """The trials' own, and sentences about those that had no part in choosing the winner."""
        ended = [trial for trial in self.trials if trial.outcome]
        failed = [trial.id for trial in ended if trial.outcome and trial.outcome.failure]
        unranked = [trial.id for trial in ended if trial.id not in failed and trial.value is None]
        found = [self.ending.message] if self.ending and self.winner else []
        if failed and self.winner:
            found.append(f"{len(failed)} of {len(self.trials)} trials did not succeed: {some_of(failed)}.")
        if unranked and self.winner and self.rank_by:
            found.append(f"{len(unranked)} trial(s) gave no number for {self.rank_by.metric}: {some_of(unranked)}.")
        by_text: dict[str, list[str]] = {}
        for trial in self.trials:
            for text in trial.warnings:
                by_text.setdefault(text, []).append(trial.id)
        return found + [f"{some_of(ids)}: {text}" for text, ids in by_text.items()]

    def trial(self, run_id: str) -> TrialEntry:
        return next(trial for trial in self.trials if trial.id == run_id)

    def end(self, why: Failure) -> None:
        if not self.outcome:
            self.ending = self.ending or why


def show_values(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def trial_location(sweep: str, run_id: str) -> str:
    """In a bucket every run is under runs/. On disk a sweep's folder holds its trials."""
    return f"{sweep.rpartition('/')[0] if sweep.startswith('s3://') else sweep}/{run_id}"


def with_winner(address: str, client: Any = None) -> str:
    """On disk SWEEP/winner is a link to that trial. S3 has no links, so the address is rewritten."""
    if (found := _OF_A_WINNER.fullmatch(address)) and (sweep := SweepRecord.read(open_store(found[1], client))):
        return trial_location(found[1], sweep.winner) + found[2] if sweep.winner else address
    return address
