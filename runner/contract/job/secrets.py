"""Secrets are named by reference. Each node fetches the values itself, with its own role."""

import os
import re
from typing import NamedTuple

from ...errors import RankyardError
from ..storage.stores import node_client
from .spec import Spec

_SHORT = re.compile(r"(?P<service>secretsmanager|ssm):(?P<name>[\w/+=.@-]+)")
_ARN = re.compile(
    r"arn:[\w-]+:(?P<service>secretsmanager|ssm):(?P<region>[\w-]+):\d+:(?:secret:|parameter/)(?P<name>[\w/+=.@-]+)"
)


class Reference(NamedTuple):
    service: str
    name: str
    identifier: str
    region: str | None


def parse_reference(text: str) -> Reference | None:
    if found := _SHORT.fullmatch(text):
        return Reference(found["service"], found["name"], found["name"], None)
    if found := _ARN.fullmatch(text):
        return Reference(found["service"], found["name"], text, found["region"])
    return None


def fetch_secrets(spec: Spec) -> dict[str, str]:
    if spec.secrets_from_environment:
        return {name: os.environ[name] for name in spec.secrets}
    return {name: fetch_secret(name, text) for name, text in spec.secrets.items()}


def fetch_secret(variable: str, text: str) -> str:
    if (reference := parse_reference(text)) is None:
        raise RankyardError(f"Secret {variable} is not a reference. Write it like secretsmanager:NAME or ssm:/NAME.")
    client = node_client(reference.service, reference.region)
    try:
        if reference.service == "ssm":
            return str(client.get_parameter(Name=reference.identifier, WithDecryption=True)["Parameter"]["Value"])
        reply = client.get_secret_value(SecretId=reference.identifier)
    except client.exceptions.ClientError as error:
        code = error.response["Error"]["Code"]
        raise RankyardError(
            f"Secret {variable} cannot be read from {text} ({code}). Create it, or fix its name."
        ) from None
    if "SecretString" not in reply:
        raise RankyardError(f"Secret {variable} at {text} is binary, and a variable holds text. Store it as a string.")
    return str(reply["SecretString"])
