"""Commands, flags, keys and Python names that were released. A line leaves surface.txt only with an upgrade step."""

import importlib
import inspect
from pathlib import Path

from pydantic import BaseModel

from rankyard.components import StackSettings
from rankyard.runner.api import Job, StackOutputs
from tests.support.reference import INTERNAL, commands, keys

RELEASED = Path(__file__).with_name("surface.txt")
PUBLIC_MODULES = ("rankyard.runner.api", "rankyard.runner.stack", "rankyard.components")


def parameters(name, function):
    yield name
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name != "self" and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
            yield f"{name}({parameter.name}) {place}{' required' * (parameter.default is parameter.empty)}"


def members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("rankyard")]
    yield from parameters(name, kind) if not issubclass(kind, BaseModel | Exception) else [name]
    yield from (f"{name}.{field}" for field in getattr(kind, "model_fields", ()))
    for member, value in (item for base in ours for item in vars(base).items() if item[0][0] != "_"):
        if member in INTERNAL:
            continue
        if inspect.isfunction(value):
            yield from parameters(f"{name}.{member}", value)
        elif isinstance(value, property):
            yield f"{name}.{member}"


def surface():
    for name, command in commands():
        yield f"command {name}"
        for each in command.params:
            words = each.opts + each.secondary_opts if each.param_type_name == "option" else ["ARGUMENT"]
            yield from (f"command {name} {word}{' required' * each.required}" for word in words)
    for what, model in (("job", Job), ("configuration", StackSettings), ("output", StackOutputs)):
        yield from (f"{what} {key}{' required' * field.is_required()}" for key, field in keys(model))
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            yield from (members if inspect.isclass(value) else parameters)(f"python {module.__name__}.{name}", value)


def test_nothing_that_was_released_has_gone_moved_or_become_required():
    today = set(surface())
    kept = today | {f"{line} required" for line in today}
    assert sorted(set(RELEASED.read_text().splitlines()) - kept) == []


def test_every_new_name_is_added_to_the_list():
    assert sorted(set(surface()) - set(RELEASED.read_text().splitlines())) == []
