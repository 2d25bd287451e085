"""Reads a Pulumi project's files. The program and the client lay a stack's settings over those that it inherits."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.error import YAMLError

from ..errors import RankyardError, did_you_mean, refuse

PROJECT_FILE = "Pulumi.yaml"
STACK_NAME = r"\w[\w.-]*"
_PULUMIS_KEYS = ("config", "environment", "secretsprovider", "encryptedkey", "encryptionsalt")
_NOT_INHERITED = ("extends", "renamedFrom", "leaveBehind")
_HOLDERS_OF_TEXT = ("tags", "environment", "buildArgs", "command")
_CHANGED_AS_A_NUMBER = r"[-+]?(0\d+|\d*\.\d*0|[\d.]+[eE][-+]?\d+|0[xo][\da-fA-F]+|\d+(_\d+)+)"


def merged(base: Any, over: Any) -> Any:
    """Maps merge key by key, and null removes a key. Any other value takes the place of the one beneath it."""
    if not (isinstance(base, Mapping) and isinstance(over, Mapping)):
        return over
    both = {**base, **{key: merged(base.get(key), value) for key, value in over.items()}}
    return {key: value for key, value in both.items() if not (base and key in over and value is None)}


def decoded(text: str) -> Any:
    """Pulumi hands over a map or a list as JSON, null as nothing, and anything else as bare text."""
    with contextlib.suppress(ValueError):
        return json.loads(text) if text.startswith(("{", "[")) else text or None
    return text


def _read(path: Path) -> dict[str, Any]:
    try:
        values = YAML(typ="safe", pure=True).load(path.read_bytes()) or {}
    except YAMLError as error:
        raise RankyardError(f"{path} is not valid YAML. Mend it: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict) or not isinstance(values.get("config") or {}, dict):
        raise RankyardError(f"{path} must hold keys with values, as `rankyard stack init` writes them. Mend it.")
    return dict(json.loads(json.dumps(values, default=str)))  # To Pulumi a date is text, and so is any key.


@dataclass(frozen=True)
class ProjectFiles:
    folder: Path

    @classmethod
    def nearest(cls) -> "ProjectFiles | None":
        return next((cls(each) for each in (Path.cwd(), *Path.cwd().parents) if (each / PROJECT_FILE).is_file()), None)

    @cached_property
    def _project(self) -> dict[str, Any]:
        return _read(path) if (path := self.folder / PROJECT_FILE).is_file() else {}

    @property
    def name(self) -> str:
        if "name" not in self._project:
            raise RankyardError(f"{self.folder / PROJECT_FILE} has no name. Mend it, or see `rankyard stack init`.")
        return str(self._project["name"])

    def file(self, stack: str) -> Path:
        return self.folder / str(self._project.get("stackConfigDir", "")) / f"Pulumi.{stack}.yaml"

    def stacks(self) -> list[str]:
        files = self.file("*").parent.glob("Pulumi.*.yaml")
        return sorted(path.name.removeprefix("Pulumi.").removesuffix(".yaml") for path in files)

    def config(self, stack: str) -> dict[str, Any]:
        """What the stack's file holds, by whole keys such as aws:region. It is empty if there is no file."""
        values = _read(path).get("config") if (path := self.file(stack)).is_file() else None
        return {key if ":" in key else f"{self.name}:{key}": value for key, value in (values or {}).items()}

    def provider_setting(self, stack: str, key: str) -> str | None:
        """A key such as aws:region for a stack that is named as --stack takes it, if it is this project's."""
        project, _, name = stack.rpartition("/")
        if project not in ("", self.name) or name not in self.stacks():
            return None
        value = (self._shared() | self.config(name)).get(key)
        return value if isinstance(value, str) else None

    def settings(self, stack: str, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The stack's settings over those of the stack that it extends, and of the project.

        `given` is what Pulumi hands over. That has the project's value for a key that the stack's file lacks.
        """
        shared, written = self._ours(self._shared()), self._ours(self.config(stack))
        given = written if given is None else given
        own = {key: value for key, value in given.items() if key in written or not _is_same(shared.get(key), value)}
        return dict(self._layered([stack], own))

    def heirs(self, stack: str) -> list[str]:
        return [each for each in self.stacks() if self._ours(self.config(each)).get("extends") == stack]

    def _layered(self, chain: list[str], own: dict[str, Any]) -> Any:
        """`chain` leads from the stack that was asked for to the one whose settings are `own`."""
        refuse(list(self.problems(chain[-1])))
        parent = own.get("extends")
        if parent is None:
            return merged(self._ours(self._shared()), own)
        said = f"{self.file(chain[-1]).name} extends {parent}"
        if parent in chain:
            raise RankyardError(f"{said}, so these go round in a circle: {', '.join(chain)}. Remove one extends.")
        if parent not in self.stacks():
            raise RankyardError(
                f"{said}, but there is no such stack's file. {did_you_mean(str(parent), self.stacks())}"
            )
        inherited = self._layered([*chain, parent], self._ours(self.config(parent)))
        return merged(_inheritable(inherited, own), own)

    def _shared(self) -> dict[str, Any]:
        """The project's own `config`, where a map stands under `value` or `default`."""
        return {
            key if ":" in key else f"{self.name}:{key}": (
                entry.get("value", entry.get("default")) if isinstance(entry, dict) else entry
            )
            for key, entry in (self._project.get("config") or {}).items()
        }

    def _ours(self, config: Mapping[str, Any]) -> dict[str, Any]:
        prefix = f"{self.name}:"
        return {key.removeprefix(prefix): value for key, value in config.items() if key.startswith(prefix)}

    def problems(self, stack: str) -> Iterator[str]:
        """What Pulumi would drop, or change by reading it as a number: 3.10 becomes 3.1, and 0042 becomes 34."""
        for key in _read(self.file(stack)) if self.file(stack).is_file() else ():
            if key not in _PULUMIS_KEYS:
                yield f"{self.file(stack).name} has {key} outside `config:`, where it is ignored. Indent it under that."
        for path in (self.folder / PROJECT_FILE, self.file(stack)):
            if path.is_file() and _read(path):
                for name, text in _unquoted_texts(YAML(typ="safe", pure=True).compose(path.read_bytes()), ""):
                    if re.fullmatch(_CHANGED_AS_A_NUMBER, text):
                        yield (
                            f"{path.name} has {text} for {name}, which Pulumi reads as a number, and so changes. "
                            f'Put it in quotes: "{text}".'
                        )


def _is_same(in_file: Any, handed_over: Any) -> bool:
    return in_file is not None and handed_over in (in_file, json.dumps(in_file))


def _inheritable(settings: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Without what only one stack can have, such as the name of a bucket that it makes."""
    values = {key: value for key, value in settings.items() if key not in _NOT_INHERITED}
    services = [values.get("service"), *_as_map(values.get("services")).values()]
    for store in (values.get("storage"), values.get("registry"), *(_as_map(each).get("queue") for each in services)):
        if str(_as_map(store).get("existing")).lower() != "true":
            _as_map(store).pop("name", None)
    if _as_map(own.get("network")).get("vpcId"):  # A network is one whole.
        values.pop("network", None)
    return values


def _as_map(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _unquoted_texts(node: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, MappingNode):
        for key, value in node.value:
            name = str(key.value).rpartition(":")[2]
            is_wrapper = name in ("value", "default") and not isinstance(value, ScalarNode)
            yield from _unquoted_texts(value, path if is_wrapper else f"{path}.{name}")
    elif isinstance(node, SequenceNode):
        for index, value in enumerate(node.value):
            yield from _unquoted_texts(value, f"{path}.{index}")
    elif not node.style:
        *_, holder, key = f".{path}".split(".")
        if holder in _HOLDERS_OF_TEXT or (holder, key) == ("image", "tag"):
            yield f"{holder}.{key}", node.value
