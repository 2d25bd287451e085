"""All that a report says about one run, read from its folder."""

import contextlib
import statistics
from dataclasses import asdict, dataclass
from typing import Any

from ..base.clock import time_at
from ..contract.control.ledger import Ledger
from ..contract.metrics.curves import Metrics, number, read_metrics
from ..contract.metrics.rank_times import RankTime, rank_times
from ..contract.metrics.trainer_state import read_trainer_metrics
from ..contract.records import read_json
from ..contract.run.failures import RunState
from ..contract.run.layout import METRICS, MISTAKES, SUMMARY
from ..contract.run.usage import UsageRecord, read_usage
from ..runs.run import Run
from ..runs.usage import Usage, usage_of
from .choice import StepChoice, read_choice
from .classes import ClassFigures, read_classes
from .confusion import Confusion, read_confusion
from .data_read import InputRead, read_inputs
from .eval_figures import summary_figures
from .mistakes import Mistake, read_mistakes
from .startup import Startup, read_startup
from .timeline import Span, sizes, timeline


@dataclass
class RunFacts:
    id: str
    state: RunState
    reason: str
    command: list[str]
    nodes: str  # Such as 4 or 2-8.
    place: str
    created: float
    cost: float | None
    is_billed: bool
    saved: float | None  # Against on-demand prices.
    moves: list[str]  # From pool to pool.
    sizes: list[tuple[float, int]]  # Of an elastic run.
    spans: list[Span]
    startup: Startup
    failures: dict[int, str]  # By attempt.
    summary: dict[str, Any]
    ranks: list[RankTime]
    metrics: Metrics
    warnings: list[str]  # What the run did not keep.
    choice: StepChoice | None
    classes: dict[str, ClassFigures]
    confusion: Confusion | None
    mistakes: list[Mistake]
    inputs: dict[str, InputRead]
    usage: Usage
    usage_record: UsageRecord

    @property
    def task(self) -> str | None:
        task = self.summary.get("task")
        return task if isinstance(task, str) else None

    @property
    def seconds(self) -> float | None:
        return sum(span.seconds for span in self.spans) if self.spans else None

    @property
    def steps(self) -> float | None:
        return max((curve.steps[-1] for curve in self.metrics.curves.values()), default=None)

    @property
    def tokens_per_second(self) -> float | None:
        curve = self.metrics.curves.get("tokens_per_second")
        return number(self.summary.get("tokens_per_second")) or (statistics.median(curve.values) if curve else None)

    @property
    def last_loss(self) -> float | None:
        curve = self.metrics.curves.get("loss")
        return curve.values[-1] if curve else number(self.summary.get("loss"))

    @property
    def eval_figures(self) -> dict[str, float | None]:
        """The model's, which may be an earlier step's than the last. A run that names no such step gives its last."""
        figures = summary_figures(self.summary)
        if not (self.choice and figures):
            for name, curve in self.metrics.curves.items():
                if name.startswith("eval/"):
                    figures[name.removeprefix("eval/")] = curve.values[-1]
        return figures

    def as_json(self) -> dict[str, Any]:
        plain = {key: getattr(self, key) for key in ("id", "state", "reason", "cost", "steps", "tokens_per_second")}
        return plain | {
            "last": {name: curve.values[-1] for name, curve in self.metrics.curves.items()},
            "task": self.task,
            "best_step": self.choice.best_step if self.choice else None,
            "model_step": self.choice.model_step if self.choice else None,
            "eval": self.eval_figures,
            "classes": {label: figures.model_dump() for label, figures in self.classes.items()},
            "confusion": self.confusion.counts if self.confusion else {},
            "mistakes": [mistake.model_dump() for mistake in self.mistakes],
            "inputs": {name: each.model_dump() for name, each in self.inputs.items()},
            "ranks": [asdict(rank) for rank in self.ranks],
            "timeline": [asdict(span) for span in self.spans],
            "startup": self.startup.as_json(),
            "sizes": [{"start": start, "nodes": nodes} for start, nodes in self.sizes],
            "usage": self.usage.to_dict() | {"history": [asdict(each) for each in self.usage_record.history.points]},
            "moves": self.moves,
            "saved": self.saved,
            "notes": self.metrics.notes,
            "warnings": self.warnings,
        }


def read_facts(run: Run) -> RunFacts:
    record, status, attempts = run.record, run.status(), run.attempts()
    metrics = Metrics()
    if file := run.open(METRICS):
        with contextlib.closing(file):
            metrics = read_metrics(_lines(file))
    _add_trainers(metrics, read_trainer_metrics(run.store))
    summary = _summary(run.read(SUMMARY), metrics.notes)
    usage_record = read_usage(run.store, metrics.notes)
    mistakes = []
    if file := run.open(MISTAKES):
        with contextlib.closing(file):
            mistakes = read_mistakes(_lines(file), metrics.notes)
    return RunFacts(
        id=run.id,
        state=status.state,
        reason="\n".join([status.reason, *(status.failure.lines if status.failure else [])]),
        command=record.job.get("command", []),
        nodes=record.size,
        place=run.backend.describe_location(record),
        created=record.created,
        cost=status.cost,
        is_billed=run.backend.is_billed,
        saved=status.saved,
        moves=status.moves,
        sizes=sizes(record.created, attempts) if record.min_nodes and attempts else [],
        spans=timeline(record.created, attempts, status.state, time_at(run.location)),
        startup=read_startup(record, attempts, Ledger.read(run.store), metrics.times),
        failures={each.attempt: each.failure.message for each in attempts if each.failure},
        summary=summary,
        ranks=rank_times(summary),
        metrics=metrics,
        warnings=status.warnings,
        choice=read_choice(summary, metrics.notes),
        classes=read_classes(summary, metrics.notes),
        confusion=read_confusion(summary, metrics.notes),
        mistakes=mistakes,
        inputs=read_inputs(summary, metrics.notes),
        usage=usage_of(usage_record, [], run.store, status),
        usage_record=usage_record,
    )


def _lines(file: Any) -> Any:
    # Iterating over an S3 body gives chunks, not lines.
    return file.iter_lines(2**16) if hasattr(file, "iter_lines") else file


def _add_trainers(metrics: Metrics, trainers: Metrics) -> None:
    if both := sorted(metrics.curves.keys() & trainers.curves.keys()):
        metrics.notes.append(f"Trainer logged these too, but the curves are those of {METRICS}: {', '.join(both)}.")
    metrics.curves |= {name: curve for name, curve in trainers.curves.items() if name not in metrics.curves}
    metrics.notes += trainers.notes


def _summary(content: bytes | None, notes: list[str]) -> dict[str, Any]:
    summary, faults = read_json(content or b"{}", SUMMARY)
    notes += faults
    if isinstance(summary, dict):
        return summary
    if not faults:
        notes.append(f"{SUMMARY} is not a JSON object, so it was left out.")
    return {}
