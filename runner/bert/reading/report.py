"""What a reader gives: rows, and an account of how it read them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Row(NamedTuple):
    line: int
    text: str
    pair: str | None = None
    labels: tuple[str, ...] = ()  # One class, any number of them, or a tag for each word.
    score: float | None = None
    negatives: tuple[str, ...] = ()  # Wrong answers to `text`, whose right one is `pair`.
    teacher: tuple[float, ...] = ()  # A teacher's scores for `pair`, and then for each of those.
    grade: int | None = None  # How relevant `pair` is to `text`, where 0 is not at all.
    judged: tuple[str, int] | None = None  # In a BEIR folder: the query's id, and the document's place in the corpus.
    side: str | None = None  # To embed: whether `text` is a "query" or a "document".
    words: tuple[str, ...] = ()  # To tag. `text` is then these, joined by single spaces.
    kept: dict[str, Any] | None = None  # The values of --keep-columns, by name.
    file: str | None = None  # Its file's name, where several files are read as one source.

    @property
    def is_empty(self) -> bool:
        return not self.text and not self.pair

    def located(self) -> dict[str, Any]:
        """How the row is shown beside its answer."""
        shown = {"file": self.file, "line": self.line, "text": self.text}
        return shown if self.pair is None else shown | {"pair": self.pair}


@dataclass
class Reading:
    """How one source was read. It is complete once the last row has been taken, and is stored as JSON.

    It holds no name of a single file, since a copy of that file under another name shares its prepared data.
    """

    format: str = ""
    header: bool | None = None  # None in a format where that is no question.
    first_line: int = 1  # Of the first row.
    columns: dict[str, str] = field(default_factory=dict)  # The column's name for each role, such as "text".
    unused_columns: list[str] = field(default_factory=list)
    kept_columns: list[str] = field(default_factory=list)
    kept_types: dict[str, list[str]] = field(default_factory=dict)  # The names of each one's types in Python.
    rows: int = 0
    skipped: dict[str, list[int]] = field(default_factory=dict)  # For each reason: how many rows, and the first line.
    label_names: list[str] = field(default_factory=list)  # In the order of their numbers, if the file or a flag says.
    notices: list[str] = field(default_factory=list)  # Guesses, and whatever else the user should know.
    layout: dict[str, Any] = field(default_factory=dict)  # What a model remembers, as `Settings.model_layout`.
    unit: str = "line"  # What `Row.line` counts: "line" or "row".
    separator: str | None = None
    own_documents: dict[str, int] = field(default_factory=dict)  # Where a BEIR corpus holds a query itself.
    checksum: int = 0  # Of the rows, in any order.
