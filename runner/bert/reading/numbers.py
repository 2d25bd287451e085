"""Reads scores, which may be written with a decimal comma."""

import math
import re
from typing import Any

from .cells import cell_list, cell_text
from .context import BadRow, ReadContext, shown

_POINT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_GROUPED_POINT = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_GROUPED_COMMA = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
_GROUP_SPACE = re.compile("(?<=\\d)[ '\u00a0\u2019\u202f](?=\\d{3}\\b)")


def _readings(text: str) -> dict[str, float]:
    """The value for each decimal mark with which the text is a number."""
    text = _GROUP_SPACE.sub("", text.replace("\u2212", "-"))
    found = {}
    if _POINT.fullmatch(text) or _GROUPED_POINT.fullmatch(text):
        found["."] = float(text.replace(",", ""))
    if _COMMA.fullmatch(text) or _GROUPED_COMMA.fullmatch(text):
        found[","] = float(text.replace(".", "").replace(",", "."))
    return found


def is_number(text: str) -> bool:
    return len(text) < 100 and bool(_readings(text))


def parse_scores(cells: list[Any], count: int) -> list[float]:
    """A teacher's, from one or more lists."""
    texts = [cell_text(item) or "" for cell in cells for item in cell_list(cell) or []]
    scores = [float(text) for text in texts if _POINT.fullmatch(text)]
    if not len(texts) == len(scores) == count or not all(map(math.isfinite, scores)):
        problem = f"this row has {count} documents, but not as many scores. List one for each, the right ones first."
        raise BadRow("too many or too few scores", problem)
    return scores


class ScoreParser:
    """1,234 is read only if the column's other numbers show what its comma is."""

    def __init__(self, context: ReadContext, column: str, sample: list[str]) -> None:
        self.context, self.column = context, column
        self.marks: set[str] = set()  # The decimal marks that have been seen beyond doubt.
        for text in sample:
            self._read(text)

    def _read(self, text: str) -> dict[str, float]:
        found = _readings(text) if len(text) < 100 else {}
        if len(found) == 1:
            self.marks.update(mark for mark in found if mark in text)
        return found

    def parse(self, text: str) -> float:
        found = self._read(text)
        if len(found) == 2:
            marks = self.marks or ({"."} if "." in text else set())
            if len(marks) != 1:
                raise BadRow(
                    "an ambiguous score",
                    f"{shown(text)} in column {shown(self.column)} may be {found['.']:g} or {found[',']:g}. "
                    "Write the scores with a decimal point, and no mark between thousands.",
                )
            found = {mark: found[mark] for mark in marks}
        score = next(iter(found.values()), math.nan)
        if not math.isfinite(score):
            raise BadRow(
                "a score that is no number",
                f"column {shown(self.column)} holds {shown(text)}, which is no finite number. Write one such as 3.5.",
            )
        if "," in found and "," in text:
            self.context.notice(f"The commas in column {shown(self.column)} are read as decimal points.")
        return score
