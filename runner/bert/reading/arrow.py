"""Reads Parquet and Arrow files, with the names that Hugging Face's metadata gives to numbered labels."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow
import pyarrow.ipc
import pyarrow.parquet

from ...errors import RankyardError
from .context import MAX_CHARACTERS, TOO_LONG, ReadContext
from .files import READ_ERRORS
from .table import Record, Table

_BATCH_ROWS = 1024
_BATCH_BYTES = 8 * 2**20


def read_arrow(context: ReadContext) -> Table:
    with _opened(context) as (schema, _):
        table = Table(list(schema.names), iter(()))
    table.records = _records(context, table)
    table.nested = {n for n, field in enumerate(schema) if pyarrow.types.is_nested(field.type)}
    features = _features(schema)
    for n, name in enumerate(table.names):
        if names := _class_names(features.get(name)):
            table.class_names[n] = names
    return table


@contextmanager
def _opened(context: ReadContext) -> Iterator[tuple[Any, Iterator[Any]]]:
    """The schema, and the batches."""
    file = context.file
    try:
        with ExitStack() as stack:
            if file.compression:
                stream = stack.enter_context(file.open_bytes())
            else:
                opener = pyarrow.OSFile if file.format == "parquet" else pyarrow.memory_map
                stream = stack.enter_context(opener(str(file.path)))
            if file.format == "parquet":
                parquet = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
                yield parquet.schema_arrow, _parquet_batches(context, parquet)
            elif _is_feather(context):
                reader = pyarrow.ipc.open_file(stream)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            else:
                reader = pyarrow.ipc.open_stream(stream)
                yield reader.schema, iter(reader)
    except (*READ_ERRORS, pyarrow.ArrowException, UnicodeError) as error:
        advice = "Unpack it, or write it again." if file.compression else "Copy or write it again."
        raise RankyardError(f"{file.name} is not a whole {file.format.title()} file ({error}). {advice}") from None


def _is_feather(context: ReadContext) -> bool:
    with context.file.open_bytes() as stream:
        return bool(stream.read(6) == b"ARROW1")


def _parquet_batches(context: ReadContext, parquet: Any) -> Iterator[Any]:
    first_row = 1
    for n in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(n)
        if not group.num_rows:
            continue
        if group.total_byte_size / group.num_rows > MAX_CHARACTERS:
            raise context.error_at(first_row, f"here or soon after is a huge row: {TOO_LONG}")
        yield from parquet.iter_batches(_batch_rows(group.num_rows, group.total_byte_size), row_groups=[n])
        first_row += group.num_rows


def _batch_rows(rows: int, size: int) -> int:
    return max(1, min(_BATCH_ROWS, _BATCH_BYTES * rows // max(size, 1)))


def _records(context: ReadContext, table: Table) -> Iterator[Record]:
    number = 0
    with _opened(context) as (schema, batches):
        flat = [n for n in range(len(schema)) if n not in table.nested]
        for whole in batches:
            step = _batch_rows(whole.num_rows, whole.nbytes)
            for start in range(0, whole.num_rows, step):
                batch = whole.slice(start, step)
                if batch.nbytes > MAX_CHARACTERS:
                    _check_lengths(context, batch, number)
                columns = [
                    [None] * batch.num_rows if n in table.unread else _values(column)
                    for n, column in enumerate(batch.columns)
                ]
                for values in zip(*columns, strict=True):
                    number += 1
                    is_filled = any(values[n] not in (None, "") for n in flat)
                    if is_filled or any(values[n] for n in table.nested) or context.keeps_empty_rows:
                        yield number, list(values)


def _check_lengths(context: ReadContext, batch: Any, rows_before: int) -> None:
    import pyarrow.compute

    for column in batch.columns:
        if pyarrow.types.is_string(column.type) or pyarrow.types.is_large_string(column.type):
            for number, length in enumerate(pyarrow.compute.utf8_length(column).to_pylist(), rows_before + 1):
                if length and length > MAX_CHARACTERS:
                    raise context.error_at(number, TOO_LONG)


def _values(column: Any) -> Any:
    if pyarrow.types.is_timestamp(column.type):  # Python's times have no nanoseconds.
        column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    try:
        return column.to_pylist()
    except (ValueError, OverflowError):  # Such as a date after the year 9999.
        return column.cast(pyarrow.string()).to_pylist()


def _features(schema: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (TypeError, KeyError, ValueError):
        return {}


def _class_names(feature: Any) -> list[str]:
    """Those of a ClassLabel, or of a list of them in any of the ways that `datasets` has written one."""
    match feature:
        case {"_type": "ClassLabel", "names": list(names)}:
            return [str(name) for name in names]
        case {"feature": item} | [item]:
            return _class_names(item)
    return []
