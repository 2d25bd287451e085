"""What a run read, from `data` and `eval_data` in its summary."""

from typing import Any

from ..contract.run.layout import SUMMARY
from .forms import Count, Form, in_form


class FileRead(Form):
    name: str
    format: str
    header: bool | None
    first_line: Count
    columns: dict[str, str]  # By role.
    unused_columns: list[str]
    rows: Count


class InputRead(Form):
    file_count: Count
    files: list[FileRead]  # The first of them.
    passed_over_count: Count
    passed_over: dict[str, str]  # The first of them, each with the reason.
    rows: Count
    held_out: Count
    labels: dict[str, Count]
    skipped: dict[str, Count]  # By reason.
    cut: Count
    notices: list[str]


def read_inputs(summary: dict[str, Any], notes: list[str]) -> dict[str, InputRead]:
    found = {key: in_form(InputRead, summary.get(key), f"{key} in {SUMMARY}", notes) for key in ("data", "eval_data")}
    return {key: each for key, each in found.items() if each}
