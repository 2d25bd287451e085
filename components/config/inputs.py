"""Settings that hold Pulumi `Output`s, whose values may be known only during the deploy."""

from collections.abc import Callable, Mapping
from ipaddress import IPv4Network
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

import pulumi
from pydantic import BaseModel, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from ...runner.base.validation import problems
from ...runner.outputs import camel_key
from .errors import refuse

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)


def _unless_output(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, pulumi.Output) else check(value)


if TYPE_CHECKING:
    # Any stands for the Output, since the same classes hold the plain values once they are `resolved`.
    OrOutput: TypeAlias = T | Any
else:
    OrOutput = Annotated[T, WrapValidator(_unless_output)]


def is_known(value: Any) -> bool:
    """Whether there is no Output in it, at any depth."""
    if isinstance(value, BaseModel):
        return all(is_known(each) for _, each in value)
    if isinstance(value, Mapping):
        return all(map(is_known, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_known, value))
    return not isinstance(value, pulumi.Output)


def when_known(value: Any, use: Callable[[Any], pulumi.Input[T]]) -> pulumi.Output[T]:
    """Like `apply`, but plain values are used at once, so that a fault in them is found before anything is made."""
    if is_known(value):
        return pulumi.Output.from_input(use(value))
    return pulumi.Output.from_input(value).apply(use)


def resolved(settings: Model) -> pulumi.Output[Model]:
    """The settings with their Outputs' values, which are then checked as plain ones were."""

    def checked(values: dict[str, Any]) -> Model:
        try:
            return type(settings).model_validate(values)
        except ValidationError as error:
            refuse([problem.message for problem in problems(error, type(settings))])
            raise

    if is_known(settings):
        return pulumi.Output.from_input(None).apply(lambda _: settings)
    return pulumi.Output.from_input(_given(settings)).apply(checked)


def _given(value: Any) -> Any:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return {fields[name].alias or name: _given(getattr(value, name)) for name in value.model_fields_set}
    if isinstance(value, Mapping):
        return {key: _given(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_given(each) for each in value]
    return str(value) if isinstance(value, IPv4Network) else value


def as_inputs(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A component's arguments, as Pulumi can store them."""
    return {camel_key(name): _given(value) for name, value in arguments.items() if value is not None}


def not_secret(value: Any, key: str) -> pulumi.Output[Any]:
    """The value, for a place where AWS shows it to all who may describe the resource."""
    output = pulumi.Output.from_input(value)

    async def checked(known: Any) -> Any:
        if await output.is_secret():
            refuse(
                [
                    f"{key} holds a Pulumi secret, but it would stand in plain text on AWS. "
                    "Keep the value in Secrets Manager or SSM, and name it under `secrets`."
                ]
            )
        return known

    return output.apply(checked, run_with_unknowns=True)
