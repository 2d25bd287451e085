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
        if (name := waiting.pop(0)) in found.paths:
            continue
        found.paths.append(name)
        text = (folder / name).read_text(encoding="utf-8-sig", errors="replace")
        found.names_torch |= bool(re.search(r"(?mi)^\s*torch(?![\w.-])", text))
        found.has_credentials |= bool(re.search(r"https?://[^/\s]+@", text))
        waiting += [_inside(folder, name, os.path.join(os.path.dirname(name), path)) for path in _INCLUDE.findall(text)]
        found.paths += [_inside(folder, name, option or plain) for option, plain in _LOCAL.findall(text)]
    return found


def _inside(folder: Path, naming: str, path: str) -> str:
    name = os.path.normpath(path)
    if os.path.isabs(name) or name.split(os.sep)[0] == ".." or not (folder / name).exists():
        raise RankyardError(
            f"{naming} names {path}, but a build can copy only what is in {folder}. Put it there, or remove that line."
        )
    return name
