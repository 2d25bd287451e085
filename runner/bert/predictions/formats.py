"""How `predict` writes a row and its answer, as a line of JSON or of CSV, or as a row of Parquet."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any

from ...contract.run.layout import PARQUET_SHARDS
from ..data.facts import InputFacts
from ..reading.report import Row
from ..settings import Settings
from ..tasks.task import Answer, Task

# A spreadsheet runs a cell that starts with one of these, in either width, unless it is just a number.
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NUMBER = re.compile(r"-\d+(\.\d+)?", re.ASCII)


class PredictionFormat:
    def __init__(self, task: Task, settings: Settings, facts: InputFacts) -> None:
        self._task, self._is_csv = task, settings.format == "csv"
        self.is_parquet = settings.format == "parquet"
        self.name = PARQUET_SHARDS if self.is_parquet else f"predictions.{settings.format}"
        self._ranking = task.ranking_column if settings.top_k else None
        answer_keys = [*task.columns, *([self._ranking] if self._ranking else [])]
        if self._is_csv and self._ranking == "labels":  # A column for each is of more use there than a list.
            ranks = range(2, min(settings.top_k or 1, len(task.labels)) + 1)
            answer_keys[-1:] = [f"{name}_{rank}" for rank in ranks for name in ("label", "score")]
        readings = [source.reading for source in facts.sources]
        self._kept: dict[str, str] = {}  # Each kept column's name in the output.
        names = list(dict.fromkeys(name for reading in readings for name in reading.kept_columns))
        taken = {"file", "line", *(() if self.is_parquet else ("text", "pair")), "truncated", *answer_keys}
        for name in names:
            self._kept[name] = name
            while self._kept[name] in taken or self._kept[name] in set(names) - {name}:
                self._kept[name] = f"input_{self._kept[name]}"
            taken.add(self._kept[name])
        has_pairs = task.name != "embed" and any("pair" in reading.columns for reading in readings)
        texts = [] if self.is_parquet else ["text", "pair"] if has_pairs else ["text"]
        self._columns = ["file", "line", *self._kept.values(), *texts, *answer_keys, "truncated"]
        self._kept_types = {
            new: {kind for reading in readings for kind in reading.kept_types.get(name, [])}
            for name, new in self._kept.items()
        }

    @property
    def renamed(self) -> str:
        return ", ".join(f"{name!r} to {new!r}" for name, new in self._kept.items() if new != name)

    def header(self) -> bytes:
        """Without the byte order mark, Excel would not take the file for UTF-8."""
        return codecs.BOM_UTF8 + _csv_line(self._columns) if self._is_csv else b""

    def content(self, answered: Iterable[tuple[Row, Answer | None, bool]]) -> Any:
        """Bytes, or a table for Parquet. Each row comes with its answer, and whether it was cut."""
        if not self.is_parquet:
            return b"".join(self._line(*self._record(row, answer), is_cut) for row, answer, is_cut in answered)
        from .parquet import as_table  # pyarrow takes a while to load.

        parts = ((*self._record(row, answer), is_cut) for row, answer, is_cut in answered)
        records = [record | values | {"truncated": is_cut} for record, values, is_cut in parts]
        return as_table(records, self._columns, self._kept_types, getattr(self._task, "dimensions", 0))

    def _record(self, row: Row, answer: Answer | None) -> tuple[dict[str, Any], dict[str, Any]]:
        """The row's part and the answer's. A row with no answer keeps its place, with nulls."""
        record = row.located() | {self._kept[name]: value for name, value in (row.kept or {}).items()}
        values = self._task.best(answer) if answer else dict.fromkeys(self._task.columns)
        if self._ranking:
            values[self._ranking] = answer and answer[self._ranking]
        return record, _with_short_scores(values)

    def _line(self, record: dict[str, Any], values: dict[str, Any], is_cut: bool) -> bytes:
        if not self._is_csv:
            record |= values | ({"truncated": True} if is_cut else {})
            return _encoded(json.dumps(record, ensure_ascii=False) + "\n")
        for rank, each in enumerate((values.pop("labels", None) or [])[1:], 2):
            values |= {f"label_{rank}": each["label"], f"score_{rank}": each["score"]}
        if values.get("chosen") is not None:
            values["chosen"] = "|".join(values["chosen"])
        record |= values | {"truncated": is_cut}
        return _csv_line([record.get(column) for column in self._columns])


def _with_short_scores(values: dict[str, Any]) -> dict[str, Any]:
    def shortened(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return _with_short_scores(value)
        if isinstance(value, list) and key != "embedding":
            return [shortened(key, item) for item in value]
        # A regression's targets may be tiny, so those keep their digits too.
        return float(f"{value:.7g}") if key == "score" and value is not None else value

    return {key: shortened(key, value) for key, value in values.items()}


def _csv_line(values: list[Any]) -> bytes:
    line = io.StringIO()
    # Every text is quoted, so that a spreadsheet that splits at semicolons finds no formula in the middle of one.
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(map(_cell, values))
    return _encoded(line.getvalue())


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # A file's name need not be text.
