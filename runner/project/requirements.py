"""What a Dockerfile needs to know about the project's requirements.txt."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import RankyardError

FILE = "requirements.txt"
_INCLUDE = re.compile(r"(?m)^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(?!\w+://)([^\s=]\S*)")
_LOCAL = re.compile(r"(?m)^\s*(?:(?:-[ef]|--editable|--find-links)[\s=]*(?!\S+://)([^\s=\[][^\s\[]*)|(\.[^\s\[]*))")


@dataclass
class Requirements:
    paths: list[str] = field(default_factory=list)  # The file, and the files and folders that it names.
    names_torch: bool = False
    has_credentials: bool = False


def read_requirements(folder: Path) -> Requirements:
    found = Requirements()
    waiting = [FILE] if (folder / FILE).is_file() else []
    while waiting:
        name = waiting.pop(0)
        if name in found.paths:
            continue
        found.paths.append(name)
        text = (folder / name).read_text(encoding="utf-8-sig", errors="replace")
        found.names_torch |= bool(re.search(r"(?mi)^\s*torch(?![\w.-])", text))
        found.has_credentials |= bool(re.search(r"https?://[^/\s]+@", text))
        for included in _INCLUDE.findall(text):
            waiting.append(_path_in_project(folder, name, os.path.join(os.path.dirname(name), included)))
        for after_option, bare in _LOCAL.findall(text):
            found.paths.append(_path_in_project(folder, name, after_option or bare))
    return found


def _path_in_project(folder: Path, named_by: str, path: str) -> str:
    """Normalise a path that the file `named_by` gives. Raises unless it exists within `folder`."""
    name = os.path.normpath(path)
    if os.path.isabs(name) or name.split(os.sep)[0] == ".." or not (folder / name).exists():
        raise RankyardError(
            f"{named_by} names {path}, but a build can copy only what is in {folder}. "
            "Put it there, or remove that line."
        )
    return name
