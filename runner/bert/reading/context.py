"""What every reader needs: the file's lines, the settings, and one way to refuse a row or to report a guess."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from ...contract.text import some_of
from ...errors import RankyardError
from ..settings import Settings
from .files import DataFile
from .report import Reading

MAX_CHARACTERS = 64_000_000  # In a line or a field.
TOO_LONG = f"it is longer than the limit of {MAX_CHARACTERS:,} characters. Split it into several rows."
_SAMPLE_LINES = 500
_SAMPLE_CHARACTERS = 5_000_000
_SAMPLE_LINE_END = 200_000
_SURROGATE = re.compile("[\ud800-\udfff]")

T = TypeVar("T")


class BadRow(Exception):
    """A fault in one row. `reason` is the few words under which it is counted, and `problem` says how to mend it."""

    def __init__(self, reason: str, problem: str) -> None:
        self.reason, self.problem = reason, problem


def is_text(value: str) -> bool:
    """Undecodable bytes are kept as surrogates, and JSON can spell half of a pair. Neither is a character."""
    return value.isascii() or not _SURROGATE.search(value)


def shown(value: Any) -> str:
    """A user's value, short enough for a message."""
    if isinstance(value, str):
        return repr(value if len(value) <= 40 else value[:40] + "...")
    return f"{value!r:.40}"


def listed(values: Iterable[Any]) -> str:
    return some_of([shown(value) for value in values], 30)


def take_sample(items: Iterator[T], count: int, size: Callable[[T], int]) -> list[T]:
    """The next `count` items, or fewer if they are huge."""
    sample, total = [], 0
    for item in items:
        sample.append(item)
        total += size(item)
        if len(sample) >= count or total > _SAMPLE_CHARACTERS:
            break
    return sample


@dataclass
class ReadContext:
    file: DataFile
    settings: Settings
    reading: Reading

    @property
    def keeps_empty_rows(self) -> bool:
        return self.settings.task == "predict"

    @property
    def layout(self) -> dict[str, Any]:
        return self.settings.model_layout or {}

    def notice(self, sentence: str) -> None:
        if sentence not in self.reading.notices:
            self.reading.notices.append(sentence)

    def error_at(self, line: int, problem: str) -> RankyardError:
        return RankyardError(f"{self.file.name}, {self.reading.unit} {line}: {problem}")

    def count_skipped(self, line: int, reason: str) -> None:
        self.reading.skipped.setdefault(reason, [0, line])[0] += 1

    def reject(self, line: int, fault: BadRow) -> None:
        """Refuse the file, or count the row if bad ones are to be skipped."""
        if not self.settings.skip_bad_rows:
            raise self.error_at(line, f"{fault.problem} --skip-bad-rows skips such rows.") from None
        self.count_skipped(line, fault.reason)

    def undecodable(self) -> BadRow:
        return BadRow(
            "undecodable text",
            f"this is not {self.settings.encoding or 'UTF-8'} text, or holds a NUL. "
            "Save the file as UTF-8, or give its encoding with --encoding, such as cp1252 or utf-16.",
        )

    def lines(self, piece: int | None = None) -> Iterator[str]:
        """The file's lines. With `piece`, a longer one comes in pieces of that many characters, and has no limit.

        If bad rows are to be skipped, undecodable bytes are let through, for the row's own check to find.
        """
        number = 1
        limit = piece or MAX_CHARACTERS + 1
        with self.file.open_text(self.settings.encoding) as file:
            while line := file.readline(limit):
                if "\x00" in line or not (line.isascii() or self.settings.skip_bad_rows or is_text(line)):
                    raise self.file.error_at(number, self.undecodable().problem)
                if line[0] == "\ufeff":  # Files joined end to end each bring their mark.
                    line = line[1:] or "\n"
                if line[-1] == "\n":
                    number += 1
                elif len(line) > MAX_CHARACTERS:
                    raise self.file.error_at(number, TOO_LONG)
                yield line

    def sample_lines(self) -> list[str]:
        """The first lines, to guess from. A huge one loses its middle, which tells nothing of the file's shape."""
        end = _SAMPLE_LINE_END
        lines = (line if len(line) <= 2 * end else line[:end] + line[-end:] for line in self.lines())
        return take_sample(lines, _SAMPLE_LINES, len)
