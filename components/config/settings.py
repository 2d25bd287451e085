"""The base of every component's settings, and the kinds of value that several have."""

import re
from typing import Annotated, Any

import pulumi
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    field_validator,
)

from ...runner.base.units import parse_seconds
from ...runner.outputs import camel_key
from .inputs import OrOutput


class ComponentSettings(BaseModel):
    """Frozen, validated settings. A field is root_volume_gib in Python, and rootVolumeGiB in a stack's file."""

    model_config = ConfigDict(
        alias_generator=camel_key,
        populate_by_name=True,
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _explain_outputs(cls, value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(value)
        except ValidationError:
            if isinstance(value, pulumi.Output):
                raise ValueError("it decides which resources are made, so it cannot be an Output") from None
            raise


def matching(pattern: str, rule: str, flags: re.RegexFlag = re.ASCII) -> AfterValidator:
    """A validator that demands a whole match. `rule` ends the sentence "KEY is VALUE, but" and gives the way out."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, flags):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


def _seconds(value: object) -> object:
    return parse_seconds(value) if isinstance(value, str) else value


def _yaml_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


Seconds = Annotated[int, BeforeValidator(_seconds), WithJsonSchema({"type": ["integer", "string"]})]
# YAML reads an unquoted true as a boolean, where a variable or a tag needs the word.
YamlText = Annotated[str, BeforeValidator(_yaml_text), WithJsonSchema({"type": ["string", "number", "boolean"]})]
VariableName = Annotated[str, matching(r"[A-Za-z_]\w*", "a variable's name is letters, digits and _, like MY_SETTING")]
FileSystemId = Annotated[str, matching(r"fs-[0-9a-f]+", "an EFS file system's id looks like fs-0abc123")]
KmsKeyArn = Annotated[
    str,
    matching(
        r"arn:[\w-]+:kms:[\w-]+:\d{12}:key/[\w-]+",
        "policies know a key only by its ARN. Write it like arn:aws:kms:REGION:ACCOUNT:key/ID",
    ),
]
PolicyArn = Annotated[
    str,
    matching(r"arn:[\w-]+:iam::(aws|\d{12}):policy/\S+", "a policy is named by ARN, like arn:aws:iam::ID:policy/NAME"),
]
SecretReference = Annotated[
    str,
    matching(
        r"(secretsmanager|ssm):[\w/+=.@!-]+|arn:[\w-]+:(secretsmanager|ssm):[\w-]+:\d{12}:[^\s*?]+",
        "a secret is named, not written here. Use secretsmanager:NAME, ssm:/NAME or an ARN of either",
    ),
]
GroupId = Annotated[str, matching(r"sg-[0-9a-f]+", "a security group's id looks like sg-0abc123")]
GroupIds = OrOutput[Annotated[list[OrOutput[GroupId]], Field(max_length=4)]]  # An interface takes five, with our own.
Variables = OrOutput[dict[VariableName, OrOutput[YamlText]]]
