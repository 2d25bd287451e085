"""Reads CSV and TSV files, which may use any usual separator and either way of quoting."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from .context import MAX_CHARACTERS, TOO_LONG, BadRow, ReadContext
from .header import TITLE_LINES, count_known, read_grid, usual_width
from .names import header_names, normalise_name
from .table import Record, Table

_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_EMPTY_TEXT = ('""\n', '""')  # How a table of one column writes an empty cell.
_LINES_AHEAD = 1000
csv.field_size_limit(MAX_CHARACTERS)


class Dialect(NamedTuple):
    separator: str
    quoted: bool  # Quotes enclose fields. Otherwise they are text.


def read_delimited(context: ReadContext) -> Table:
    lines = context.sample_lines()
    dialect = find_dialect(context, lines)
    sample = sample_records(lines, dialect)
    context.reading.format = "tsv" if dialect.separator == "\t" else "csv"
    context.reading.separator = dialect.separator
    width = usual_width(sample) if sample else 0
    if width > 1 and dialect.separator != {"csv": ",", "tsv": "\t"}.get(context.file.format):
        context.notice(f"It is read as a table whose columns are separated by {dialect.separator!r}.")
    if dialect.quoted:
        records = _quoted_records(context.lines(), dialect.separator, context)
    else:
        if mark := _quoted_mark(lines):
            context.notice(f"The quotes around cells that hold {mark!r} are taken for Excel's, and are removed.")
        records = _tab_records(context.lines(), width, mark)
    return read_grid(context, sample, records)


def _quoted_records(lines: Iterator[str], separator: str, context: ReadContext | None = None) -> Iterator[Record]:
    """Without a context the lines are a sample, which may end inside quotes, and a fault just ends the records."""
    resumes = context is not None and context.settings.skip_bad_rows
    taken: list[str] = []  # The lines of the record that is being read; only its first, unless `resumes`.
    again: deque[str] = deque()

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            if resumes or not taken:
                taken.append(line)
            yield line

    number = 1
    while True:
        start = number
        reader = csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if any(cells) or taken[0] in _EMPTY_TEXT:
                    yield number, cells
                number = start + reader.line_num
                taken.clear()
            return
        except csv.Error as error:
            if context is None:
                return
            if "field limit" in str(error):
                raise context.error_at(number, f"a field's quote is never closed, or {TOO_LONG}") from None
            advice = 'Put quotes around the whole field, and write a quote inside it as "".'
            problem = f"the quotes in this row do not pair up ({error}). {advice}"
            context.reject(number, BadRow("unpaired quotes", problem))
        # A quote that is never closed has swallowed good rows, so go on from the next line.
        again.extendleft(reversed(taken[1:]))
        taken.clear()
        number += 1


def _tab_records(lines: Iterator[str], width: int = 0, mark: str = "") -> Iterator[Record]:
    """In a TSV a quote is just text, unless only its enclosing a tab or line break gives the row `width` cells."""
    ahead: deque[str] = deque()
    number = 1
    while line := ahead.popleft() if ahead else next(lines, ""):
        cells, line_count = line.split("\t"), 1
        if '"' in line:
            cells[-1] = cells[-1].removesuffix("\n")
            is_open = any(cell.startswith('"') and cell.count('"') % 2 for cell in cells)
            cells = [_unquoted(cell.lstrip(" "), mark) for cell in cells]
            if is_open and width > 1:
                cells, line_count = _enclosed(line, ahead, lines, width) or (cells, 1)
        cells = [cell.strip() for cell in cells]
        if any(cells) or line in _EMPTY_TEXT:
            yield number, cells
        number += line_count


def _enclosed(line: str, ahead: deque[str], lines: Iterator[str], width: int) -> tuple[list[str], int] | None:
    """The row that starts on this line if quotes enclose its fields, and how many lines it takes."""

    def following() -> Iterator[str]:
        yield from list(ahead)
        for later in islice(lines, _LINES_AHEAD):
            ahead.append(later)
            yield later

    reader = csv.reader(chain([line], following()), delimiter="\t", strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return None
    spanned = [line, *islice(ahead, reader.line_num - 1)]
    if len(cells) != width or all(part.count("\t") + 1 == width for part in spanned if part.strip()):
        return None
    for _ in spanned[1:]:
        ahead.popleft()
    return cells, len(spanned)


def _quoted_mark(lines: list[str]) -> str:
    """Even between tabs, Excel quotes each cell that holds its CSV's separator. That one, if the lines show it."""
    cells = [cell for line in lines for cell in line.removesuffix("\n").split("\t")]
    for mark in ",;":
        is_quoted = [bool(_QUOTED.fullmatch(cell)) for cell in cells if mark in cell]
        if sum(is_quoted) > max(1, 0.75 * len(is_quoted)):  # The others may be parts of a cell with line breaks.
            return mark
    return ""


def _unquoted(cell: str, mark: str) -> str:
    """Spreadsheets write a quote doubled, inside a quoted cell."""
    needs_quotes = '""' in cell or (mark and mark in cell)
    return cell[1:-1].replace('""', '"') if needs_quotes and _QUOTED.fullmatch(cell) else cell


def sample_records(lines: list[str], dialect: Dialect) -> list[Record]:
    records = _quoted_records(iter(lines), dialect.separator) if dialect.quoted else _tab_records(iter(lines))
    return [(line, cells) for line, cells in records if any(cells)]


def find_dialect(context: ReadContext, lines: list[str]) -> Dialect:
    known_names = header_names(context.settings)
    dialects = [Dialect(",", True), Dialect(";", True), Dialect("\t", False), Dialect("\t", True), Dialect("|", True)]
    if context.file.format != "csv":
        dialects.sort(key=lambda dialect: dialect.separator != "\t")
    filled = [line.strip() for line in lines if line.strip()]
    if filled and normalise_name(filled[0].strip('"')) in known_names:  # One column, whatever its texts hold.
        return dialects[0]

    def score(dialect: Dialect) -> tuple[bool, float, int]:
        """Whether it shows a header, the share of its rows that have the usual width, and the last line it reads."""
        sample = sample_records(lines, dialect)
        if not sample:
            return False, 0, 0
        width = usual_width(sample)
        usual_rows = [cells for _, cells in sample if len(cells) == width]
        if not dialect.quoted and all(_has_quoted_cell(cells) for cells in usual_rows):
            return False, 0, 0  # The file's writer put quotes around every text, so they do enclose fields.
        top_rows = [cells for _, cells in sample[:TITLE_LINES] if len(cells) > 1]
        has_header = any(count_known(cells, known_names) for cells in top_rows)
        regularity = len(usual_rows) / len(sample)
        if width > 1 and regularity > 0.5:
            last_line, _ = sample[-1]
            return has_header, regularity, last_line
        return has_header, 0, 1

    return max(dialects, key=score)  # A tie goes to the first, which is the one that the file's name suggests.


def _has_quoted_cell(cells: list[str]) -> bool:
    return any(_QUOTED.fullmatch(cell) for cell in cells)
