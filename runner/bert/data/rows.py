"""One stream of rows from any kind of data file."""

import gzip
import json
import math
import unicodedata
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from ...errors import RankyardError
from ..settings import Settings
from .columns import choose_columns, familiar_names
from .delimited import read_delimited
from .files import Source

_SAMPLE_ROWS = 200
_PIECE = 100_000  # Characters. A corpus that is one long line must not be held, or tokenised, whole.

Record = tuple[int, list[Any]]
Notify = Callable[[str], object]


class Row(NamedTuple):
    line: int
    text: str
    pair: str | None = None
    label: str | None = None


def read_rows(source: Source, settings: Settings, notify: Notify = lambda _: None) -> Iterator[Row]:
    """Every row that is not blank. `notify` is told which columns were chosen."""
    plain_text = source.format == "text" and settings.task != "classify"
    rows = _text_rows(source, settings) if plain_text else _table_rows(source, settings, notify)
    if (first := next(rows, None)) is None:
        raise source.fault(1, "the file is empty: it has no rows of data. Fill it, or leave it out.")
    yield first
    yield from rows


def _text_rows(source: Source, settings: Settings) -> Iterator[Row]:
    number, rest = 1, ""
    for piece in source.lines(_PIECE if settings.task == "mlm" else -1):
        text, rest = rest + piece, ""
        if not piece.endswith("\n") and len(piece) == _PIECE and " " in text:
            text, _, rest = text.rpartition(" ")
        if text := text.strip():
            yield Row(number, text)
        number += piece.endswith("\n")
    if rest:
        yield Row(number, rest)


def _table_rows(source: Source, settings: Settings, notify: Notify) -> Iterator[Row]:
    records: Iterator[Record]
    if source.format == "parquet":
        names, records = _parquet(source)
    elif source.format == "jsonl":
        names, records = _json_lines(source)
    else:
        names, records = read_delimited(source, familiar_names(settings))
    if not (sample := list(islice(records, _SAMPLE_ROWS))):
        return
    columns = choose_columns(source.name, names, [[_text(v) or "" for v in values] for _, values in sample], settings)
    chosen = {role: n for role, n in vars(columns).items() if n is not None}
    described = ", ".join(f"{role} from column {names[n]!r}" for role, n in chosen.items())
    notify(f"{source.name}: {described}, from {'row' if source.format == 'parquet' else 'line'} {sample[0][0]} on")

    for line, values in chain(sample, records):
        cells = {}
        for role, n in chosen.items():
            if (cell := _text(values[n])) is None:
                raise source.fault(line, f"{names[n]!r} holds {values[n]!r:.40}, which is not text. Mend this row.")
            cells[role] = cell
        if settings.task == "classify" and not all(cells.values()):
            role = next(role for role, cell in cells.items() if not cell)
            raise source.fault(line, f"column {names[chosen[role]]!r} has no {role}. Fill it in, or remove the row.")
        if settings.task == "mlm" and not any(cells.values()):
            if source.format == "jsonl" and values[columns.text] is None:
                raise source.fault(line, f"this row has no {names[columns.text]!r}. Add it, or remove the row.")
            continue
        label = unicodedata.normalize("NFC", cells["label"]) if "label" in cells else None
        yield Row(line, cells["text"], cells.get("pair"), label)


def _text(value: Any) -> str | None:
    """A cell as a CSV would hold it, so that every format gives the same rows. None if it cannot be."""
    match value:
        case str():
            # JSON can spell half of a surrogate pair, which is no character.
            return value.strip() if value.isascii() or value == value.encode(errors="replace").decode() else None
        case None:
            return ""
        case float():
            return "" if math.isnan(value) else str(value).removesuffix(".0")
        case int():
            return str(value)
    return None


def _json_lines(source: Source) -> tuple[list[str], Iterator[Record]]:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(source.lines(), 1):
            if not line.strip():
                continue
            try:
                value = json.loads(line)
            except (ValueError, RecursionError) as error:
                problem = getattr(error, "msg", "it is too large")
                raise source.fault(number, f"this is not JSON ({problem}). Write one object on each line.") from None
            if not isinstance(value, dict):
                raise source.fault(number, 'this is not a JSON object. Write one like {"text": "..."} on each line.')
            if value:
                yield number, value

    names = list(dict.fromkeys(key for _, value in islice(objects(), _SAMPLE_ROWS) for key in value))
    return names, ((number, [value.get(name) for name in names]) for number, value in objects())


def _parquet(source: Source) -> tuple[list[str], Iterator[Record]]:
    import pyarrow
    import pyarrow.parquet

    def damaged(error: Exception) -> RankyardError:
        return RankyardError(f"{source.name} is not a whole Parquet file ({error}). Copy or write it again.")

    def records() -> Iterator[Record]:
        number = 0
        try:
            with table:
                for batch in table.iter_batches(1024, columns=names):
                    for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                        number += 1
                        if any(value not in (None, "") for value in values):
                            yield number, list(values)
        except faults as error:
            raise damaged(error) from None

    faults = (pyarrow.ArrowException, OSError, EOFError, UnicodeError)
    try:
        file = gzip.open(source.path) if source.gzipped else source.path  # noqa: SIM115 - read as the rows are
        table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except faults as error:
        raise damaged(error) from None
    names = [field.name for field in table.schema_arrow if not pyarrow.types.is_nested(field.type)]
    return names, records()
