"""Reads a folder of text files as one label's rows."""

from collections.abc import Iterator
from dataclasses import replace

from .context import MAX_CHARACTERS, TOO_LONG, ReadContext
from .files import Source
from .table import Record, Table
from .text import PIECE_CHARACTERS, is_fasttext, is_table

_SAMPLE_FILES = 5


def holds_documents(source: Source, context: ReadContext) -> bool:
    """Whether each file is one row. Otherwise each is read as it would be alone."""
    settings = context.settings
    if settings.task == "predict":
        if context.layout.get("format") != "folder":
            context.notice("Its files are read line by line, as the model was not trained on a folder for each label.")
        return context.layout.get("format") == "folder"
    if settings.header is not None or settings.text_column or settings.label_column:
        return False
    return not all(_has_rows(replace(context, file=data_file)) for data_file in source.files[:_SAMPLE_FILES])


def _has_rows(context: ReadContext) -> bool:
    lines = context.sample_lines()
    has_several = sum(not line.isspace() for line in lines) > 1
    return is_fasttext(lines) or (has_several and is_table(context, lines))


def read_folder(source: Source, context: ReadContext) -> Table:
    """As each record is given, the context turns to its file, so that a message names that one."""
    label = source.name.rpartition("/")[2]

    def records() -> Iterator[Record]:
        for data_file in source.files:
            context.file = data_file
            yield 1, [_whole_text(context), label]

    context.reading.format = "folder"
    return Table(["text", "label"], records(), roles={"text": 0, "label": 1})


def _whole_text(context: ReadContext) -> str:
    parts, size = [], 0
    for part in context.lines(PIECE_CHARACTERS):
        parts.append(part)
        size += len(part)
        if size > MAX_CHARACTERS:
            raise context.error_at(1, TOO_LONG)
    return "".join(parts)
