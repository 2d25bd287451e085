"""Reads local files as a job would, so that a bad row is found before any machine is paid for.

Standard input is JSON: {settings: [...], labels: [...], trains: bool, inputs: {name: [[path, name], ...]}}.
"""

import json
import sys
from pathlib import Path
from typing import Any

from ...errors import RankyardError
from ..settings import Settings
from .files import Source
from .labels import label_numbers, training_labels
from .rows import read_rows


def check(request: dict[str, Any]) -> None:
    settings = Settings.parse(request["settings"])
    found: dict[str, dict[str, tuple[str, int]]] = {}
    for role, files in request["inputs"].items():
        found[role] = {}
        for path, name in files:
            for row in read_rows(Source(Path(path), name), settings):
                if row.label is not None:
                    found[role].setdefault(row.label, (name, row.line))
    if settings.task != "classify":
        return
    known = request["labels"]
    if request["trains"]:
        known = training_labels(found["data"], known) if "data" in found else []
    if known:
        for sightings in found.values():
            label_numbers(sightings, known)


if __name__ == "__main__":
    try:
        check(json.load(sys.stdin))
    except RankyardError as error:
        sys.exit(str(error))
