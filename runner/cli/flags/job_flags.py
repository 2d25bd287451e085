"""A flag for each field of `Job` that asks for one. Each overrides the job's setting."""

from functools import partial
from typing import Annotated, Any

from typer import Option

from ...base.units import show_seconds
from ...errors import RankyardError
from .groups import Derived


def _flags(of_program: bool, without: str = "") -> dict[str, Any]:
    """Values stay texts, which `Job` reads as it does a job file's."""
    from ...bert.settings import flag
    from ...jobs.job import FLAGS, Job

    flags = {}
    for name, each in FLAGS.items():
        if name != without and (of_program or not each.of_program):
            text, default = str(Job.model_fields[name].description), Job.model_fields[name].default
            if isinstance(default, int) and default:
                text += f" Default: {show_seconds(default) if each.is_duration else default}."
            option = Option(
                *each.names or [flag(name)],
                help=text + " Repeatable." * each.repeats,
                metavar=each.metavar or None,
                rich_help_panel="What the program is given" if each.of_program or each.repeats else "Nodes and limits",
            )
            kind: Any = list[str] if each.repeats else str if each.metavar else bool
            flags[name] = Annotated[kind | None, option]
    return flags


def _as_changes(values: dict[str, Any]) -> dict[str, Any]:
    """For `Job.changed`."""
    from ...jobs.job import FLAGS

    maps = [name for name, value in values.items() if value and FLAGS[name].is_map]
    return values | {name: _pairs(FLAGS[name].names[0], values[name]) for name in maps}


def _pairs(flag: str, given: list[str]) -> dict[str, str]:
    pairs = {}
    for pair in given:
        name, equals, value = pair.partition("=")
        if not equals:
            raise RankyardError(f"{flag} {pair} has no value. Write it like {flag} {pair}=VALUE.")
        if name in pairs:
            raise RankyardError(f"{flag} gives {name} twice. Keep one.")
        pairs[name] = value
    return pairs


ProgramFlags = Annotated[dict[str, Any], Derived(partial(_flags, True), _as_changes)]
BuiltInFlags = Annotated[dict[str, Any], Derived(partial(_flags, False), _as_changes)]
OneRankFlags = Annotated[dict[str, Any], Derived(partial(_flags, False, "ranks_per_node"), _as_changes)]
