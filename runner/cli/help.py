"""--help in sections, so that a newcomer sees the main path first."""

from collections import defaultdict
from typing import Any

from typer.core import TyperGroup

from .repeats import EachFlagOnce

_SECTIONS = {
    "Start here": ("train", "run", "init", "stack", "check"),
    "Follow a run": ("jobs", "status", "logs", "wait", "report", "download", "cancel"),
    "Use a model": ("evaluate", "predict", "serve", "service"),
    "Do more with a run": ("rerun", "resize", "shell", "delete"),
    "Get data, images and GPUs ready": ("prepare", "build", "push", "kernels"),
}


class CommandsInSections(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:<8}", self.commands[name].get_short_help_str(120)) for name in names])
        _write_flags(self, {}, ctx, formatter)


class FlagsInSections(EachFlagOnce):
    """The command's own flags come first, and then each group of them: see `groups.py`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_flags(self, getattr(self.callback, "sections"), ctx, formatter)  # noqa: B009 - mypy does not know it


def _write_flags(command: Any, section_of: dict[str, str], ctx: Any, formatter: Any) -> None:
    sections = defaultdict[str, list[tuple[str, str]]](list, Arguments=[], Options=[])
    for parameter in command.get_params(ctx):
        usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
        if row := parameter.get_help_record(ctx):
            sections[section_of.get(parameter.name, usual)].append(row)
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)
