"""The Pulumi project on disk: finding it, and writing one for someone who has no clone."""

import os
import re
import sys
from pathlib import Path

import yaml

from ..errors import RankyardError

_TEMPLATE = Path(__file__).parent / "template"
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


def project_name(folder: Path) -> str:
    path = folder / "Pulumi.yaml"
    try:
        return str(yaml.safe_load(path.read_bytes())["name"])
    except (yaml.YAMLError, TypeError, KeyError):
        raise RankyardError(f"{path} is not YAML with a name. Mend it, or see `rankyard stack init`.") from None


def configured_stacks(folder: Path) -> list[str]:
    return sorted(path.name.removeprefix("Pulumi.").removesuffix(".yaml") for path in folder.glob("Pulumi.*.yaml"))


def require_environment(folder: Path, virtualenv: str | None) -> None:
    """Refuse a missing virtualenv. Pulumi would make an empty one, and the program would fail on its first import."""
    if virtualenv and not (folder / virtualenv).is_dir():
        raise RankyardError(
            f"{folder / 'Pulumi.yaml'} uses the virtualenv {virtualenv}, but there is no such folder. "
            f"Point runtime.options.virtualenv at one with rankyard[infra], such as {sys.prefix}."
        )


def init_project(
    folder: str | Path = ".", *, name: str | None = None, region: str | None = None, force: bool = False
) -> list[Path]:
    """Write a Pulumi project: Pulumi.yaml, the program, and the configuration of the stacks dev and prod.

    Args:
        folder: Where to write it. It is created if it does not exist.
        name: The project's name. Default: one made from the folder's.
        region: The AWS region of both stacks. Default: us-east-1.
        force: Whether to replace files that exist.

    Returns:
        The paths of the files that were written.

    Raises:
        RankyardError: The name or the region is not valid, or a file is in the way. Nothing is written then.
    """
    folder = Path(folder).resolve()
    name = name or re.sub(r"[^a-z0-9]+", "-", folder.name.lower())[:60].strip("-") or "rankyard"
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,59}", name, re.ASCII) or name in ("aws", "docker", "pulumi"):
        raise RankyardError(
            f"The project's name is {name!r}, but it must be up to 60 letters, digits and _.-, "
            "and not aws, docker or pulumi. Pass another with --name."
        )
    if region and not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", region):
        raise RankyardError(f"The region is {region!r}, but a region is named like us-east-1. Pass one with --region.")

    files = {"Pulumi.yaml": _project_file(name, folder), "__main__.py": (_TEMPLATE / "main.py.txt").read_text()}
    for template in sorted(_TEMPLATE.glob("Pulumi.*.yaml")):
        # A stack's keys carry the project's name.
        text = re.sub(r"(?m)^  rankyard:", f"  {name}:", template.read_text())
        files[template.name] = text.replace("us-east-1", region or "us-east-1")
    taken = [file for file in files if os.path.lexists(folder / file)]
    if taken and not force:
        raise RankyardError(f"{folder} already has {', '.join(taken)}. Choose another folder, or pass --force.")
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (folder / file).write_text(text)
    return [folder / file for file in files]


def _project_file(name: str, folder: Path) -> str:
    runtime: dict[str, object] = {"name": "python"}
    if sys.prefix != sys.base_prefix:
        environment = Path(sys.prefix)
        inside = environment.is_relative_to(folder)
        runtime["options"] = {"virtualenv": str(environment.relative_to(folder) if inside else environment)}
    project = {"name": name, "description": "GPU capacity on AWS, by rankyard", "runtime": runtime}
    return yaml.safe_dump(project, sort_keys=False)
