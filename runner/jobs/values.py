"""The kinds of value in a job, each with the forms that it may be written in and the rule that it must keep."""

import posixpath
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from ..base.units import LONGEST_SECONDS, parse_mebibytes, parse_seconds

_LONGEST_TEXT_BYTES = 128 << 10  # Linux starts no program with a longer argument or variable.
_LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


def _passable(text: str) -> str:
    """Refuse what the system would not take as an argument, a variable or a path."""
    if "\0" in text:
        raise ValueError("a program cannot be given a NUL character. Remove it")
    if re.search("[\ud800-\udfff]", text):
        raise ValueError("that is not valid Unicode. Write it in UTF-8")
    if len(text.encode()) >= _LONGEST_TEXT_BYTES:
        raise ValueError("a value must be under 128 KiB. Put it in a file, and pass that as an input")
    return text


def _passable_path(path: Path) -> Path:
    _passable(str(path))
    return path


def _not_too_long(path: str) -> str:
    steps = path.encode().split(b"/")
    if max(map(len, steps)) > 255 or len(path.encode()) > 1024:
        raise ValueError("a path is at most 1,024 bytes, and each name in it 255. Shorten it")
    return path


def _not_reserved(name: str) -> str:
    if name in _LAUNCHER_VARIABLES or name.startswith(("AWS_BATCH", "RANKYARD_")):
        raise ValueError("the launcher sets that variable itself. Choose another name")
    return name


def _cores(value: Any) -> Any:
    return float(value[:-1]) / 1000 if isinstance(value, str) and re.fullmatch(r"\d+m", value) else value


def as_size(value: Any) -> str:
    parse_mebibytes(str(value))
    return str(value)


def _seconds(value: Any) -> Any:
    return parse_seconds(value) if isinstance(value, str) else value


def as_pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = [part.partition("=") for part in value.split(",") if part.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("resources are KEY=VALUE pairs. Write them like cpu=4,memory=16Gi,gpu=1")
    amounts = {key.strip(): amount.strip() for key, _, amount in pairs}
    if len(amounts) < len(pairs):
        raise ValueError("a resource is given twice. Keep one")
    return amounts


def as_words(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("a command is a list of words, and no shell reads it. Write it like [python3, train.py]")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def by_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _within_source(rule: str, *, may_be_all: bool) -> AfterValidator:
    def check(path: str) -> str:
        plain = posixpath.normpath(path)
        is_outside = not path or plain.startswith(("/", "~", "../")) or plain == ".." or "://" in path
        if is_outside or (plain == "." and not may_be_all):
            raise ValueError(rule)
        return plain

    return AfterValidator(check)


def _pattern(text: str) -> str:
    """A leading ./ stays, as it ties the pattern to the top folder."""
    plain = posixpath.normpath(text)
    if not text or plain.startswith(("~", "!")) or plain.split("/")[0] in (".", "..") or "://" in text:
        raise ValueError('it takes names and paths, with no ! or ~. Write them like wandb, "*.log" or ./data/raw')
    return f"./{plain}" if text.startswith("./") else plain


Text = Annotated[str, AfterValidator(_passable)]
Name = Annotated[
    str, _matching(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", "a name is up to 64 letters, digits, - and _, like my-job")
]
Variable = Annotated[
    str,
    _matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name is letters, digits and _, like MY_SETTING"),
    AfterValidator(_not_reserved),
]
Folder = Annotated[Path, AfterValidator(_passable_path)]
SourcePath = Annotated[Text, AfterValidator(_not_too_long)]
Artifact = Annotated[
    SourcePath,
    _within_source(
        "an artifact is a path inside the source folder. Write it like out, or like results/*.csv", may_be_all=True
    ),
]
MountPath = Annotated[
    SourcePath,
    _within_source("a mount's path is inside the source folder. Write it like data/corpus: SOURCE", may_be_all=False),
]
Pattern = Annotated[SourcePath, AfterValidator(_pattern)]
Listed = BeforeValidator(_listed, json_schema_input_type=list[str] | str)
Cores = Annotated[float, Field(gt=0, le=100_000), BeforeValidator(_cores, json_schema_input_type=float | str)]
Duration = Annotated[int, Field(gt=0, le=LONGEST_SECONDS), BeforeValidator(_seconds, json_schema_input_type=int | str)]
