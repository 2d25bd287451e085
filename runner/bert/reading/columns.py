"""Describes a table's columns from a sample, and hands each out for at most one role."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from ...errors import RankyardError
from .cells import cell_spans, cell_text
from .context import ReadContext, listed, shown
from .names import ID, NO_TEXT, ROW_NUMBERS, normalise_name
from .numbers import is_number
from .table import Record, Table

_SAMPLE_CELL_CHARACTERS = 10_000
_MOST_LABEL_WORDS = 6
_FLAGS = {"score": "label"}
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, Japanese and Chinese.
_UNSPACED_WORD_CHARACTERS = 3


@dataclass
class Column:
    position: int
    name: str
    values: list[str]  # The sampled cells that are not empty. A list's items are joined by commas.
    is_list: bool
    most_items: int
    words: float  # The mean number in a cell.
    has_spans: bool  # Its lists hold places in a text.

    @cached_property
    def key(self) -> str:
        return normalise_name(self.name)

    @property
    def repeats(self) -> bool:
        return len(set(self.values)) < len(self.values)

    @property
    def is_numeric(self) -> bool:
        """Most cells are numbers. The others are then faults of their rows."""
        return self.most_items <= 1 and sum(map(is_number, self.values)) > len(self.values) / 2

    @property
    def is_id(self) -> bool:
        if self.key in ROW_NUMBERS or ID.fullmatch(self.name):
            return True
        counting = [[str(n) for n in range(first, first + len(self.values))] for first in (0, 1)]
        return len(self.values) > 5 and self.values in counting

    @property
    def is_prose(self) -> bool:
        """Sentences, or short phrases that are no categories."""
        if sum(any(map(str.isalpha, value)) for value in self.values) <= len(self.values) / 2:
            return False
        varies = len(set(self.values)) > len(self.values) / 2
        return self.words > 3 or (varies and self.words >= 1.5)


def describe_columns(table: Table, sample: list[Record]) -> list[Column]:
    columns = []
    for n, name in enumerate(table.names):
        cells = [values[n] for _, values in sample]
        lengths = [len(cell) for cell in cells if isinstance(cell, list)]
        texts = [text for cell in cells if (text := _sampled(cell))]
        words = fmean([_count_words(text) for text in texts] or [0])
        is_list = len(lengths) > sum(cell is not None for cell in cells) / 2
        columns.append(Column(n, name, texts, is_list, max(lengths, default=0), words, any(map(cell_spans, cells))))
    return columns


def _count_words(text: str) -> int:
    return len(text.split()) + len(_UNSPACED.findall(text)) // _UNSPACED_WORD_CHARACTERS


def _sampled(cell: object) -> str:
    items = cell[:1000] if isinstance(cell, list) else [cell]
    return ",".join(text[:_SAMPLE_CELL_CHARACTERS] for text in map(cell_text, items) if text)


class ColumnPicker:
    """Each `take_` method leaves alone a role that already has its column, so the first to succeed wins."""

    def __init__(self, context: ReadContext, table: Table, columns: list[Column]) -> None:
        self.context, self.table = context, table
        self.columns = {column.position: column for column in columns}
        self.roles: dict[str, int] = {}
        self.indicators: list[int] = []  # The 0/1 columns, one for each label.

    @property
    def free(self) -> list[Column]:
        taken = {*self.roles.values(), *self.indicators}
        return [column for column in self.columns.values() if column.position not in taken]

    @property
    def filled(self) -> list[Column]:
        return [column for column in self.free if column.values and column.key not in ROW_NUMBERS]

    def named(self, *names: str) -> list[Column]:
        return [column for column in self.free if column.key in names]

    def matching(self, wanted: str) -> list[Column]:
        """By its exact name, by its name in any case, or by its number."""
        found = [column for column in self.free if column.name == wanted] or self.named(normalise_name(wanted))
        return found or [column for column in self.free if str(column.position + 1) == wanted.lstrip("0")]

    def find(self, wanted: str, flag: str) -> int:
        found = self.matching(wanted)
        if len(found) != 1:
            fault = "several columns of that name, so give its number" if found else "no such column to use"
            raise RankyardError(
                f"{flag} is {shown(wanted)}, but {self.context.file.name} has {fault}. It has {self.titles(self.free)}."
            )
        return found[0].position

    def take_named(self, role: str, wanted: str | None, flag: str) -> None:
        if wanted is not None:
            self.roles[role] = self.find(wanted, flag)

    def remembered(self, name: str | None) -> Column | None:
        """The column that the model knows by this name. A number holds only in a table of the same shape."""
        layout = self.context.layout
        shape = (self.context.reading.header, len(self.table.names))
        if name is None or (name.isdecimal() and (layout.get("header"), layout.get("width")) != shape):
            return None
        found = self.matching(name)
        return found[0] if len(found) == 1 else None

    def take_remembered(self, roles: Iterable[str]) -> None:
        names = self.context.layout.get("columns", {})
        text = self.remembered(names.get("text"))
        is_moved = text and text.name.isdecimal() and text not in self.text_candidates(self.filled)
        if is_moved and self.context.reading.format != "conll":  # As many columns, but in another order.
            return
        for role in roles:
            needs_text = role in ("pair", "negative") and "text" not in self.roles
            if role not in self.roles and not needs_text and (column := self.remembered(names.get(role))):
                self.roles[role] = column.position

    def take_known(self, role: str, names: list[str], among: list[Column] | None = None) -> None:
        if role not in self.roles:
            found = [column for column in self.named(*names) if among is None or column in among]
            if found:
                self.take_only(role, [column for column in found if column.key == names[0]] or found)

    def take_pair(self, pairs: list[tuple[str, str]]) -> None:
        for first, second in pairs:
            if not {"text", "pair"} & self.roles.keys() and self.named(first) and self.named(second):
                self.take_only("text", self.named(first))
                self.take_only("pair", self.named(second))

    def take_only(self, role: str, candidates: list[Column]) -> None:
        if role in self.roles:
            return
        if len(candidates) == 1:
            self.roles[role] = candidates[0].position
            return
        name = self.context.file.name
        if not self.free:
            raise RankyardError(f"{name} has no column left for the {role}. Add one, with a header that names it.")
        advice = f"Choose with --{_FLAGS.get(role, role)}-column"
        advice += ", which takes a nested key as in data.text" if self.context.file.format == "jsonl" else ""
        if role == "text" and len(candidates) > 1 and takes_pairs(self.context):
            advice += ", and for a pair of texts with --pair-column too"
        if not candidates:
            raise RankyardError(
                f"{name}: no column seems to hold the {role}, among {self.titles(self.free)}. {advice}, or add one."
            )
        raise RankyardError(
            f"{name}: it is not plain which column holds the {role}. "
            f"The candidates are {self.titles(candidates)}. {advice}."
        )

    @staticmethod
    def text_candidates(columns: list[Column]) -> list[Column]:
        """Columns of sentences: the only one with any words, or those with about the most."""
        worded = [column for column in columns if not all(map(NO_TEXT.fullmatch, column.values))]
        worded = [column for column in worded if column.words > 1 or not column.is_id]
        most = max((column.words for column in worded), default=0)
        return [column for column in worded if column.words > 3 or column.words > most / 2]

    @staticmethod
    def label_candidates(columns: list[Column]) -> list[Column]:
        """Columns whose values repeat, unless only one column is left. Sentences, which may repeat too, come last."""
        if len(columns) == 1:
            return columns
        repeating = [column for column in columns if column.repeats]
        return [column for column in repeating if column.words <= _MOST_LABEL_WORDS] or repeating

    def titles(self, columns: Iterable[Column]) -> str:
        return listed(self.table.title(column.position) for column in columns)


def takes_pairs(context: ReadContext) -> bool:
    settings = context.settings
    return settings.task != "tag" and not (settings.task == "predict" and settings.model_task in ("tag", "embed"))
