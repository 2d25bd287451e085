"""Reads a row's labels from a cell: one class, any number of them, or a tag for each word."""

import re
import unicodedata
from typing import Any

from .cells import cell_list, cell_text
from .context import BadRow, ReadContext, shown

_SWITCHES = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}
_SWITCHES |= dict.fromkeys(("x", "\u2713", "\u2714"), True)  # As people tick a cell.
_WHOLE_NUMBER = re.compile(r"(-?\d{1,18})(\.0+)?")
_SEPARATORS = "|;,"  # A label may well hold a comma, so the others go first.
_REMARK = r"(?<=\w) \([^()]*\)"  # A form's choice, such as "Delivery (speed, cost)", is one label.
_REMEMBERED_LABELS = 10_000


class LabelParser:
    def __init__(self, context: ReadContext, column: str, file_names: list[str], sample: list[Any]) -> None:
        self.context, self.column = context, shown(column)
        self.names = [unicodedata.normalize("NFC", name) for name in context.settings.label_names or file_names]
        context.reading.label_names = self.names
        self.known: dict[str, str] = {}
        self.separator: str | None = None
        self.is_multi_hot = False
        if context.settings.task == "multilabel":
            texts = [cell for cell in sample if isinstance(cell, str) and cell_list(cell) is None]
            self._find_separator("".join(texts))
            self._warn_of_spaces(texts)
            self._find_multi_hot([items for cell in sample if (items := cell_list(cell))])

    def _without_switches(self, cell: Any) -> Any:
        """spaCy and others write a 0 or a 1 for each label's name."""
        return (
            [name for name, value in cell.items() if is_switched_on(value, self.column)]
            if isinstance(cell, dict)
            else cell
        )

    def one(self, cell: Any) -> tuple[str, ...]:
        if isinstance(cell := self._without_switches(cell), list):
            if len(cell) > 1:
                problem = f"column {self.column} holds several labels, {shown(cell)}. For that, use --task multilabel."
                raise BadRow("several labels", problem)
            cell = cell[0] if cell else None
        if not (label := self._label(cell)):
            raise BadRow("no label", f"column {self.column} has no label. Fill it in, or remove the row.")
        return (label,)

    def several(self, cell: Any) -> tuple[str, ...]:
        items = cell_list(self._without_switches(cell))
        if items is None and isinstance(cell, str):
            if not self.separator:
                self._find_separator(cell)
            items = re.findall(f"(?:{_REMARK}|[^{self.separator}])+", cell) if self.separator else None
        elif items and self.is_multi_hot:
            items = [n for n, item in enumerate(items) if is_switched_on(item, self.column)]
        labels = map(self._label, [cell] if items is None else items)
        return tuple(dict.fromkeys(label for label in labels if label))

    def tags(self, items: list[Any]) -> tuple[str, ...]:
        tags = tuple(map(self._label, items))
        if "" in tags:
            raise BadRow("no label", f"column {self.column} has no tag for word {tags.index('') + 1}. Fill it in.")
        return tags

    def span(self, item: Any, text: str) -> tuple[int, int, str]:
        """As doccano, Prodigy, Label Studio, spaCy and `predict` write one."""
        match item:
            case (
                [int(start), int(end), label]
                | {"start": int(start), "end": int(end), "label": label}
                | {"start": int(start), "end": int(end), "labels": [label]}
                | {"start_offset": int(start), "end_offset": int(end), "label": label}
            ):
                if isinstance(item, dict) and str(item.get("text", text[start:end])).strip() != text[start:end].strip():
                    raise BadRow(
                        "a bad span", f"{shown(item['text'])} is not at {start} to {end}. Count by characters."
                    )
                return start, end, self.one(label)[0]
        raise BadRow("a bad span", f"column {self.column} holds {shown(item)}. Write a span as [start, end, label].")

    def require_names(self, line: int, tags: tuple[str, ...]) -> None:
        if not self.names and all(map(_WHOLE_NUMBER.fullmatch, tags)):
            raise self.context.error_at(
                line,
                f"the tags in column {self.column} are numbers, and the file does not say what they stand for. "
                "Give their names in order with --label-names, such as O,B-PER,I-PER.",
            )

    def _label(self, cell: Any) -> str:
        text = cell_text(cell)
        if text is None:
            raise BadRow("not text", f"{self.column} holds {shown(cell)}, which is no label. Mend this row.")
        if (label := self.known.get(text)) is None:
            label = self._named(unicodedata.normalize("NFC", text))
            if len(self.known) < _REMEMBERED_LABELS and len(text) < 1000:
                self.known[text] = label
        return label

    def _named(self, text: str) -> str:
        if not self.names or not (match := _WHOLE_NUMBER.fullmatch(text)):
            return text
        number = int(match[1])
        if number == -1:  # The usual mark of a row with no label.
            return "-1"
        if not 0 <= number < len(self.names):
            raise BadRow(
                "a label's number with no name",
                f"column {self.column} holds {number}, but the labels' names are for 0 to {len(self.names) - 1}. "
                "Give a name for each number from 0 with --label-names.",
            )
        return self.names[number]

    def _find_separator(self, text: str) -> None:
        text = re.sub(_REMARK, "", text)
        self.separator = next((separator for separator in _SEPARATORS if separator in text), None)
        if self.separator:
            self.context.notice(f"The labels in column {self.column} are split at {self.separator!r}.")

    def _warn_of_spaces(self, texts: list[str]) -> None:
        """A label may hold spaces, so they never split a cell. But its words are then seldom labels too."""
        labels = set(texts)
        spaced = [text for text in texts if " " in text and labels.intersection(text.split())]
        if spaced and not self.separator:
            self.context.notice(
                f"{shown(spaced[0])} is taken for one label. If it is several, put commas between them."
            )

    def _find_multi_hot(self, lists: list[list[Any]]) -> None:
        """Lists of one length that hold only 0 and 1, and not just [0, 1], have a place for each label."""
        rows = [[switch_value(cell_text(item) or "?") for item in items] for items in lists]
        if len({len(row) for row in rows}) != 1 or any(None in row for row in rows):
            return
        if len(rows[0]) > 1 and any(row != [False, True] for row in rows):
            self.is_multi_hot = True
            self.context.notice(f"Each list in column {self.column} is read as a 0 or 1 for each label, in order.")


def switch_value(text: str) -> bool | None:
    """What a cell of a 0/1 column says, also if it is spelled like 1.00 or TRUE. None if it is neither."""
    text = text.lower()
    if text in _SWITCHES:
        return _SWITCHES[text]
    try:
        return {0.0: False, 1.0: True}.get(float(text))
    except ValueError:
        return None


def is_switched_on(cell: Any, column: str) -> bool:
    text = cell_text(cell)
    if text is None or (value := switch_value(text)) is None:
        raise BadRow(
            "neither 0 nor 1",
            f"column {column} holds {shown(cell)}, but it must be 0 or 1. "
            "Mend this row, or if that column is no label, list those that are, as in --label-column a,b. "
            "Labels that are written out belong in one column, with commas between them.",
        )
    return value
