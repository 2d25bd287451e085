"""What a Dockerfile needs to know about the project's requirements.txt."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..contract.job import requirements
from ..errors import RankyardError

FILE = requirements.USUAL_NAME


@dataclass
class Requirements:
    paths: list[str]  # The file, and the files and folders that it names.
    names_torch: bool
    has_credentials: bool


def read_requirements(folder: Path) -> Requirements:
    found = requirements.read_requirements(folder, FILE)
    named = [each for each in found.included + found.local if not each.has_marker or (folder / each.path).exists()]
    # A package at an absolute path is in the base image.
    named = [each for each in named if each in found.included or not os.path.isabs(each.path)]
    for each in named:
        if os.path.isabs(each.path) or each.path.split("/")[0] == ".." or not (folder / each.path).exists():
            raise RankyardError(
                f"{each.named_by} names {each.path}, but a build can copy only what is in {folder}. "
                "Put it there, or remove that line."
            )
    return Requirements(
        paths=list(dict.fromkeys([*found.texts, *(each.path for each in named)])),
        names_torch=bool(found.torch_lines),
        has_credentials=any(re.search(r"https?://[^/\s]+@", text) for text in found.texts.values()),
    )
