"""Opens a file with the reader for its format. For a text file, the task and the first lines decide which that is."""

import re

from ...errors import RankyardError
from .conll import has_sentence_rows, is_conll, read_conll
from .context import ReadContext
from .delimited import read_delimited
from .excel import read_excel
from .json_files import read_json
from .table import Table
from .text import is_fasttext, is_table, read_fasttext, read_lines, warn_of_heading

_JSON_OBJECT = re.compile(r'\{\s*"[^"]+"\s*:')


def check_contents(context: ReadContext) -> None:
    """Refuse a file that is not what its name says, or say so if it can be read all the same."""
    file = context.file
    if file.is_lfs_pointer():
        raise RankyardError(f"{file.name} is only a Git LFS pointer to the data. Fetch that with `git lfs pull`.")
    if file.format == "text" and _JSON_OBJECT.match(next(context.lines(1000), "")):
        if context.settings.task not in ("mlm", "predict"):
            raise RankyardError(f"{file.name} holds JSON. Rename it to end in .jsonl.")
        context.notice("It is read as plain text, but seems to hold JSON. If it does, rename it to end in .jsonl.")


def open_table(context: ReadContext) -> Table:
    settings = context.settings
    match context.file.format:
        case "parquet" | "arrow":
            from .arrow import read_arrow  # pyarrow takes a while to load.

            return read_arrow(context)
        case "xlsx":
            return read_excel(context)
        case "jsonl":
            return read_json(context)
        case "csv":
            return read_delimited(context)
        case "conll":
            if settings.task not in ("tag", "predict", "mlm"):
                raise RankyardError(f"{context.file.name} is a CoNLL file, with a tag for each word. Use --task tag.")
            return read_conll(context, context.sample_lines())

    lines = context.sample_lines()
    if settings.task == "tag":
        return read_delimited(context) if has_sentence_rows(lines) else read_conll(context, lines)
    if settings.task == "predict" and settings.model_task == "tag" and is_conll(lines):
        return read_conll(context, lines)
    if context.file.format == "tsv":
        return read_delimited(context)
    if settings.task == "predict":
        return _open_to_predict(context, lines)
    return read_fasttext(context) if is_fasttext(lines) else read_delimited(context)


def _open_to_predict(context: ReadContext, lines: list[str]) -> Table:
    if is_fasttext(lines):
        return read_fasttext(context)
    if is_table(context, lines):
        return read_delimited(context)
    warn_of_heading(context, lines)
    return read_lines(context)
