"""Reads a job file. Every error gives the file, the line and the key."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ..base.folders import real_path
from ..base.terminal import shortened
from ..base.validation import Location, checked, problems
from ..contract.text import some_of
from ..errors import RankyardError
from .inputs import absolute_input
from .job import Job

_LARGEST_FILE = 1 << 20
_MOST_VALUES = 20_000
_MOST_CHARACTERS = 4 << 20
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


def load_job(path: Path | str, *, command: list[str] | None = None) -> Job:
    """Read a job file.

    Args:
        path: The YAML file. Paths in it are relative to its folder, which is also the default source.
        command: Takes the place of the file's command, which may then be left out.

    Returns:
        The job, with its paths made absolute.

    Raises:
        RankyardError: The file is missing or has faults. The message gives the line and key of each.
    """
    return checked(Job, read_settings(path, command=command))


def read_settings(path: Path | str, *, command: list[str] | None = None, whole: bool = True) -> dict[str, Any]:
    """The keys that a job file sets. Unless it is to be a `whole` job, it needs no command and implies no source."""
    try:
        return _read(Path(path), command, whole)
    except RankyardError as error:
        raise _with_unseen_cause(error, Path(path)) from None


def _read(path: Path, command: list[str] | None, whole: bool) -> dict[str, Any]:
    reader = _Reader(path)
    values: dict[str, Any] = reader.read() | ({"command": command} if command else {})
    try:
        job = Job.model_validate(values if whole else {"command": ["?"]} | values)
    except ValidationError as error:
        # A check of the whole job has no location, but its message starts with the key that it is about.
        places = [(each.location or (each.message.split()[0],), each.message) for each in problems(error, Job)]
        found = sorted((reader.line_of(place), message) for place, message in places)
        raise RankyardError("\n".join(f"{path}:{line}: {message}" for line, message in found)) from None
    folder = path.absolute().parent
    for key in values.keys() & {"inputs", "mounts"}:
        values[key] = {name: absolute_input(given, folder) for name, given in getattr(job, key).items()}
    if whole or job.source:
        values["source"] = real_path(f"{path}:{reader.line_of(('source',))}: source", job.source or Path(), folder)
    return values


def _advice(error: yaml.MarkedYAMLError) -> str:
    near = "".join(mark.get_snippet() or "" for mark in (error.context_mark, error.problem_mark) if mark)
    if "```" in near:
        return "Remove Markdown's ``` lines."
    return "Indent with spaces, and quote a value that starts with a symbol or holds a colon."


def _with_unseen_cause(error: RankyardError, path: Path) -> RankyardError:
    """Text from a web page may have no-break spaces. They look like spaces, and YAML may stumble many lines later."""
    lines = path.read_bytes().split(b"\n") if path.is_file() and path.stat().st_size <= _LARGEST_FILE else []
    if not (found := [str(n) for n, line in enumerate(lines, 1) if "\N{NO-BREAK SPACE}".encode() in line]):
        return error
    return RankyardError(f"{path} has a no-break space on line {some_of(found)}. Type plain spaces there.\n{error}")


class _Reader:
    """Keeps every scalar as the text that was typed: to YAML, 1.10 is 1.1, 010 is 8 and `no` is false."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[Location, int] = {}
        self._values = self._characters = 0

    def read(self) -> dict[str, object]:
        if not self._path.is_file():
            raise RankyardError(f"There is no job file {self._path}. Name one with -f, or write one: rankyard init")
        if self._path.stat().st_size > _LARGEST_FILE:
            raise RankyardError(f"{self._path} is over 1 MiB, the most for a job file. Pass large values as inputs.")
        try:
            root = self._compose(self._path.read_bytes())
            if not isinstance(root, yaml.MappingNode):
                raise self._error(1, "a job file holds keys and values. The smallest is `command: [python3, p.py]`.")
            return self._mapping(root, ())
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            advice = _advice(error)
            raise self._error(line, f"this is not valid YAML ({shortened(str(error.problem))}). {advice}") from None
        except yaml.YAMLError:
            raise RankyardError(f"{self._path} is not plain UTF-8 text. Save it as UTF-8.") from None
        except RecursionError:
            raise RankyardError(f"{self._path} is nested without end. Write its values out.") from None

    def line_of(self, location: Location) -> int:
        return self._lines.get(location) or (self.line_of(location[:-1]) if location else 1)

    def _error(self, line: int, message: str) -> RankyardError:
        return RankyardError(f"{self._path}:{line}: {message}")

    def _compose(self, content: bytes) -> yaml.Node | None:
        loader = yaml.SafeLoader(content)
        try:
            return loader.get_single_node()
        except (ValueError, OverflowError):  # PyYAML lets these out, as for "\UFFFFFFFF".
            raise self._error(loader.line + 1, "an escape is out of range. Put the value in single quotes.") from None

    def _count(self, node: yaml.Node) -> None:
        """Called each time that a node is used, since a few lines of aliases can stand for gigabytes."""
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self._values > _MOST_VALUES:
            raise RankyardError(f"{self._path} has over {_MOST_VALUES:,} values. Pass long lists as inputs.")
        if self._characters > _MOST_CHARACTERS:
            raise RankyardError(
                f"{self._path} is over 4 MiB with its aliases written out. Pass large values as inputs."
            )

    def _value(self, node: yaml.Node, location: Location) -> object:
        self._lines.setdefault(location, node.start_mark.line + 1)
        self._count(node)
        if node.tag.startswith("!"):
            problem = f"YAML would drop {shortened(node.tag)} as a tag. Quote a value that starts with !."
            raise self._error(node.start_mark.line + 1, problem)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*location, index)) for index, item in enumerate(node.value)]
        return self._mapping(node, location) if isinstance(node, yaml.MappingNode) else node.value

    def _mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, object]:
        merged: dict[str, object] = {}
        own: dict[str, object] = {}
        for key, item in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(line, "a key must be plain text. Quote a value that holds { or [.")
            self._count(key)
            if key.tag == _MERGE:
                merged |= self._merged(item, location)
            elif key.value in own:
                raise self._error(line, f"{shortened(key.value)} is given twice. Keep one.")
            else:
                self._lines[(*location, key.value)] = line
                left_empty = item.tag == _NULL and not location and key.value in Job.model_fields
                own[key.value] = None if left_empty else self._value(item, (*location, key.value))
        return {key: value for key, value in (merged | own).items() if value is not None}

    def _merged(self, node: yaml.Node, location: Location) -> dict[str, object]:
        """What `<<` brings in. PyYAML's own merging has no limit, and spoils a mapping that is used again."""
        values: dict[str, object] = {}
        for part in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if not isinstance(part, yaml.MappingNode):
                raise self._error(node.start_mark.line + 1, "<< takes keys and values. Write it like <<: *defaults.")
            self._count(part)
            values = self._mapping(part, location) | values
        return values
