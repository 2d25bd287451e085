"""--help in sections, so that a newcomer sees the main path first."""

from collections import defaultdict
from typing import Any

from .repeats import EachFlagOnce

# typer shows a flag's value by its type in Python.
_VALUES = {"<str>": "TEXT", "<list[str]>": "TEXT", "<int>": "N", "<float>": "NUMBER", "<path>": "PATH"}


class FlagsInSections(EachFlagOnce):
    """The command's own flags come first, and then each group of them: see `groups.py`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        write_flags(self, getattr(self.callback, "sections"), ctx, formatter)  # noqa: B009 - mypy does not know it


def write_flags(command: Any, section_of: dict[str, str], ctx: Any, formatter: Any) -> None:
    sections = defaultdict[str, list[tuple[str, str]]](list, Arguments=[], Options=[])
    for parameter in command.get_params(ctx):
        usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
        if row := parameter.get_help_record(ctx):
            flag, _, value = row[0].rpartition(" ")
            row = f"{flag} {_VALUES.get(value, value)}".strip(), row[1]
            sections[section_of.get(parameter.name) or parameter.rich_help_panel or usual].append(row)
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)
