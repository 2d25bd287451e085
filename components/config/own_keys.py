"""Reads Pulumi's configuration, and tells rankyard's keys from the user's own and from typos."""

import difflib
import typing
from collections.abc import Collection, Iterator
from typing import Any

import pulumi
from pulumi.runtime import config as pulumi_config
from pydantic import BaseModel

from ...runner.base.stack_files import ProjectFiles, decoded
from ...runner.errors import RankyardError
from .errors import SettingsError


def _layered(given: dict[str, Any]) -> dict[str, Any]:
    """The values over those of the stack that they extend, and of the project."""
    try:
        project = ProjectFiles.nearest()  # An inline program has none.
        return (
            project.settings(pulumi.get_stack(), given) if project and project.name == pulumi.get_project() else given
        )
    except RankyardError as error:
        raise SettingsError(str(error)) from None


def configured_values(model: type[BaseModel], own_keys: Collection[str]) -> tuple[dict[str, Any], list[str]]:
    """The values that are meant for the model, and the problems with keys that cannot be used."""
    # pulumi.Config can fetch a key but cannot list them, and a misspelt key must be noticed.
    everything = pulumi_config.get_config_env() | pulumi_config.CONFIG.get()
    secret_keys = pulumi_config.get_config_secret_keys_env()
    values, found, passed_over = {}, [], []
    for full_key, text in everything.items():
        namespace, _, key = full_key.partition(":")
        if namespace != pulumi.get_project():
            if namespace == "rankyard":
                found.append(f"{full_key} would be ignored in this project. Rename it {pulumi.get_project()}:{key}.")
            elif namespace != "pulumi" and key in _top_keys(model):  # Not refused, as a provider may have such a key.
                pulumi.log.warn(
                    f"{full_key} does not start with this project's name, so rankyard ignores it. "
                    f"If it is meant for rankyard, rename it {pulumi.get_project()}:{key}."
                )
        elif key in own_keys:
            continue
        elif not _is_meant_for(model, key):
            passed_over.append(key)
        elif full_key in secret_keys or pulumi_config.is_config_secret(full_key):
            found.append(
                f"{key} holds a Pulumi secret, but settings end up in plain text on AWS. "
                "Keep the value in Secrets Manager or SSM, and name it under `secrets`."
            )
        else:
            values[key] = decoded(text)
    if passed_over:
        pulumi.log.warn(
            f"These keys are not rankyard's, so it does nothing with them: {', '.join(sorted(passed_over))}. "
            "If they are your program's, name them in build_environment(own_keys=[...])."
        )
    ours = {key: value for key, value in _layered(values).items() if key in values or key in _top_keys(model)}
    return {key: value for key, value in ours.items() if key not in own_keys}, found


def _is_meant_for(model: type[BaseModel], key: str) -> bool:
    """It is one of the model's keys, is spelt nearly like one, or belongs further down."""
    top = [name.lower() for name in _top_keys(model)]
    plain = key.lower().replace("_", "").replace("-", "")
    return bool(difflib.get_close_matches(plain, top, n=1, cutoff=0.75)) or key in set(_all_keys(model))


def _top_keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _all_keys(annotation: Any) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield field.alias or name
            yield from _all_keys(field.annotation)
    for member in typing.get_args(annotation):
        yield from _all_keys(member)
