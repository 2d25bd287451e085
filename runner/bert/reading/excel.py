"""Reads one sheet of an Excel workbook: that of --sheet, or else the first with anything on it."""

import datetime
import re
import warnings
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ...errors import RankyardError
from .cells import SheetCell, UnsavedFormula, cell_text
from .context import ReadContext, listed, shown, take_sample
from .header import read_grid
from .table import Record, Table, record_size

_SAMPLE_ROWS = 500
_PADDED = re.compile("00+")  # The format that shows an id or a postcode with its leading zeros.


def read_excel(context: ReadContext) -> Table:
    records = _records(context)
    sample = take_sample(records, _SAMPLE_ROWS, record_size)
    width = max((len(cells) for _, cells in sample), default=0)
    for _, cells in sample:
        cells.extend([""] * (width - len(cells)))  # A sheet stores no empty cells at the end of a row.
    return read_grid(context, sample, chain(sample, records))


def _records(context: ReadContext) -> Iterator[Record]:
    name = context.file.name
    try:
        import openpyxl
    except ImportError:
        raise RankyardError(
            f"Reading {name} needs openpyxl, which is not installed here. "
            "Save the sheet as CSV, install openpyxl, or on a stack run `rankyard stack up` for a newer image."
        ) from None
    try:
        with context.file.open_bytes() as stream, context.file.open_bytes() as again:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # They are about styles and the like.
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
                formulas = openpyxl.load_workbook(again, read_only=True)  # openpyxl gives results or formulas.
            wanted, titles = context.settings.sheet, book.sheetnames
            by_number = {str(n): title for n, title in enumerate(titles, 1)}
            if wanted and (wanted := wanted if wanted in titles else by_number.get(wanted, wanted)) not in titles:
                raise RankyardError(f"--sheet is {shown(wanted)}, but {name} has only {listed(titles)}.")
            for sheet in [book[wanted]] if wanted else book.worksheets:
                records = _sheet_records(sheet, formulas[sheet.title])
                if (wanted or sheet.sheet_state == "visible") and (first := next(records, None)):
                    if not wanted and (others := listed(title for title in titles if title != sheet.title)):
                        context.notice(f"Only the sheet {shown(sheet.title)} is read, and not {others}. See --sheet.")
                    yield first
                    yield from records
                    return
    except RankyardError:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile, the XML parser or its own code raises.
        raise RankyardError(
            f"{name} is not a whole Excel workbook ({error!s:.80}). Save it again as .xlsx, with no password."
        ) from None


def _sheet_records(sheet: Any, formulas: Any) -> Iterator[Record]:
    sheet.reset_dimensions()  # Some programs write wrong ones, which would cut the table short.
    formulas.reset_dimensions()
    for number, rows in enumerate(zip(sheet.iter_rows(), formulas.iter_rows(), strict=True), 1):
        cells = list(map(_cell, *rows))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _cell(result: Any, source: Any) -> str:
    value = result.value
    if value is None and source.data_type == "f" and result.data_type != "str":  # With "str", the result is "".
        return UnsavedFormula(source.value if isinstance(source.value, str) else "=")
    if type(value) is int and value >= 0 and _PADDED.fullmatch(result.number_format):
        return str(value).zfill(len(result.number_format))
    if isinstance(value, int | float):
        cell = SheetCell(cell_text(value))
        cell.value = value
        return cell
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().removesuffix("T00:00:00")
    text = "" if value is None else str(value)
    return text.replace("_x000D_", "").strip()  # That is how a workbook stores the \r of a line break.
