"""A run's result as one number: its main metric, or the one that a sweep is ranked by."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...errors import RankyardError
from ..records import DamagedRecord, read_json
from ..run.attempts import read_attempts
from ..run.checkpoint_formats import RNG_STATE, TRAINER_RESULTS, TRAINER_STATE
from ..run.checkpoints import by_checkpoint, step_in_name
from ..run.layout import EARLIER, METRICS, RECORD_NAME, SUMMARY
from ..run.record import RunRecord
from ..storage.stores import ReadOnlyStore
from .curves import Metrics, number, numbers_in, read_metrics
from .tasks import LOWER_IS_BETTER, TASK_METRICS
from .trainer_state import grouped_name, read_trainer_metrics

# The controller reads these, in little time and memory.
_LAST_BYTES = 1 << 20
_LARGEST_JSON = 8 << 20


@dataclass(frozen=True)
class Metric:
    """One figure of a run's.

    Attributes:
        name: As the report has it, such as eval/accuracy.
        value: Its last value. None if that is not a finite number.
        ranks: For Trainer's training loss, on how many ranks, if several. With many models it multiplies by that.
    """

    name: str
    value: float | None
    ranks: int | None = None

    @property
    def shown(self) -> str:
        """The value as text."""
        return "undefined" if self.value is None else f"{self.value or 0:.5g}"

    def __str__(self) -> str:
        return f"{self.name} {self.shown}" + (f" on {self.ranks} ranks" if self.ranks else "")


def why_not_comparable(metrics: Iterable[Metric | None]) -> str | None:
    if len({metric.ranks for metric in metrics if metric and metric.value is not None}) < 2:
        return None
    return (
        "The runs had different numbers of ranks, and for many models Trainer multiplies its training loss by that "
        "number. Rank by an evaluation's figure, such as eval_loss:min."
    )


@dataclass(frozen=True)
class Ranking:
    metric: str
    direction: str  # max or min.

    @classmethod
    def parse(cls, text: str) -> "Ranking":
        if not (found := re.fullmatch(r"(.+):(max|min)", text.strip())):
            name = text.strip().partition(":")[0] or "METRIC"
            raise RankyardError(
                f"--rank-by is {text}, but it must say which way is better. Write {name}:max or {name}:min."
            )
        return cls(found[1], found[2])

    @classmethod
    def usual(cls, metric: str) -> "Ranking":
        """The ranking by one of the trainer's own figures."""
        return cls(metric, "min" if metric.rpartition("/")[2] in LOWER_IS_BETTER else "max")

    def key(self, value: float | None) -> tuple[bool, float]:
        """Sorts the best first, and those with no value last."""
        return value is None, (value or 0) * (-1 if self.direction == "max" else 1)

    def __str__(self) -> str:
        return f"{self.metric}:{self.direction}"


def read_metric(store: ReadOnlyStore, name: str | None = None) -> Metric | None:
    """The figure of this name, an evaluation's if there is one. With no name, the task's main one, or else the loss."""
    figures = _LastFigures(store)
    name = grouped_name(name or figures.main_name())
    for wanted in (f"eval/{name}", name):
        for source in ("of_summary", "of_metrics", "of_results", "of_trainer"):  # Each is read only if it is reached.
            if wanted in (found := getattr(figures, source)):
                ranks = figures.ranks() if source == "of_trainer" and wanted in ("loss", "train/loss") else 1
                return Metric(wanted, None if figures.has_diverged else found[wanted], ranks if ranks > 1 else None)
    return None


class _LastFigures:
    def __init__(self, store: ReadOnlyStore) -> None:
        self._store = store

    def main_name(self) -> str:
        best, task = self._summary.get("best"), self._summary.get("task")
        if isinstance(best, dict) and isinstance(best.get("metric"), str):
            return str(best["metric"])
        own = TASK_METRICS.get(task, ()) if isinstance(task, str) else ()
        return next((name for name in own if f"eval/{name}" in self.of_summary), "loss")

    def ranks(self) -> int:
        """Each rank leaves a file in Trainer's checkpoints, also those that torchrun starts."""
        if states := [name for name in self._sizes if RNG_STATE.fullmatch(name.rpartition("/")[2])]:
            groups = by_checkpoint(states)
            return len(groups.get(max(groups, key=lambda path: step_in_name(path) or 0, default=""), states))
        with contextlib.suppress(DamagedRecord):
            record = RunRecord.from_json(self._store.read(RECORD_NAME), "")
            nodes = next((each.nodes for each in read_attempts(self._store)[-1:]), None)
            return (nodes or record.nodes) * record.ranks_per_node
        return 1

    def _read(self, name: str, start: int, most: int) -> bytes:
        if (file := self._store.open(name, start)) is None:
            return b""
        with contextlib.closing(file):
            return file.read(most)

    @cached_property
    def _summary(self) -> dict[str, Any]:
        summary = read_json(self._read(SUMMARY, 0, _LARGEST_JSON), SUMMARY)[0]
        return summary if isinstance(summary, dict) else {}

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {name: entry.size for name, entry in self._store.list().items() if not name.startswith(EARLIER)}

    @cached_property
    def of_summary(self) -> dict[str, float | None]:
        return {grouped_name(name): number(value) for name, value in numbers_in(self._summary)}

    @cached_property
    def _own_curves(self) -> Metrics:
        size = self._sizes.get(METRICS, 0)
        return read_metrics(self._read(METRICS, max(size - _LAST_BYTES, 0), _LAST_BYTES).splitlines() if size else ())

    @cached_property
    def _trainers_curves(self) -> Metrics:
        sizes = [size for name, size in self._sizes.items() if name.endswith(TRAINER_STATE)]
        return read_trainer_metrics(self._store) if 0 < max(sizes, default=0) <= _LARGEST_JSON else Metrics()

    @property
    def has_diverged(self) -> bool:
        """Its weights are then no numbers, whatever it gives for a figure such as accuracy."""
        return self._own_curves.has_diverged or self._trainers_curves.has_diverged

    @property
    def of_metrics(self) -> dict[str, float | None]:
        return _last_values(self._own_curves)

    @cached_property
    def of_results(self) -> dict[str, float | None]:
        """What Trainer's save_metrics wrote of the finished model. Of several such files, none is the run's own."""
        names = [name for name in self._sizes if name.rpartition("/")[2] == TRAINER_RESULTS]
        results = read_json(self._read(names[0], 0, _LARGEST_JSON), names[0])[0] if len(names) == 1 else None
        found = results.items() if isinstance(results, dict) else ()
        return {grouped_name(name): number(value) for name, value in found}

    @property
    def of_trainer(self) -> dict[str, float | None]:
        return _last_values(self._trainers_curves)


def _last_values(metrics: Metrics) -> dict[str, float | None]:
    """A run that diverged must not be judged by its last good step."""
    values: dict[str, float | None] = {name: curve.values[-1] for name, curve in metrics.curves.items()}
    return {grouped_name(name): value for name, value in (values | dict.fromkeys(metrics.ends_undefined)).items()}
