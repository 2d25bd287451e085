"""Finds the Pulumi project on disk, its stacks and its Python environment."""

import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

from ..errors import RankyardError

REQUIREMENTS = "requirements.txt"  # Pulumi installs it into a virtualenv that is missing.
REQUIREMENTS_APART = "stack-requirements.txt"  # Takes its place in a folder whose requirements.txt is the user's.
_CLONE = Path(__file__).resolve().parents[2]
_MAPS_OF_TEXT = ("tags", "environment", "buildArgs")


def find_project(folder: str | Path | None) -> Path:
    """The folder given; else the nearest with a Pulumi.yaml; else the clone that rankyard is installed from."""
    candidates = [Path(folder).absolute()] if folder else [Path.cwd(), *Path.cwd().parents, _CLONE]
    for candidate in candidates:
        if (candidate / "Pulumi.yaml").is_file():
            return candidate
    raise RankyardError(
        f"There is no Pulumi.yaml in {candidates[0]}. "
        "Write one with `rankyard stack init`, or name a folder with --dir."
    )


def project_name(folder: Path) -> str:
    path = folder / "Pulumi.yaml"
    try:
        return str(yaml.safe_load(path.read_bytes())["name"])
    except (yaml.YAMLError, TypeError, KeyError):
        raise RankyardError(f"{path} is not YAML with a name. Mend it, or see `rankyard stack init`.") from None


def configured_stacks(folder: Path) -> list[str]:
    return sorted(path.name.removeprefix("Pulumi.").removesuffix(".yaml") for path in folder.glob("Pulumi.*.yaml"))


def number_warnings(file: Path) -> list[str]:
    """Text that Pulumi would change by reading it as a number: 3.10 becomes 3.1, and 0042 becomes 34."""
    try:
        document = yaml.compose(file.read_bytes())
    except (FileNotFoundError, yaml.YAMLError):  # Pulumi says what is wrong then.
        return []
    return [
        f"warning: {file.name} has {name}: {text}, which Pulumi reads as a number, and so changes. "
        f'To keep it as written, put it in quotes: "{text}".'
        for name, text in _unquoted_texts(document, "")
        if re.fullmatch(r"0\d+|\d+\.\d*0", text)
    ]


def _unquoted_texts(node: yaml.Node | None, holder: str) -> Iterator[tuple[str, str]]:
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if holder in _MAPS_OF_TEXT and isinstance(value, yaml.ScalarNode) and not value.style:
            yield f"{holder}.{key.value}", value.value
        yield from _unquoted_texts(value, str(key.value).rpartition(":")[2])


def require_environment(folder: Path, virtualenv: str | None, progress: Callable[[str], None]) -> None:
    """Refuse a virtualenv in which the program would fail on its first import. Pulumi fills one that is missing."""
    if not virtualenv:
        return
    environment = folder / virtualenv
    requirements = next((name for name in (REQUIREMENTS_APART, REQUIREMENTS) if (folder / name).is_file()), None)
    if not environment.is_dir() and requirements == REQUIREMENTS:
        progress(f"There is no {virtualenv}, so Pulumi first installs {REQUIREMENTS} there.")
        return
    if not environment.is_dir():
        fault, make = "there is no such folder", f"python3 -m venv {virtualenv} && "
    elif _lacks_rankyard(environment / "bin/python"):
        fault, make = "rankyard[infra] is not installed there", ""
    else:
        return
    to_fill = f"Run `{make}{virtualenv}/bin/pip install -r {requirements}`, or point" if requirements else "Point"
    raise RankyardError(
        f"{folder / 'Pulumi.yaml'} uses the virtualenv {virtualenv}, but {fault}. "
        f"{to_fill} runtime.options.virtualenv at one with rankyard[infra], such as {sys.prefix}."
    )


def _lacks_rankyard(python: Path) -> bool:
    look = "from importlib.util import find_spec as f; exit(not (f('rankyard') and f('pulumi_aws')))"
    return python.exists() and subprocess.run([python, "-c", look], capture_output=True).returncode != 0
