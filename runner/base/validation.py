"""Turns pydantic's findings into sentences, for job files and stack configuration alike."""

import reprlib
import typing
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ..errors import RankyardError, did_you_mean
from .terminal import shortened

Location = tuple[str | int, ...]
_MOST_PROBLEMS = 50
Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Problem:
    location: Location
    message: str


def checked(model: type[Model], values: dict[str, Any]) -> Model:
    """The values as a model, or else an error that gives every problem."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise RankyardError("\n".join(found.message for found in problems(error, model))) from None


def problems(error: ValidationError, model: type[BaseModel]) -> list[Problem]:
    """Every problem at once. A validator's own ValueError should state the rule and the way out."""
    errors = error.errors()
    listed = [Problem(found["loc"], _sentence(found, model)) for found in errors[:_MOST_PROBLEMS]]
    if rest := errors[_MOST_PROBLEMS:]:
        listed.append(Problem(rest[-1]["loc"], f"There are {len(rest):,} more problems. Mend the others first."))
    return listed


def _sentence(found: ErrorDetails, model: type[BaseModel]) -> str:
    steps = [shortened(str(step)) for step in found["loc"] if step != "[key]"]
    key = ".".join(steps)
    if found["type"] == "extra_forbidden":
        return f"{key} is not a known key. {did_you_mean(steps[-1], _keys_at(model, found['loc'][:-1]))}"
    if found["type"] == "missing":
        return f"{key} is missing. Add it."
    if found["type"] == "string_unicode":
        return f"{key or 'A key'} is {reprlib.repr(found['input'])}, but that is not valid Unicode. Write it in UTF-8."
    rule = found["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    ending = "" if rule.endswith("?") else "."
    if found["type"] == "value_error" and isinstance(found["input"], dict | BaseModel):
        return f"{key}: {rule}{ending}" if key else f"{rule}{ending}"
    return f"{key} is {reprlib.repr(found['input'])}, but {rule[0].lower()}{rule[1:]}{ending}"


def _keys_at(annotation: Any, location: Location) -> list[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
        return _keys_at(fields.get(str(location[0])), location[1:]) if location else list(fields)
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) in (dict, list):
        return _keys_at(arguments[-1], location[1:])
    return [key for member in arguments for key in _keys_at(member, location)]
