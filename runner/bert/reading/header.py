"""Finds where a grid of cells becomes a table: below any title, and with or without a header."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .context import BadRow, ReadContext, listed, shown
from .names import NUMBER, header_names, normalise_name
from .table import Record, Table

TITLE_LINES = 10
_ROWS_TO_KNOW_CLASSES = 10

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
            if len(cells) > width and not header and context.reading.format == "tsv" and context.settings.text_column:
                context.notice(f"Some rows have fields after the first {width}, which are not used.")
                cells = cells[:width]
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
    has_header = settings.header
    if has_header is None:
        has_header = start.has_header if start.is_sure else _is_header(context, rows[start.position :])
    if has_header is None:
        raise context.error_at(
            sample[start.position][0],
            f"it is not plain whether {listed(_trimmed(rows[start.position]))} is a header or data. "
            + " ".join(["Give --header or --no-header.", *context.reading.notices]),
        )
    start = _Start(start.position, has_header, True)
    if not start.has_header and settings.task in ("multilabel", "predict"):
        # Here a row may well have only one cell filled, so a title is known by having too few.
        first_full = next(n for n, cells in enumerate(rows) if len(cells) == width)
        start = start._replace(position=min(start.position, first_full))
    return start


def _find_start(rows: _Grid, width: int, known_names: set[str], flagged: set[str]) -> _Start:
    """By the names that it knows, or else at the first row that is wide enough."""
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
    return _Start(start, False, False)


def _is_note(cells: list[str], header: list[str]) -> bool:
    """A few cells above a wide table, such as a title on the left and a date on the right."""
    return all(header) and 2 * sum(map(bool, cells)) < len(header)


def _is_header(context: ReadContext, rows: _Grid) -> bool | None:
    """Whether a first row with no known name is a header. None unless its own cells, or those below them, show it."""
    first, *below = rows
    columns = [(cell, values) for n, cell in enumerate(first) if cell and (values := _column(below, n))]
    if [cell for cell in first if cell] == [str(n) for n in range(len(columns))] and columns:
        return any(not any(map(NUMBER.fullmatch, values)) for _, values in columns)  # As pandas numbers them.
    if not _could_be_header(first, below, max_words=30):
        return False
    # A header has a word above numbers, or above classes that all come several times, and of which it is none.
    stand_out = [cell for cell, values in columns if all(map(NUMBER.fullmatch, values)) or _are_classes(values)]
    sentences = [cell for cell in first if len(cell.split()) > 3 and not cell.endswith(("?", ":"))]  # A form may ask.
    if stand_out or sentences:
        return None if stand_out and set(sentences) - set(stand_out) else bool(stand_out)
    return False if (context.layout.get("header"), context.layout.get("width")) == (False, len(first)) else None


def _are_classes(values: list[str]) -> bool:
    return len(values) >= _ROWS_TO_KNOW_CLASSES and min(Counter(values).values()) > 2


def _could_be_header(cells: list[str], below: _Grid, max_words: int) -> bool:
    """Column names are short, are not numbers or sentences, and do not come again as values."""
    for n, cell in enumerate(cells):
        if not cell:
            continue
        if NUMBER.fullmatch(cell) or len(cell.split()) > max_words:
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
