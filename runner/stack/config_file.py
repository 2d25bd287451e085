"""Edits a stack's file, and keeps its comments and its layout."""

import contextlib
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ..contract.storage.files import replacing
from ..errors import RankyardError

Steps = list[str | int]
_STEP = r'\.([^.\[\]]+)|\[(\d+)\]|\["([^"]+)"\]'


def steps_of(path: str) -> Steps:
    """A path as `pulumi config set --path` takes it: pools.gpu.maxNodes, access.read[0] or tags["a.b"]."""
    if not re.fullmatch(f"(?:{_STEP})+", f".{path}"):
        raise RankyardError(f"{path!r} is not a setting's path. Write it like pools.gpu.maxNodes.")
    return [int(index) if index else key or quoted for key, index, quoted in re.findall(_STEP, f".{path}")]


def typed(text: str) -> Any:
    """A value from the command line. A number stays text unless it reads back the same, so 3.10 is not 3.1."""
    try:
        value = json.loads(text)
    except ValueError as error:
        if text.startswith(("{", "[")):
            raise RankyardError(f"{text} is not valid JSON ({error}). Put its keys and texts in quotes.") from None
        return text
    return text if isinstance(value, int | float) and json.dumps(value) != text else value


def value_at(values: Any, steps: Steps) -> Any:
    """None if there is none."""
    for step in steps:
        if isinstance(values, list) and isinstance(step, int) and step < len(values):
            values = values[step]
        else:
            values = values.get(step) if isinstance(values, Mapping) else None
    return values


class ConfigFile:
    """The `config` of a stack's file. A path's first step is the project's key, unless it names a provider."""

    def __init__(self, config: dict[Any, Any], project: str) -> None:
        self._config, self._project = config, project

    def _whole(self, steps: Steps) -> Steps:
        is_whole = ":" in str(steps[0]) or steps[0] in self._config
        return steps if is_whole else [f"{self._project}:{steps[0]}", *steps[1:]]

    def set(self, steps: Steps, value: Any) -> None:
        whole = self._whole(steps)
        holder: Any = self._config
        for step, following in zip(whole, [*whole[1:], None], strict=True):
            is_in_list = isinstance(holder, list) and isinstance(step, int) and step <= len(holder)
            if not (is_in_list or (isinstance(holder, dict) and isinstance(step, str))):
                raise RankyardError(
                    f"{'.'.join(map(str, steps))} cannot be set, as {step} has no place in {_plain(holder)!r}. "
                    "Set the whole of that value."
                )
            if is_in_list and step == len(holder):
                holder.append(None)
            if following is None:
                holder[step] = _plain(value)
            elif value_at(holder, [step]) is None:
                holder[step] = [] if isinstance(following, int) else {}
            holder = holder[step]

    def remove(self, steps: Steps) -> None:
        *above, last = self._whole(steps)
        with contextlib.suppress(LookupError, TypeError):
            del value_at(self._config, above)[last]


def _plain(value: Any) -> Any:
    """As JSON has it, so that an address or a path is text, and a model such as `outputs.network` is a map."""

    def other(each: Any) -> Any:
        return (
            each.model_dump(mode="json", by_alias=True, exclude_unset=True)
            if hasattr(each, "model_dump")
            else str(each)
        )

    return json.loads(json.dumps(value, default=other))


@contextlib.contextmanager
def editing(path: Path, project: str) -> Iterator[ConfigFile]:
    """The file is written once, at the end, and not at all after an error."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    document = (yaml.load(path.read_bytes()) if path.exists() else None) or {}
    if document.get("config") is None:
        document["config"] = {}
    yield ConfigFile(document["config"], project)
    yaml.dump(document, text := io.BytesIO())
    with replacing(path.resolve()) as draft:
        draft.write_bytes(text.getvalue())
