"""The curves in a run's metrics.jsonl."""

import json
import math
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from ..records import DEEPEST
from ..run.layout import METRICS

MOST_CURVES = 200
_NOT_FINITE = ("nan", "inf", "infinity")  # As programs write such numbers to keep their JSON valid.


@dataclass
class Curve:
    steps: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))

    def add(self, step: float, value: float) -> None:
        """A step that comes again was redone after a restart, and replaces all that followed it."""
        kept = bisect_left(self.steps, step)
        del self.steps[kept:], self.values[kept:]
        self.steps.append(step)
        self.values.append(value)

    def thinned(self, stretches: int) -> list[tuple[float, float]]:
        """Both ends, and the lowest and highest point of each stretch, so that no spike is lost."""
        count = len(self.steps)
        length, chosen = math.ceil(count / stretches), {0, count - 1}
        for start in range(0, count, length):
            stretch = range(start, min(start + length, count))
            chosen |= {min(stretch, key=self.values.__getitem__), max(stretch, key=self.values.__getitem__)}
        return [(self.steps[index], self.values[index]) for index in sorted(chosen)]

    def means(self, stretches: int) -> list[tuple[float, float]]:
        count = len(self.steps)
        parts = [slice(count * part // stretches, count * (part + 1) // stretches) for part in range(stretches)]
        return [(fmean(self.steps[part]), fmean(self.values[part])) for part in parts]


@dataclass
class Metrics:
    curves: dict[str, Curve] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    ends_undefined: dict[str, float | None] = field(default_factory=dict)  # Last values that are null or not finite.
    times: "array[float]" = field(default_factory=lambda: array("d"))  # Of the rows that have one.

    @property
    def has_diverged(self) -> bool:
        """Trainer logs a loss that is not finite as 0. Alone, such a gradient is only a step that fp16 skipped."""
        not_finite = [name for name, value in self.ends_undefined.items() if value is not None]
        loss = self.curves.get("loss")
        return "loss" in not_finite or ("grad_norm" in not_finite and loss is not None and loss.values[-1] == 0)


def number(value: Any) -> float | None:
    """The value as a float, if it is a finite number that can be drawn."""
    return float(value) if type(value) in (int, float) and abs(value) < 1e100 else None


def read_metrics(lines: Iterable[bytes]) -> Metrics:
    return metrics_of((_row(line) if line.strip() else None for line in lines), METRICS, "line")


def metrics_of(rows: Iterable[dict[str, Any] | None], file: str, unit: str) -> Metrics:
    """`unit` is what the file's rows are called. None stands for a blank one."""
    metrics = Metrics()
    unreadable: list[int] = []
    not_finite: dict[str, float] = {}
    has_too_many = False
    for position, row in enumerate(rows, 1):
        if row is None:
            continue
        if (step := number(row.pop("step", None))) is None or abs(step) >= 2**63:
            unreadable.append(position)
            continue
        if (time := number(row.pop("time", None))) is not None:
            metrics.times.append(time)
        for name, written in numbers_in(row):
            if written is None and name not in metrics.curves and not name.startswith("eval/"):
                continue  # It may never be a number.
            if name not in metrics.curves and len(metrics.curves) + len(not_finite) >= MOST_CURVES:
                has_too_many = True
            elif (value := number(written)) is None:
                not_finite.setdefault(name, step)
                metrics.ends_undefined[name] = written
            else:
                metrics.ends_undefined.pop(name, None)
                if name not in metrics.curves:
                    metrics.curves[name] = Curve()
                metrics.curves[name].add(step, value)
    if unreadable:
        metrics.notes.append(
            f'Rows of {file} that are not JSON with a "step" were left out: {len(unreadable):,}, '
            f"the first being {unit} {unreadable[0]:,}."
        )
    metrics.notes += [f"{name} is not a finite number at step {step:,.0f}." for name, step in not_finite.items()]
    if has_too_many:
        metrics.notes.append(f"Only the first {MOST_CURVES} names in {file} were read.")
    return metrics


def _row(line: bytes) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return row if isinstance(row, dict) else {}


def numbers_in(row: dict[str, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, float | None]]:
    for key, value in row.items():
        if type(value) in (int, float) or value is None:
            yield prefix + key, value
        elif isinstance(value, str) and value.lower().lstrip("+-") in _NOT_FINITE:
            yield prefix + key, math.nan
        elif isinstance(value, dict) and depth < DEEPEST:
            yield from numbers_in(value, f"{prefix}{key}/", depth + 1)
