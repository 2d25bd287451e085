"""The figures for each class, of one run and of several side by side."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..contract.run.layout import SUMMARY
from .forms import Count, Form, Share, in_form


class ClassFigures(Form):
    f1: Share
    precision: Share
    recall: Share
    support: Count


class _Classes(Form):
    classes: dict[str, ClassFigures] = {}  # noqa: RUF012 - pydantic copies it


def read_classes(summary: dict[str, Any], notes: list[str]) -> dict[str, ClassFigures]:
    """The weakest first, and of equals the one with more rows."""
    figures = summary.get("eval")
    found = in_form(_Classes, figures, f"eval.classes in {SUMMARY}", notes) if isinstance(figures, dict) else None
    return dict(sorted(found.classes.items(), key=lambda item: (item[1].f1, -item[1].support))) if found else {}


def shared_classes(runs: Sequence[dict[str, ClassFigures]]) -> list[str]:
    """Those that several runs have, starting with the one whose F1 differs most between them."""

    def spread(label: str) -> float:
        scores = [classes[label].f1 for classes in runs if label in classes]
        return max(scores) - min(scores)

    uses = Counter(label for classes in runs for label in classes)
    return sorted((label for label, count in uses.items() if count > 1), key=spread, reverse=True)
