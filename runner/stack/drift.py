"""What a refresh found to differ on AWS from what was deployed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pulumi.automation import StepEventMetadata

from .changes import Change

_SET_BY_AWS = ("desiredCount", "desiredCapacity", "minCapacity", "maxCapacity")  # Scaling moves these.


def drift(steps: Sequence[StepEventMetadata]) -> list[Change]:
    found = []
    for step in steps:
        if not (step.old and step.old.custom) or step.type.startswith(("pulumi:", "docker:")):
            continue
        if step.new is None or step.op.value == "delete":
            found.append(Change("delete", step.urn))
        elif paths := list(_changed(step.old.inputs, step.old.outputs, step.new.outputs)):
            found.append(Change("update", step.urn, tuple(paths)))
    return sorted(found, key=lambda change: change.urn)


def _changed(inputs: Any, before: Any, after: Any, prefix: str = "") -> Iterator[str]:
    """Only what the program sets counts, as the rest is AWS's own to change."""
    for key, given in (inputs or {}).items():
        old, new = (before or {}).get(key), (after or {}).get(key)
        if key in _SET_BY_AWS or _plain(old) == _plain(new):
            continue
        if all(isinstance(each, Mapping) for each in (given, old, new)) and not key.startswith("tags"):
            yield from _changed(given, old, new, f"{prefix}{key}.")
        else:
            yield prefix + key


def _plain(value: Any) -> Any:
    """Providers give an absent value as null, as empty or not at all, and a set in any order."""
    if isinstance(value, Mapping):
        return {key: plain for key, each in value.items() if (plain := _plain(each))} or None
    if isinstance(value, list):
        return sorted(map(_plain, value), key=repr) or None
    return value or None
