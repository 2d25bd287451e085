"""The rows in a run's mistakes.jsonl."""

import json
from collections.abc import Iterable
from itertools import islice

from ..contract.run.layout import MISTAKES, MOST_MISTAKES
from .forms import Count, Form, Number


class Mistake(Form):
    file: str | None = None
    line: Count | None = None
    text: str
    pair: str | None = None
    truth: str | Number | list[str]  # A label, a score, or several labels or entities.
    predicted: str | Number | list[str]
    loss: Number | None = None


def read_mistakes(lines: Iterable[bytes], notes: list[str]) -> list[Mistake]:
    rows = ((position, line) for position, line in enumerate(lines, 1) if line.strip())
    mistakes, unreadable = [], []
    for position, line in islice(rows, MOST_MISTAKES):
        try:
            mistakes.append(Mistake.model_validate(json.loads(line)))
        except (ValueError, RecursionError):
            unreadable.append(position)
    if unreadable:
        notes.append(
            f"Rows of {MISTAKES} that are not in the form that rankyard's trainer writes were left out: "
            f"{len(unreadable):,}, the first being line {unreadable[0]:,}."
        )
    if next(rows, None):
        notes.append(f"Only the first {MOST_MISTAKES} rows of {MISTAKES} were read.")
    return mistakes
