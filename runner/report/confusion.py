"""The confusion matrix: how often the rows of each class were given each label."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..contract.run.layout import SUMMARY
from .forms import Count, Form, in_form


class _Counts(Form):
    confusion: dict[str, dict[str, Count]] = {}  # noqa: RUF012 - pydantic copies it


class ConfusedPair(NamedTuple):
    truth: str
    predicted: str
    rows: int


@dataclass(frozen=True)
class Confusion:
    counts: dict[str, dict[str, int]]  # By the true label, then the predicted one. Empty cells are left out.

    @cached_property
    def labels(self) -> list[str]:
        """Those that were only ever predicted come last, so that the diagonal has no gaps."""
        return list(dict.fromkeys([*self.counts, *(label for row in self.counts.values() for label in row)]))

    @cached_property
    def pairs(self) -> list[ConfusedPair]:
        """The cells off the diagonal, largest first."""
        cells = (ConfusedPair(truth, *cell) for truth, row in self.counts.items() for cell in row.items())
        return sorted((cell for cell in cells if cell.rows and cell.truth != cell.predicted), key=lambda c: -c.rows)

    @cached_property
    def _totals(self) -> dict[str, int]:
        return {truth: sum(row.values()) for truth, row in self.counts.items()}

    def share(self, truth: str, predicted: str) -> float:
        """Of the true class's rows."""
        return self.counts[truth][predicted] / self._totals[truth]


def read_confusion(summary: dict[str, Any], notes: list[str]) -> Confusion | None:
    figures = summary.get("eval")
    found = in_form(_Counts, figures, f"eval.confusion in {SUMMARY}", notes) if isinstance(figures, dict) else None
    return Confusion(found.confusion) if found and found.confusion else None
