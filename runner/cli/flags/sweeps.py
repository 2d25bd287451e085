"""From --sweep to the values that a sweep tries."""

from collections.abc import Callable, Collection
from typing import Any

from ...bert.settings import OPTIONS, flag
from ...errors import RankyardError, did_you_mean
from ...experiments.search import Space, parse_values
from .options import SweepFlags
from .setting_flags import value_type


def space_of(sweeping: SweepFlags, options: dict[str, Any] | None, fixed: Collection[str] = ()) -> Space:
    """`options` are a built-in command's flags and values. With None, the names are variables, as are `fixed`."""
    space: dict[str, Any] = {}
    for given in sweeping.sweep or []:
        typed, equals, text = given.partition("=")
        if not equals:
            raise RankyardError(f"--sweep {given} has no values. Write it like --sweep {given}=A,B,C.")
        name = typed if options is None else typed.lstrip("-").replace("-", "_")
        if options is not None and name not in (choices := list(filter(_is_sweepable, options))):
            raise RankyardError(f"{typed} cannot be swept here. {did_you_mean(typed, [flag(n)[2:] for n in choices])}")
        if name in space:
            raise RankyardError(f"--sweep has {typed} twice. Give all its values at once, with commas between them.")
        if name in fixed or (options and options[name] is not None):
            raise RankyardError(f"{typed} is swept, but also has one value for all trials. Leave one of them out.")
        space[name] = parse_values(typed, text, None if options is None else _converter(name))
    for name in ("trials", "sweep_seed", "rank_by", "trials_at_once"):
        if not space and getattr(sweeping, name) is not None:
            raise RankyardError(f"{flag(name)} is for a sweep. Add --sweep NAME=VALUES, or leave it out.")
    if sweeping.sweep_seed is not None and sweeping.trials is None:
        raise RankyardError("--sweep-seed is for a random search. Add --trials N, or leave it out.")
    return space


def _is_sweepable(name: str) -> bool:
    return OPTIONS[name].sweepable if name in OPTIONS else name in ("data", "eval_data", "model")


def _converter(name: str) -> Callable[[str], Any]:
    kind = value_type(name)
    return (lambda text: bool(["false", "true"].index(text.lower()))) if kind is bool else kind
