"""The base of every component's settings, and the error that reports all their problems at once."""

import re
from collections.abc import Sequence
from typing import Annotated

import pulumi
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from ..runner.base.units import parse_seconds
from ..runner.errors import RankyardError
from ..runner.outputs import camel_key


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


class SettingsError(pulumi.RunError, RankyardError):
    """Raised for settings that cannot work, with every problem in its message. Pulumi prints it with no traceback."""


def refuse(problems: Sequence[str]) -> None:
    """Raise one SettingsError that lists all the problems, if there are any."""
    if len(problems) == 1:
        raise SettingsError(problems[0])
    if problems:
        raise SettingsError("\n  - ".join([f"The configuration has {len(problems)} problems:", *problems]))


def matching(pattern: str, rule: str) -> AfterValidator:
    """A validator that demands a whole match. `rule` ends the sentence "KEY is VALUE, but" and gives the way out."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


def _seconds(value: object) -> object:
    return parse_seconds(value) if isinstance(value, str) else value


def _yaml_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


Seconds = Annotated[int, BeforeValidator(_seconds)]
# YAML reads an unquoted true as a boolean, where a variable or a tag needs the word.
YamlText = Annotated[str, BeforeValidator(_yaml_text)]
VariableName = Annotated[str, matching(r"[A-Za-z_]\w*", "a variable's name is letters, digits and _, like MY_SETTING")]
FileSystemId = Annotated[str, matching(r"fs-[0-9a-f]+", "an EFS file system's id looks like fs-0abc123")]
KmsKeyArn = Annotated[
    str,
    matching(
        r"arn:[\w-]+:kms:[\w-]+:\d{12}:key/[\w-]+",
        "policies know a key only by its ARN. Write it like arn:aws:kms:REGION:ACCOUNT:key/ID",
    ),
]
