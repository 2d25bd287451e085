"""Reads a job file. Every error gives the file, the line and the key."""

import os
from pathlib import Path

import yaml
from pydantic import ValidationError

from ..base.validation import Location, problems
from ..errors import RankyardError
from .job import Job

_LARGEST_FILE = 1 << 20
_MOST_VALUES = 20_000  # A few lines of aliases can stand for billions.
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
    path = Path(path)
    reader = _Reader(path)
    values = reader.read()
    if command:
        values["command"] = command
    try:
        job = Job.model_validate(values)
    except ValidationError as error:
        found = sorted((reader.line_of(each.location), each.message) for each in problems(error, Job))
        raise RankyardError("\n".join(f"{path}:{line}: {message}" for line, message in found)) from None
    folder = path.absolute().parent
    inputs = {
        name: given if "://" in given or not given else os.path.join(folder, os.path.expanduser(given))
        for name, given in job.inputs.items()
    }
    return job.replace(source=(folder / (job.source or Path()).expanduser()).resolve(), inputs=inputs)


class _Reader:
    """Keeps every scalar as the text that was typed: to YAML, 1.10 is 1.1, 010 is 8 and `no` is false."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[Location, int] = {}
        self._count = 0

    def read(self) -> dict[str, object]:
        if not self._path.is_file():
            raise RankyardError(f"There is no job file {self._path}. Name one with -f, or write one: rankyard init")
        if self._path.stat().st_size > _LARGEST_FILE:
            raise RankyardError(f"{self._path} is over 1 MiB, the most for a job file. Pass large values as inputs.")
        try:
            root = yaml.compose(self._path.read_bytes(), yaml.SafeLoader)
            if not isinstance(root, yaml.MappingNode):
                raise self._error(1, "a job file holds keys and values. The smallest is `command: [python3, p.py]`.")
            return self._mapping(root, ())
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            advice = "Indent with spaces, and quote a value that starts with a symbol or holds a colon."
            raise self._error(line, f"this is not valid YAML ({error.problem}). {advice}") from None
        except yaml.YAMLError:
            raise RankyardError(f"{self._path} is not plain UTF-8 text. Save it as UTF-8.") from None
        except RecursionError:
            raise RankyardError(f"{self._path} is nested without end. Write its values out.") from None

    def line_of(self, location: Location) -> int:
        return self._lines.get(location) or (self.line_of(location[:-1]) if location else 1)

    def _error(self, line: int, message: str) -> RankyardError:
        return RankyardError(f"{self._path}:{line}: {message}")

    def _value(self, node: yaml.Node, location: Location) -> object:
        self._lines.setdefault(location, node.start_mark.line + 1)
        self._count += 1
        if self._count > _MOST_VALUES:
            raise RankyardError(f"{self._path} has over {_MOST_VALUES:,} values. Pass long lists as inputs.")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*location, index)) for index, item in enumerate(node.value)]
        return self._mapping(node, location) if isinstance(node, yaml.MappingNode) else node.value

    def _mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, object]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key.start_mark.line + 1, "a key must be plain text. Quote a value that holds { or [.")
            if key.value in seen and key.tag != _MERGE:
                raise self._error(key.start_mark.line + 1, f"{key.value} is given twice. Keep one.")
            seen.add(key.value)
        yaml.constructor.SafeConstructor().flatten_mapping(node)
        values = {}
        for key, item in node.value:
            self._lines[(*location, key.value)] = key.start_mark.line + 1
            left_empty = item.tag == _NULL and not location and key.value in Job.model_fields
            if not left_empty:
                values[key.value] = self._value(item, (*location, key.value))
        return values
