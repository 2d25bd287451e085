"""Finds the Pulumi project on disk and its Python environment."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from ..errors import RankyardError

REQUIREMENTS = "requirements.txt"  # Pulumi installs it into a virtualenv that is missing.
REQUIREMENTS_APART = "stack-requirements.txt"  # Takes its place in a folder whose requirements.txt is the user's.
_CLONE = Path(__file__).resolve().parents[2]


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
