"""--data and --eval-data may be given several times. Each is then an input of the job: data, data_2 and so on."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

Places = str | Path | Sequence[str | Path]
MODELS = ("model", "retriever", "teacher")  # The inputs that are models.
_Value = TypeVar("_Value")
_NUMBERED = re.compile(r"(data|eval_data)_(\d+)")


def role_of(name: str) -> str:
    """`data` for `data_2`. Any other name stays as it is."""
    return found[1] if (found := _NUMBERED.fullmatch(name)) else name


def as_inputs(given: Mapping[str, Places | None]) -> dict[str, str]:
    """One input for each place. A place that is named twice for one role is read once."""
    inputs = {}
    for role, places in given.items():
        listed = [places] if isinstance(places, str | Path) else places or []
        for number, place in enumerate(dict.fromkeys(map(str, listed)), 1):
            inputs[role if number == 1 else f"{role}_{number}"] = place
    return inputs


def names_of(role: str, names: Iterable[str]) -> list[str]:
    """The inputs of a role, in the order in which they were given."""
    return sorted((name for name in names if role_of(name) == role), key=lambda name: (len(name), name))


def by_role(values: Mapping[str, _Value]) -> dict[str, list[_Value]]:
    return {role: [values[name] for name in names_of(role, values)] for role in dict.fromkeys(map(role_of, values))}
