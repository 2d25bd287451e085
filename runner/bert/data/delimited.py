"""CSV and TSV as people save them: any usual separator, perhaps a title, perhaps no header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from ...errors import RankyardError
from .columns import NUMBER, plain
from .files import Source

Record = tuple[int, list[str]]  # The line on which it starts, and its cells.

_SAMPLE_LINES = 500
_TITLE_LINES = 10
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
csv.field_size_limit(2**26)


def read_delimited(source: Source, familiar: set[str]) -> tuple[list[str], Iterator[Record]]:
    """The columns' names (their numbers if there is no header), and the rows."""
    lines = list(islice(source.lines(), _SAMPLE_LINES))
    separator, quoted = _dialect(source, lines, familiar)
    sample = _sample(source, lines, separator, quoted)
    if not sample:
        return [], _records(source, source.lines(), separator, quoted)
    start, has_header = _start(sample, familiar)
    first_line, first = sample[start]
    width = len(first) if has_header else _usual_width(sample)
    header = _trimmed(first) if has_header else None

    def rows() -> Iterator[Record]:
        for line, cells in _records(source, source.lines(), separator, quoted):
            if line < first_line or _trimmed(cells) == header:  # Files joined end to end repeat the header.
                continue
            if len(cells) < len(header or range(width)) or any(cells[width:]):
                raise source.fault(
                    line,
                    f"the table has {width} column(s), but this row has {len(cells)}. "
                    f"Fill in what is missing, or put double quotes around text that holds {separator!r}.",
                )
            if header and any(cells[len(header) :]):
                raise source.fault(line, "this row has a value under no heading. Remove it, or name its column.")
            yield line, cells

    return header or [str(n + 1) for n in range(width)], rows()


def _records(source: Source, lines: Iterable[str], separator: str, quoted: bool) -> Iterator[Record]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            cells = [(cell if quoted else _unquoted(cell)).strip() for cell in cells]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        advice = 'Put quotes around the whole field, and write a quote inside it as "".'
        raise source.fault(line, f"the quotes in this row do not pair up ({error}). {advice}") from None


def _unquoted(cell: str) -> str:
    """In a TSV a quote is just text, except as spreadsheets write it: doubled, inside a quoted cell."""
    return cell[1:-1].replace('""', '"') if '""' in cell and _QUOTED.fullmatch(cell) else cell


def _sample(source: Source, lines: list[str], separator: str, quoted: bool) -> list[Record]:
    records: list[Record] = []
    with suppress(RankyardError):  # The sample may end inside quotes. A real fault is met again in the full reading.
        for record in _records(source, lines, separator, quoted):
            records.append(record)
    return records


def _dialect(source: Source, lines: list[str], familiar: set[str]) -> tuple[str, bool]:
    """The separator, and whether quotes enclose fields."""
    dialects = [(",", True), (";", True), ("\t", False), ("\t", True), ("|", True)]
    if source.format != "csv":
        dialects.sort(key=lambda dialect: dialect[0] != "\t")
    filled = [line.strip() for line in lines if line.strip()]
    if filled and plain(filled[0].strip('"')) in familiar:  # One column, whatever its texts hold.
        return dialects[0]

    def merit(dialect: tuple[str, bool]) -> tuple[bool, float, int]:
        """Whether it shows a header, how regular a table it makes, and how far it gets."""
        sample = _sample(source, lines, *dialect)
        if not sample:
            return False, 0, 0
        width = _usual_width(sample)
        if not dialect[1] and all(any(map(_QUOTED.fullmatch, cells)) for _, cells in sample if len(cells) == width):
            return False, 0, 0  # Its writer put quotes around every text.
        named = any(len(cells) > 1 and familiar & set(map(plain, cells)) for _, cells in sample[:_TITLE_LINES])
        regular = sum(len(cells) == width for _, cells in sample) / len(sample)
        return (named, regular, sample[-1][0]) if width > 1 and regular > 0.5 else (named, 0, 1)

    return max(dialects, key=merit)  # A tie goes to the first, which is the one that the file's name promises.


def _usual_width(sample: list[Record]) -> int:
    counts = Counter(len(cells) for _, cells in sample)
    return max(counts, key=lambda width: (counts[width], width))


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(n for n, cell in enumerate(cells) if cell) + 1]


def _start(sample: list[Record], familiar: set[str]) -> tuple[int, bool]:
    """Which record is the table's first, and whether it is a header."""
    rows, width = [cells for _, cells in sample], _usual_width(sample)
    known = {
        n: len(familiar & set(map(plain, cells)))
        for n, cells in enumerate(rows[:_TITLE_LINES])
        if _could_be_header(cells, rows[n + 1 :], words=8)
    }
    for n in sorted(known, key=lambda n: -known[n]):
        # Rows as wide as the table are data, so a familiar word below them is no header, unless it is sure to be.
        if known[n] > 1 or (known[n] and all(len(_trimmed(title)) < max(width, 2) for title in rows[:n])):
            return n, True
    start = next((n for n, cells in enumerate(rows[:_TITLE_LINES]) if len(_trimmed(cells)) >= min(width, 2)), 0)
    return start, width > 1 and _could_be_header(rows[start], rows[start + 1 :], words=2)


def _could_be_header(cells: list[str], below: list[list[str]], words: int) -> bool:
    """Names are short, are not numbers or sentences, and do not come again as values."""
    return not any(
        NUMBER.fullmatch(cell)
        or len(cell.split()) > words
        or (words <= 2 and cell.endswith((".", "?", "!")))
        or any(row[n : n + 1] == [cell] and row != cells for row in below)
        for n, cell in enumerate(cells)
        if cell
    )
