"""Reads any source as a stream of rows, and writes down how it did."""

import re
import zlib
from collections.abc import Iterator
from itertools import chain

from ...errors import RankyardError
from ..settings import Settings, flag
from .beir import read_beir
from .builder import SHEET_FORMATS, RowBuilder
from .cells import cell_text
from .columns import Column, ColumnPicker, describe_columns, takes_pairs
from .context import BadRow, ReadContext, shown, take_sample
from .files import Source
from .folders import holds_documents, read_folder
from .formats import check_contents, open_table
from .names import asked_names
from .report import Reading, Row
from .roles import choose_texts_and_label, choose_words_and_tags
from .search_roles import choose_for_search, choose_text_to_embed
from .table import Record, Table, record_size
from .text import PIECE_CHARACTERS, corpus_rows, pieces

_SAMPLE_ROWS = 200
_ROWS_TO_REPEAT = 10  # Among so many, some usually share their class.
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|average|mean|count):?", re.IGNORECASE)
_ROLES = ("text", "pair", "negative", "label", "score")


def read_rows(source: Source, settings: Settings, reading: Reading) -> Iterator[Row]:
    """Every row of a source, in flat memory.

    Args:
        source: A file, or one label's folder.
        settings: Only the task, those in `READING`, and the model's task and layout matter.
        reading: Filled in with what was read, guessed and skipped. It is complete after the last row.

    Raises:
        RankyardError: The source has no rows, its columns are not plain, or a row is bad and not to be skipped.
    """
    for row in _source_rows(source, settings, reading):
        reading.checksum += zlib.crc32(f"{row.text}\0{row.pair}\0{row.labels}".encode(errors="replace"))
        yield row


def _source_rows(source: Source, settings: Settings, reading: Reading) -> Iterator[Row]:
    context = ReadContext(source.files[0], settings, reading)
    if not source.is_folder:
        yield from _file_rows(context)
    elif source.is_beir:
        yield from read_beir(source, context)
        _require_rows(source.name, reading, 0)
    elif holds_documents(source, context):
        for row in _table_rows(context, read_folder(source, context), sample_rows=1):
            yield row._replace(file=context.file.name)
        _require_rows(source.name, reading, 0)
    else:
        for data_file in source.files:
            for row in _file_rows(ReadContext(data_file, settings, reading)):
                yield row._replace(file=data_file.name)


def _file_rows(context: ReadContext) -> Iterator[Row]:
    reading, rows_before = context.reading, context.reading.rows
    reading.format, reading.unit = context.file.format, context.file.line_unit
    check_contents(context)
    if context.settings.task == "mlm" and reading.format == "text":
        reading.layout = {"task": "mlm", "format": "text", "columns": {}}
        rows = corpus_rows(context)
    else:
        rows = _table_rows(context, open_table(context))
    if first := next(rows, None):
        reading.first_line = first.line
        yield first
        yield from rows
    elif reading.skipped.keys() <= {"the header again"}:
        raise context.error_at(1, "the file is empty: it has no rows of data. Fill it, or leave it out.")
    else:
        _require_rows(context.file.name, reading, rows_before)


def _require_rows(name: str, reading: Reading, rows_before: int) -> None:
    if reading.rows == rows_before:
        if not reading.skipped:
            raise RankyardError(f"{name} has no rows of data. Fill it, or leave it out.")
        reasons = ", ".join(f"{count:,} with {reason}" for reason, (count, _) in reading.skipped.items())
        raise RankyardError(f"{name} has no rows left, as all were skipped: {reasons}. Mend it, or leave it out.")


def _table_rows(context: ReadContext, table: Table, sample_rows: int = _SAMPLE_ROWS) -> Iterator[Row]:
    table.add_nested(asked_names(context.settings))
    sample = take_sample(table.records, sample_rows, record_size)
    if not sample:
        return
    try:
        picker = _pick_columns(context, table, sample)
    except RankyardError as error:  # The cause may be an earlier guess, such as the sheet or the header.
        raise RankyardError(" ".join([str(error), *context.reading.notices])) from None
    kept = _kept_columns(picker)
    _report_columns(picker, kept)
    builder = RowBuilder(picker, kept, sample)
    if context.reading.label_names and not picker.indicators:
        context.reading.layout["label_names"] = context.reading.label_names
    build, reading, width = builder.build, context.reading, len(table.names)
    is_corpus = context.settings.task == "mlm"
    row = None
    for line, values in chain(sample, table.records):
        try:
            values = values if len(values) == width else builder.join_spill(values)
            row = build(line, values) if builder.is_accepted(values) else None
        except BadRow as fault:
            context.reject(line, fault)
            if reading.format == "folder" and reading.skipped[fault.reason][0] == 1:
                context.notice(f"The first file skipped with {fault.reason} is {shown(context.file.name)}.")
            continue
        if row is None:
            context.count_skipped(line, "no text" if builder.is_accepted(values) else "it was not accepted")
            continue
        reading.rows += len(row) if isinstance(row, list) else 1
        if isinstance(row, list):
            yield from row
        elif is_corpus and len(row.text) + len(row.pair or "") > PIECE_CHARACTERS:
            yield from (Row(line, piece) for piece in chain(pieces(row.text), pieces(row.pair or "")))
        else:
            yield row
    if isinstance(row, Row) and reading.format in SHEET_FORMATS and _TOTAL.fullmatch(row.text):
        context.notice(f"The last row ({shown(row.text)}) is taken for data. If it sums up the others, remove it.")


def _pick_columns(context: ReadContext, table: Table, sample: list[Record]) -> ColumnPicker:
    settings = context.settings
    picker = ColumnPicker(context, table, describe_columns(table, sample))
    if table.roles is None:
        if settings.task == "tag":
            choose_words_and_tags(picker)
            _refuse_single_words(context, [values[picker.roles["label"]] for _, values in sample])
        elif settings.task in ("embed", "rerank"):
            choose_for_search(picker)
        elif settings.rows_task == "embed":
            choose_text_to_embed(picker)
        else:
            choose_texts_and_label(picker)
        return picker
    if settings.task == "rerank":
        raise RankyardError(f"{context.file.name} holds single texts, but --task rerank needs pairs. Give a table.")
    picker.roles.update(table.roles)
    if settings.task in ("predict", "mlm"):
        picker.roles.pop("label", None)
    elif settings.task == "regress":
        picker.roles["score"] = picker.roles.pop("label")
    for name in ("text_column", "pair_column"):
        if getattr(settings, name) and context.reading.format != "conll":
            context.notice(f"{flag(name)} has no effect, as this is not a table.")
    return picker


def _refuse_single_words(context: ReadContext, cells: list[object]) -> None:
    texts = [cell_text(cell) for cell in cells]
    if len(texts) > 1 and all(text and " " not in text and not text.startswith("[") for text in texts):
        raise RankyardError(
            f"{context.file.name} has one word in each row, and does not show where sentences end. Save it as "
            "a .conll file, with a tab between the columns and a blank line after each sentence."
        )


def _kept_columns(picker: ColumnPicker) -> dict[str, int]:
    settings, table = picker.context.settings, picker.table
    if settings.task != "predict":
        return {}
    if not settings.keep_columns:  # A corpus's vectors are of no use without their ids.
        return {"_id": table.names.index("_id")} if settings.model_task == "embed" and "_id" in table.names else {}
    if settings.keep_columns == ["all"]:
        margin = next((n for n, column in picker.columns.items() if column.name or column.values), 0)
        positions = [n for n in range(margin, len(table.names)) if n not in picker.roles.values()]
    else:
        finder = ColumnPicker(picker.context, table, describe_columns(table, []))
        positions = [finder.find(name, "--keep-columns") for name in settings.keep_columns]
    return {table.title(n): n for n in positions}


def _report_columns(picker: ColumnPicker, kept: dict[str, int]) -> None:
    context, table, roles = picker.context, picker.table, picker.roles
    reading = context.reading
    used = {*roles.values(), *picker.indicators, *kept.values()}
    unused = [n for n in range(len(table.names)) if n not in used]
    table.unread.update(table.nested.intersection(unused))
    reading.columns = {role: table.title(roles[role]) for role in (*_ROLES, *roles) if role in roles}
    reading.unused_columns = [table.title(n) for n in unused]
    reading.kept_columns = list(kept)
    reading.layout = {
        "task": context.settings.task,
        "format": reading.format,
        "columns": dict(reading.columns),
        "unused_columns": reading.unused_columns,
        "header": reading.header,
        "separator": reading.separator,
        "width": len(table.names),
    }
    if picker.indicators:
        reading.layout["label_columns"] = [table.title(n) for n in picker.indicators]
        reading.columns["label"] = ",".join(reading.layout["label_columns"])
    _warn_of_unused_text(picker, [column for column in picker.free if column.position not in used])
    if "pair" not in roles and takes_pairs(context):
        _warn_of_missing_pair(context)
    if "label" in roles and context.settings.task in ("classify", "embed") and table.roles is None:
        _warn_of_unique_labels(context, picker.columns[roles["label"]])


def _warn_of_unused_text(picker: ColumnPicker, unused: list[Column]) -> None:
    context, roles = picker.context, picker.roles
    prose = picker.titles(column for column in unused if column.is_prose and not column.is_list)
    if prose and "pair" not in roles and takes_pairs(context):
        context.notice(f"The text in column {prose} is not used. If each row is a pair, give --pair-column.")
    elif prose and context.settings.task == "embed" and roles.keys() == {"text", "pair"}:
        context.notice(f"The text in column {prose} is not used. If each row is a triplet, give --negative-column.")


def _warn_of_unique_labels(context: ReadContext, column: Column) -> None:
    if len(column.values) >= _ROWS_TO_REPEAT and not column.repeats:
        context.notice(
            f"No two of the first {len(column.values)} rows have the same label. "
            f"If column {shown(column.name)} holds no classes, choose another with --label-column."
        )


def _warn_of_missing_pair(context: ReadContext) -> None:
    model_task = context.layout.get("task")
    needs_pairs = "pair" in context.layout.get("columns", {}) and model_task not in ("embed", "mlm")
    if needs_pairs and context.settings.task in ("predict", model_task):
        context.notice("The model was trained on pairs, but these rows have one text each. See --pair-column.")
