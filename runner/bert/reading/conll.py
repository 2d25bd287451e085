"""Reads CoNLL columns: a word on each line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from .columns import Column, ColumnPicker, describe_columns
from .context import BadRow, ReadContext, shown
from .names import TAGS, WORDS, normalise_name
from .table import Record, Table

MAX_WORDS = 100_000  # In a sentence.
_TAG = re.compile(r"O|[BIESLUM]([-_.:/|+].+)?|.+[-_.:/|+][BIESLUM]")
_ANY_TAG = re.compile(rf"{_TAG.pattern}|[^a-z]+")  # Parts of speech and numbers too.
_LIST_START = re.compile(r"""\[\s*['"]+[^\s'"]""")
_SPACES = re.compile(r"[ \t]+")
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's contractions and empty nodes.
_CONLLU_WIDTH = 10
_CONLLU_PART_OF_SPEECH = 3


def has_sentence_rows(lines: list[str]) -> bool:
    """Whether a file of tagged text is a table with a whole sentence in each row."""
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    if any(_LIST_START.search(line) for line in filled[:2]):  # NumPy spreads a long list over many more lines.
        return True
    return sum(_count_spaced_cells(line) > 1 for line in filled) >= len(filled) / 2


def _count_spaced_cells(line: str) -> int:
    return sum(" " in cell.strip() for cell in line.split("\t"))


def is_conll(lines: list[str]) -> bool:
    """Whether a file that could be prose has a word on each line."""
    rows = [line.split() for line in lines if line.strip() and not line.startswith(("#", "-DOCSTART-"))]
    if not rows:
        return False
    width = Counter(map(len, rows)).most_common(1)[0][0]
    usual = [cells for cells in rows if len(cells) == width]
    if len(usual) < 0.9 * len(rows):
        return False
    if width == 1:
        return 0 < "".join(line.strip()[:1] or "\n" for line in lines).strip().count("\n") < len(rows) / 2
    has_tabs = any("\t" in line for line in lines)
    tag = _ANY_TAG if has_tabs or any(not line.strip() for line in lines) else _TAG
    return any(sum(bool(tag.fullmatch(cells[n])) for cells in usual) >= 0.75 * len(usual) for n in range(1, width))


def read_conll(context: ReadContext, lines: list[str]) -> Table:
    context.reading.format = "conll"
    plain = [line for line in lines if line.strip() and not line.startswith(("#", "-DOCSTART-"))]
    plain = plain or [line for line in lines if line.strip()]
    if not plain:
        return Table([], iter(()))
    has_tabs = sum("\t" in line.strip() for line in plain) > len(plain) / 2
    rows = [_cells(line, has_tabs) for line in plain]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    keys = {normalise_name(cell) for cell in rows[0]}
    has_header = context.settings.header
    if has_header is None:
        has_header = bool(keys & {*WORDS, "text"}) and bool(keys & {*TAGS, "pos"})
    context.reading.header = has_header
    names = rows[0] if has_header else [str(n + 1) for n in range(width)]
    header_line = lines.index(plain[0]) + 1 if has_header else 0
    last_cells = {cells[-1] for cells in rows}
    records = _sentences(context, has_tabs, len(names), header_line, last_cells)
    table = Table(names, records)
    table.roles = _roles(context, table, [cells for cells in rows[int(has_header) :] if len(cells) == len(names)])
    return table


def _cells(line: str, has_tabs: bool) -> list[str]:
    line = line.rstrip(" \t\n")
    if has_tabs and "\t" in line:
        return [cell.strip(" ") or cell for cell in line.split("\t")]
    return _SPACES.split(line.lstrip(" \t"))


def _roles(context: ReadContext, table: Table, rows: list[list[str]]) -> dict[str, int]:
    settings, width = context.settings, len(table.names)
    picker = ColumnPicker(context, table, describe_columns(table, [(0, cells) for cells in rows]))
    picker.take_named("text", settings.text_column, "--text-column")
    if settings.task == "tag":
        picker.take_named("label", settings.label_column, "--label-column")
    picker.take_remembered(["text", "label"] if settings.task == "tag" else ["text"])
    picker.take_known("text", WORDS)
    is_numbered = width > 2 and all(cells[0][:1].isdecimal() for cells in rows)
    tagged = [column for column in picker.free if _holds_tags(column)]
    others = [column for column in picker.free if column not in tagged and not (is_numbered and column.position == 0)]
    picker.take_only("text", (others or picker.free)[:1])
    if settings.task != "tag":
        return picker.roles
    picker.take_known("label", TAGS)
    if "label" in picker.roles:
        return picker.roles
    tagged = [column for column in tagged if column in picker.free]
    if not picker.free:
        raise context.error_at(1, "there is no column for the tags. Write a word, a tab and its tag on each line.")
    if tagged:
        # CoNLL-2003 has chunks before its entities. Files with numbered words have nested entities after theirs.
        picker.roles["label"] = tagged[0 if is_numbered else -1].position
    elif is_numbered and width == _CONLLU_WIDTH:
        picker.roles["label"] = _CONLLU_PART_OF_SPEECH
    else:
        picker.roles["label"] = picker.free[-1].position
    if len(tagged) > 1:
        chosen = shown(table.title(picker.roles["label"]))
        context.notice(f"Columns {picker.titles(tagged)} all hold tags, and {chosen} is used. See --label-column.")
    return picker.roles


def _holds_tags(column: Column) -> bool:
    return sum(bool(_TAG.fullmatch(value)) for value in column.values) > len(column.values) / 2


def _sentences(
    context: ReadContext, has_tabs: bool, width: int, header_line: int, last_cells: set[str]
) -> Iterator[Record]:
    """For each sentence, a list for each column."""
    rows: list[list[str]] = []
    start = comments = 0
    is_bad = False
    for number, line in enumerate(chain(context.lines(), [""]), 1):
        if number == header_line:
            continue
        if not line.strip() or line.startswith("-DOCSTART-"):
            if rows and not is_bad:
                yield start, [list(column) for column in zip(*rows, strict=True)]
            rows, is_bad = [], False
            continue
        cells = _cells(line, has_tabs)
        if line[0] == "#" and not rows and not is_bad and _is_comment(cells, width, last_cells):
            comments += 1
        elif len(cells) != width and not is_bad:
            is_bad = True
            problem = (
                f"the other lines have {width} column(s), but {shown(line.strip())} has {len(cells)}. "
                "Write a word and its tag on each line, and a blank line after each sentence."
            )
            context.reject(number, BadRow("too many or too few fields", problem))
        elif not is_bad and not (width == _CONLLU_WIDTH and _NOT_A_WORD.fullmatch(cells[0])):
            start = start if rows else number
            rows.append(cells)
            if len(rows) > MAX_WORDS:
                raise context.error_at(
                    start, f"this sentence has over {MAX_WORDS:,} words. Put a blank line after each sentence."
                )
    if comments:
        context.notice(f"{comments:,} line(s) that start with # are passed over as comments.")


def _is_comment(cells: list[str], width: int, last_cells: set[str]) -> bool:
    """A line that starts with # holds a word if it has the columns, and the ending, of one."""
    if len(cells) != width or cells[0].startswith("# "):
        return True
    if cells[0] != "#" or width == 1:
        return False
    return "=" in cells[1:-1] or not (cells[-1] in last_cells or _ANY_TAG.fullmatch(cells[-1]))
