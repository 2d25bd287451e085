"""Reads just enough of a requirements file to know which other files it needs. pip reads the rest."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import RankyardError
from ..storage.files import read_text

USUAL_NAME = "requirements.txt"

_COMMENT = re.compile(r"(?m)(^|[ \t]+)#.*$")
_OPTION = re.compile(r"(-[rcef]|--(?:requirement|constraint|editable|find-links))[\s=]*(.*)", re.DOTALL)
_ARCHIVE = re.compile(r".*\.(whl|zip|tgz|tar|tar\.\w+)")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_PASSWORD = re.compile(r"https?://(?![^/\s]*\$\{\w+\})[^/\s]+@")


@dataclass(frozen=True)
class NamedPath:
    path: str  # From the folder in which pip runs, unless it is absolute.
    named_by: str
    is_links: bool = False  # A folder of wheels to choose from, and not a package.
    has_marker: bool = False  # pip may pass over it.


@dataclass
class RequirementsFile:
    texts: dict[str, str] = field(default_factory=dict)  # By name: the file, and those that it includes.
    included: list[NamedPath] = field(default_factory=list)
    local: list[NamedPath] = field(default_factory=list)  # Wheels, projects and folders of wheels.
    packages: list[str] = field(default_factory=list)  # Each one's line, without options. Constraints are here too.

    @property
    def torch_lines(self) -> list[str]:
        return [line for line in self.packages if re.match(r"(?i)torch(?![\w.-])|(\S*/)?torch-\d\S*\.whl", line)]

    @property
    def with_credentials(self) -> list[str]:
        return [name for name, text in self.texts.items() if has_credentials(text)]


def has_credentials(text: str) -> bool:
    """Whether an address holds a login that is written out, and not left to a ${VARIABLE}."""
    return bool(_PASSWORD.search(text))


def without_credentials(text: str) -> str:
    return _LOGIN.sub("", text)


def read_requirements(folder: Path, name: str) -> RequirementsFile:
    """A file, as pip would read it in `folder`. One that is missing is left out of `texts`."""
    found, waiting = RequirementsFile(), [posixpath.normpath(name)]
    while waiting:
        name = waiting.pop(0)
        if name in found.texts or not (folder / name).is_file():
            continue
        text = found.texts[name] = read_text(folder / name)
        known = len(found.included)
        for line in _COMMENT.sub("", "\n".join(text.splitlines())).replace("\\\n", "").splitlines():
            _read_line(line.strip(), name, folder, found)
        waiting += [each.path for each in found.included[known:]]
    return found


def _read_line(line: str, name: str, folder: Path, found: RequirementsFile) -> None:
    if line and not line.startswith("-"):
        _add_package(re.split(r"\s+-", line)[0], name, found)
        return
    try:
        words = shlex.split(line)
    except ValueError:
        raise RankyardError(f"{name} has an unclosed quote in: {without_credentials(line)}. Close it.") from None
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if not (option := _OPTION.fullmatch(word)):
            continue
        letter, value = option[1].lstrip("-")[0], option[2] or following
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(name), value))
        if letter == "e":
            _add_package(value if "/" in value or ":" in value else f"./{value}", name, found)
        elif "://" in value or "${" in value:
            continue
        elif letter == "f":
            path = beside if (folder / beside).exists() else posixpath.normpath(value)
            found.local.append(NamedPath(path, name, is_links=True))
        else:
            found.included.append(NamedPath(beside, name))


def _add_package(line: str, name: str, found: RequirementsFile) -> None:
    found.packages.append(line)
    place, has_marker, _ = line.partition(";")
    place = re.sub(r"^([\w.\[\], -]+@\s*)?file:(?!//)", "./", place.strip()).replace(".//", "/", 1)
    path = re.sub(r"(\[[^\]]*\])?(#.*)?$", "", place)
    is_path = path.startswith(".") or "/" in path or _ARCHIVE.fullmatch(path)
    if is_path and "://" not in path and "${" not in path:
        found.local.append(NamedPath(posixpath.normpath(path), name, has_marker=bool(has_marker)))
