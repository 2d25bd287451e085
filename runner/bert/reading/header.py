"""Finds where a grid of cells becomes a table: below any title, and with or without a header."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .context import BadRow, ReadContext, listed, shown
from .names import NUMBER, header_names, normalise_name
from .table import Record, Table

TITLE_LINES = 10
_SENTENCE_ENDS = (".", "?", "!")
_HEADING_WORDS = {"id", "name", "title", "type", "description", "feedback", "input", "phrase", "summary", "subject"}

_Grid = list[list[str]]


class _Start(NamedTuple):
    position: int  # Among the sampled rows.
    has_header: bool
    is_sure: bool


def read_grid(context: ReadContext, sample: list[Record], records: Iterator[Record]) -> Table:
    """The table among `records`, of which `sample` holds the first that are not blank."""
    if not sample:
        return Table([], records)
    start = _choose_start(context, sample)
    first_line, first = sample[start.position]
    context.reading.header = start.has_header
    if start.position:
        title = shown(next(filter(None, sample[0][1]), ""))
        context.notice(f"{start.position} row(s) above the table are passed over as its title, starting with {title}.")
    width = len(first) if start.has_header else usual_width(sample)
    header = _trimmed(first) if start.has_header else None
    names = list(header or map(str, range(1, width + 1)))
    below = [cells for _, cells in sample[start.position + 1 :]]
    for n in range(len(names), width):
        if len(_column(below, n)) > max(1, len(below) / 2):  # Too full to be a text that spilled over.
            names += [""] * (n + 1 - len(names))
    return Table(names, _rows(context, records, first_line, header, len(names), width))


def _rows(
    context: ReadContext, records: Iterator[Record], first_line: int, header: list[str] | None, named: int, width: int
) -> Iterator[Record]:
    for line, cells in records:
        if line < first_line:
            continue
        if header and cells[0] == header[0] and _trimmed(cells) == header:  # Files joined end to end repeat it.
            if line > first_line:
                context.count_skipped(line, "the header again")
            continue
        if not any(cells) and not (width == 1 and context.keeps_empty_rows):
            continue
        if len(cells) != named:
            if context.reading.format == "xlsx":
                cells += [""] * (named - len(cells))
            if len(cells) < named or any(cells[width:]):
                context.reject(line, _width_fault(context, width, len(cells)))
                continue
            cells = cells[:named] + _trimmed(cells[named:])
        yield line, cells


def _width_fault(context: ReadContext, width: int, found: int) -> BadRow:
    advice = "Remove what is beside the table."
    if found < width:
        advice = "Fill in what is missing, or remove the row."
    elif separator := context.reading.separator:
        advice = f"Put double quotes around text that holds {separator!r}, or remove the extra fields."
    return BadRow("too many or too few fields", f"the table has {width} column(s), but this row has {found}. {advice}")


def _choose_start(context: ReadContext, sample: list[Record]) -> _Start:
    settings = context.settings
    rows, width = [cells for _, cells in sample], usual_width(sample)
    known_names = header_names(settings)
    flagged = {normalise_name(name) for name in (settings.text_column, settings.label_column) if name}
    start = _find_start(rows, width, known_names, flagged)
    if not start.is_sure:
        has_header = _weigh_header(rows[start.position], rows[start.position + 1 :], known_names, start.has_header)
        start = start._replace(has_header=has_header)
    if settings.header is not None:
        start = _Start(start.position, settings.header, True)
    if not start.has_header and settings.task in ("multilabel", "predict"):
        # Here a row may well have only one cell filled, so a title is known by having too few.
        first_full = next(n for n, cells in enumerate(rows) if len(cells) == width)
        start = start._replace(position=min(start.position, first_full))
    first = listed(_trimmed(rows[start.position]))
    if not start.is_sure and start.has_header:
        context.notice(f"The first row ({first}) is taken for a header. If it is data, give --no-header.")
    elif not start.is_sure and _could_be_header(rows[start.position], rows[start.position + 1 :], max_words=30):
        context.notice(f"The first row ({first}) is taken for data. If it is a header, give --header.")
    return start


def _find_start(rows: _Grid, width: int, known_names: set[str], flagged: set[str]) -> _Start:
    """By the names that it knows, or else by whether the first row is short."""
    known_counts = {}
    for n, cells in enumerate(rows[:TITLE_LINES]):
        if _could_be_header(cells, rows[n + 1 :], max_words=8):
            known_counts[n] = count_known(cells, known_names)
    for n in sorted(known_counts, key=lambda n: -known_counts[n]):
        # One known name could also be a value, so it marks the header only if no row of data comes before it,
        # or if a flag asks for it.
        follows_only_titles = all(
            len(_trimmed(above)) < max(width, 2) or _is_note(above, rows[n]) for above in rows[:n]
        )
        if known_counts[n] > 1 or (known_counts[n] == 1 and (follows_only_titles or count_known(rows[n], flagged))):
            return _Start(n, True, True)
    start = next((n for n, cells in enumerate(rows[:TITLE_LINES]) if len(_trimmed(cells)) >= min(width, 2)), 0)
    return _Start(start, width > 1 and _could_be_header(rows[start], rows[start + 1 :], max_words=2), False)


def _is_note(cells: list[str], header: list[str]) -> bool:
    """A few cells above a wide table, such as a title on the left and a date on the right."""
    return all(header) and 2 * sum(map(bool, cells)) < len(header)


def _weigh_header(first: list[str], below: _Grid, known_names: set[str], is_short: bool) -> bool:
    """Whether a first row with no known name is a header, by how its cells differ from those below them."""
    columns = [(cell, values) for n, cell in enumerate(first) if cell and (values := _column(below, n))]
    if [cell for cell in first if cell] == [str(n) for n in range(len(columns))] and columns:
        return any(not any(map(NUMBER.fullmatch, values)) for _, values in columns)  # As pandas numbers them.
    if len(below) < 2 or not _could_be_header(first, below, max_words=30):
        return is_short
    if any(_stands_out(cell, values) for cell, values in columns):
        return True
    words = {word for cell in first for word in re.findall(r"[a-z]+", cell.lower())}
    has_heading_word = bool(words & (known_names | _HEADING_WORDS))
    if len(first) == 1 and columns:
        cell, values = columns[0]
        if len(cell.split()) > 3 or cell.endswith(_SENTENCE_ENDS):
            return False
        is_shortest = all(len(value.split()) > len(cell.split()) + 1 for value in values)
        return is_shortest or (has_heading_word and len(cell.split()) <= 2) or ("_" in cell and " " not in cell)
    # Headings are written alike, but the cells of a row are each written like their own column.
    written_alike = len({cell[0].isupper() for cell, _ in columns}) == 1
    like_columns = all(value[0].isupper() == cell[0].isupper() for cell, values in columns for value in values[:20])
    return is_short and (has_heading_word or written_alike or not like_columns)


def _stands_out(cell: str, values: list[str]) -> bool:
    """Words above numbers, or something above a few categories that is unlike all of them."""
    if all(map(NUMBER.fullmatch, values)):
        return any(character.isalpha() for character in cell)
    categories = set(values)
    most_words = max(len(value.split()) for value in categories)
    if len(categories) > len(values) / 2 or most_words > 3:
        return False
    is_only_capital = cell[0].isupper() and not any(value[0].isupper() for value in categories)
    is_other_case = cell.lower() in categories
    return len(cell.split()) > most_words + 1 or cell.endswith(("?", ":")) or (is_only_capital and not is_other_case)


def _could_be_header(cells: list[str], below: _Grid, max_words: int) -> bool:
    """Column names are short, are not numbers or sentences, and do not come again as values."""
    for n, cell in enumerate(cells):
        if not cell:
            continue
        if NUMBER.fullmatch(cell) or len(cell.split()) > max_words:
            return False
        if max_words <= 2 and cell.endswith(_SENTENCE_ENDS):
            return False
        if any(n < len(row) and row[n] == cell and row != cells for row in below):
            return False
    return True


def count_known(cells: list[str], known_names: set[str]) -> int:
    return len(known_names & {normalise_name(cell) for cell in cells})


def usual_width(sample: list[Record]) -> int:
    counts = Counter(len(cells) for _, cells in sample)
    return max(counts, key=lambda width: (counts[width], width))


def _column(rows: _Grid, n: int) -> list[str]:
    return [cells[n] for cells in rows if n < len(cells) and cells[n]]


def _trimmed(cells: list[str]) -> list[str]:
    """The row without the empty cells at its end."""
    last_filled = max((n for n, cell in enumerate(cells) if cell), default=-1)
    return cells[: last_filled + 1]
