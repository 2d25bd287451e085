"""Recognises another tool's file by its content, and converts it."""

import configparser
import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from ..base.units import MIB
from ..contract.storage.files import read_text
from ..contract.text import show_bytes
from ..errors import RankyardError
from . import ads, aws_do_docker
from .conversion import Conversion
from .shell import read_assignments

_MAX_BYTES = MIB // 4


class _TextLoader(yaml.SafeLoader):
    """Leaves every scalar but null as text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [resolver for resolver in resolvers if resolver[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def convert(path: Path) -> Conversion:
    size = path.stat().st_size
    if size > _MAX_BYTES:
        raise RankyardError(f"{path} is {show_bytes(size)}, but a settings file is at most {show_bytes(_MAX_BYTES)}.")
    text = read_text(path)
    try:
        return _convert(text)
    except RankyardError as error:
        raise RankyardError(f"{path}: {error}") from None


def _convert(text: str) -> Conversion:
    if re.search(r"""(?mi)^[\s{]*["']?kind["']?\s*:\s*["']?distributed\b""", text):
        return ads.convert_job(_yaml(text))
    if re.search(r"(?mi)^\s*\[main\]", text):
        return ads.convert_config(_ini(text))
    values = read_assignments(text)
    if aws_do_docker.recognises(values):
        return aws_do_docker.convert(values)
    raise RankyardError(
        "this is not a file that can be converted. Those are aws-do-docker's config.properties or .env (with "
        "registry, image_name or image_tag), and Oracle ADS's config.ini (with [main]) or train.yaml "
        "(with kind: distributed)."
    )


def _yaml(text: str) -> dict[str, Any]:
    try:
        documents = [document for document in yaml.load_all(text, _TextLoader) if document is not None]
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}" if error.problem_mark else "it"
        raise RankyardError(f"{where} is not valid YAML: {error.problem}. Mend it, and try again.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise RankyardError(f"it is not valid YAML: {error}") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise RankyardError("it must hold one job, as one YAML map. Put each job in a file of its own.")
    return documents[0]


def _ini(text: str) -> configparser.ConfigParser:
    config = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    try:
        config.read_string("\n".join(line.strip() for line in text.splitlines()), "it")
    except configparser.Error as error:
        raise RankyardError(f"{' '.join(error.message.split())}. Mend it, and try again.") from None
    return config
