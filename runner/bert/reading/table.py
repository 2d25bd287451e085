"""What the reader of each format gives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

Record = tuple[int, list[Any]]  # The line on which it starts, and its cells.


@dataclass
class Table:
    names: list[str]  # Numbers from 1, if there is no header.
    records: Iterator[Record]  # One has more cells than there are names only if it has values under no heading.
    roles: dict[str, int] | None = None  # Where the format itself says which column is which.
    class_names: dict[int, list[str]] = field(default_factory=dict)  # What the numbers in a column stand for.
    nested: set[int] = field(default_factory=set)  # Parquet's columns of lists and structures.
    unread: set[int] = field(default_factory=set)  # Nested columns that turned out to have no use.

    def title(self, column: int) -> str:
        """The column's name, or its number if no name tells it from the others."""
        name = self.names[column]
        return name if name and self.names.count(name) == 1 else str(column + 1)

    def add_nested(self, paths: Iterable[str]) -> None:
        """Add a column for each that leads into one, as data.text or choices.0 does."""
        nested = [path for path in dict.fromkeys(paths) if path not in self.names and path.split(".")[0] in self.names]
        if nested:
            steps: list[list[Any]] = [
                [self.names.index(first), *rest] for first, *rest in (path.split(".") for path in nested)
            ]
            self.nested -= {each[0] for each in steps}
            self.records = (
                (line, [*cells, *(reduce(_step, each, cells) for each in steps)]) for line, cells in self.records
            )
            self.names = [*self.names, *nested]


def _step(value: Any, key: Any) -> Any:
    if isinstance(value, list) and str(key).isdecimal():
        return value[int(key)] if int(key) < len(value) else None
    return value.get(key) if isinstance(value, dict) else None


def record_size(record: Record) -> int:
    return sum(len(cell) for cell in record[1] if isinstance(cell, str | list))
