"""Lets a command take a whole group of flags as one parameter, so that each list of flags is written once."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import typer

from .dashes import CommandAfterDashes


@dataclasses.dataclass(frozen=True)
class Derived:
    """Marks a parameter that is a dict of flags. Making them takes imports, so it waits until they are needed."""

    make: Callable[[], dict[str, Any]]  # Each flag's annotation, by name.
    read: Callable[[dict[str, Any]], dict[str, Any]] = dict


def add_command(app: typer.Typer, command: Callable[..., None], name: str | None = None) -> None:
    """Show typer each member of a group as a flag, and hand the command the group filled in.

    A group is a `Derived` dict, or a dataclass, whose docstring's first sentence heads its flags in --help.
    """
    members: dict[str, list[str]] = {}
    makers: dict[str, Callable[[dict[str, Any]], object]] = {}
    sections: dict[str, str] = {}
    parameters: list[inspect.Parameter] = []
    for group, parameter in inspect.signature(command).parameters.items():
        kind = parameter.annotation
        if isinstance(derived := getattr(kind, "__metadata__", [None])[0], Derived):
            own = [parameter.replace(name=key, annotation=each, default=None) for key, each in derived.make().items()]
            makers[group] = derived.read
        elif isinstance(kind, type) and dataclasses.is_dataclass(kind):
            own = list(inspect.signature(kind).parameters.values())
            makers[group] = functools.partial(lambda made, values: made(**values), kind)
            sections |= {each.name: str(kind.__doc__).partition(".")[0] for each in own}
        else:
            own = [parameter]
        members[group] = [each.name for each in own]
        parameters += own

    @functools.wraps(command)
    def expanded(**flags: Any) -> None:
        filled = {group: make({key: flags.pop(key) for key in members[group]}) for group, make in makers.items()}
        command(**flags, **filled)

    # By keyword only, as a required flag may then follow one with a default.
    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters])
    vars(expanded).update(__signature__=signature, sections=sections)
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, cls=CommandAfterDashes)(expanded)


def command_group(name: str, text: str, *commands: Callable[..., None]) -> typer.Typer:
    group = typer.Typer(name=name, help=text, rich_markup_mode=None, no_args_is_help=True, add_completion=False)
    for command in commands:
        add_command(group, command, command.__name__.rstrip("_"))
    return group
