"""Reads one cell as text, as a list, or as a value for JSON."""

import ast
import base64
import contextlib
import datetime
import json
import math
import re
from decimal import Decimal
from typing import Any

from .context import is_text

# A quoted string or a bare word, each perhaps wrapped as in np.int64(3). NumPy puts no commas between them.
_ITEM = re.compile(
    r"""\s*+(?:np\.\w+\()?('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,'"()\[\]{}]++)\)?(?:\s*+,|\s++|$)""", re.DOTALL
)
# What a spreadsheet shows, and saves, in place of a result that it could not work out.
SHEET_ERRORS = {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"}


class SheetCell(str):
    """A spreadsheet's number or truth value, spelled as a CSV would hold it."""

    value: Any


class UnsavedFormula(str):
    """A formula whose result the workbook does not hold, as when a program wrote it."""


def cell_text(value: Any) -> str | None:
    """A cell as a CSV would hold it, so that every format gives the same rows. None if it cannot be."""
    if isinstance(value, str):
        return value.strip() if value.isascii() or is_text(value) else None
    if value is None:
        return ""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, int | Decimal):
        return str(value)
    return None


def cell_list(value: Any) -> list[Any] | None:
    """The items of a list, also of one that JSON, Python or NumPy wrote into a cell. None if it is no list."""
    if isinstance(value, list):
        return value
    if not isinstance(value, str) or value[:1] + value[-1:] not in ("[]", "()", "{}"):
        return None
    inside = value[1:-1].strip()
    is_quoted = "'" in inside or '"' in inside
    if value[0] != "[" and inside and not is_quoted and "," not in inside:
        return None  # A remark in brackets.
    if not is_quoted and "," in inside and "np." not in inside:
        return [item.strip() for item in inside.split(",") if item.strip()]
    items, position = [], 0
    while position < len(inside):
        match = _ITEM.match(inside, position)
        if not match or match[1] == "...":  # NumPy leaves out the middle of a long array.
            return None
        try:
            items.append(_unquoted(match[1]))
        except (ValueError, SyntaxError):
            return None
        position = match.end()
    return items


def cell_spans(value: Any) -> list[Any] | None:
    """The items of a list of lists or of objects, also of one that a CSV holds as JSON. None for anything else."""
    if isinstance(value, str) and value.startswith(("[[", "[{")):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, list) and all(isinstance(item, list | dict) for item in value) else None


def _unquoted(item: str) -> Any:
    if item[0] not in "'\"":
        return item
    if "\\" not in item:
        return item[1:-1]
    try:
        return json.loads(item)
    except ValueError:
        return ast.literal_eval(item)


def json_value(value: Any) -> Any:
    """The value with its type kept, as far as JSON has one for it."""
    match value:
        case SheetCell():
            return value.value
        case str():
            return value if is_text(value) else value.encode(errors="replace").decode()
        case None | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case list() | tuple():
            return [json_value(item) for item in value]
        case dict():
            return {json_value(str(key)): json_value(item) for key, item in value.items()}
        case datetime.date() | datetime.time():
            return value.isoformat()
        case bytes():
            return base64.b64encode(value).decode()
    return str(value)
