"""The docs' reference tables, from the models and the commands. `make docs` rewrites them."""

import inspect
import json
import re
import typing

import pulumi
import typer.main
from pydantic import BaseModel

from rankyard import components
from rankyard.components import StackSettings
from rankyard.runner import api, stack
from rankyard.runner.api import Job
from rankyard.runner.cli.main import app
from tests.support.rig import ROOT

# Shared within the package, and in no page of the manual.
INTERNAL = (
    "save",
    "still_on",
    "aws_for",
    "end",
    "owner_or_forced",
    "runs",
    "warnings_at_end",
    "prepares",
    "aws_at",
    "batch_stack",
)
_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _nested(annotation):
    """The model inside a field, and what stands between their keys."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, ""
    step = {dict: ".NAME", list: "[]"}.get(typing.get_origin(annotation), "")
    found = next(filter(None, map(_nested, typing.get_args(annotation))), None)
    return found and (found[0], step + found[1])


def keys(model, prefix="", seen=None):
    """(key, field) for each key. With `seen`, a model that stands in several places is spelled out once."""
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        yield key, field
        if (nested := _nested(field.annotation)) and (seen is None or seen.setdefault(nested[0], key) == key):
            yield from keys(nested[0], f"{key}{nested[1]}.", seen)


def _key_table(model):
    rows, seen = ["| Key | Default | Meaning |", "|---|---|---|"], {}
    for key, field in keys(model, seen=seen):
        plain = isinstance(field.default, str | int | float) and field.default != ""
        default = (
            "required" if field.is_required() else f"`{json.dumps(field.default).strip(chr(34))}`" if plain else ""
        )
        first = seen.get((_nested(field.annotation) or [None])[0], key)
        meaning = field.description + (f" Its keys are those of `{first}`." if first != key else "")
        rows.append(f"| `{key}` | {default} | {_cell(meaning)} |")
    return "\n".join(rows) + "\n"


def _cell(text):
    return " ".join(text.split()).replace("|", r"\|").replace("<", "&lt;")


def commands(group=None, prefix=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _command_tables():
    rows, flags = ["| Command | Does |", "|---|---|"], {}
    for name, command in commands():
        arguments = [each.metavar or each.name.upper() for each in command.params if each.param_type_name == "argument"]
        rows.append(f"| `{' '.join([name, *arguments])}` | {_cell(command.help.split(chr(10) * 2)[0])} |")
        for option in (each for each in command.params if each.param_type_name == "option"):
            flags.setdefault((", ".join(option.opts + option.secondary_opts), option.help), []).append(name)
    rows += ["", "| Flag | Commands | Meaning |", "|---|---|---|"]
    rows += [f"| `{flag}` | {', '.join(names)} | {_cell(text)} |" for (flag, text), names in sorted(flags.items())]
    return "\n".join(rows) + "\n"


def _component_sections():
    """Each component's docstring, with its lists of names as tables."""
    sections = []
    for name in components.__all__:
        kind = getattr(components, name)
        if not (
            name in ("Environment", "Images") or (inspect.isclass(kind) and issubclass(kind, pulumi.ComponentResource))
        ):
            continue
        sections.append(f"## {name}")
        for part in inspect.getdoc(kind).split("\n\n"):
            title, _, body = part.partition(":\n")
            if title not in _HEADINGS:
                sections.append(part)
                continue
            entries = (entry.split(": ", 1) for entry in re.split(r"\n(?=    \w)", body))
            rows = [f"| `{key.strip()}` | {_cell(text)} |" for key, text in entries]
            sections.append("\n".join([f"| {_HEADINGS[title]} | Meaning |", "|---|---|", *rows]))
    return "\n" + "\n\n".join(sections) + "\n\n"


def _python_tables():
    def row(name, value):
        if inspect.isfunction(value):
            name += f"({', '.join(each for each in inspect.signature(value).parameters if each != 'self')})"
        return f"| `{name}` | {_cell((inspect.getdoc(value) or '').partition(chr(10) * 2)[0])} |"

    rows = []
    for module in (api, stack):
        rows += ["", f"## {module.__name__}", "", "| Name | Is, or does |", "|---|---|"]
        for name in sorted(module.__all__, key=str.lower):
            rows.append(row(name, value := getattr(module, name)))
            if name in ("Job", "Run", "Sweep", "Stack"):
                methods = inspect.getmembers(value, lambda each: inspect.isfunction(each) or inspect.ismethod(each))
                own = ((key, inspect.unwrap(getattr(each, "__func__", each))) for key, each in methods)
                public = [(key, each) for key, each in own if key[0] != "_" and key not in INTERNAL]
                rows += [row(f"{name}.{key}", each) for key, each in public if each.__module__.startswith("rankyard")]
    return "\n".join(rows) + "\n\n"


_HEADINGS = {"Args": "Argument", "Attributes": "Attribute", "Raises": "Error"}
_TABLES = {
    "components": _component_sections,
    "python": _python_tables,
    "job": lambda: _key_table(Job),
    "configuration": lambda: _key_table(StackSettings),
    "commands": _command_tables,
}


def regenerated(page):
    return _BLOCK.sub(lambda block: block[1] + _TABLES[block[2]]() + block[3], page.read_text())


if __name__ == "__main__":
    for page in ROOT.glob("docs/reference/*.md"):
        page.write_text(regenerated(page))
