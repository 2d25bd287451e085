"""Writes a Pulumi project that can be committed, and renews one for a later release."""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from ..base.stack_files import ProjectFiles
from ..errors import RankyardError
from .origin import requirement_files
from .project import REQUIREMENTS, REQUIREMENTS_APART, find_project

_TEMPLATE = Path(__file__).parent / "template"
_SCHEMA = "stack.schema.json"
# The hashes of the programs that releases wrote. One that has none of them has been edited.
_RELEASED_PROGRAMS = (
    "d0bd9161fd18b4f57ac6236774e192e80833101b5a7e999083e3008fe4cf118b",
    "f8a1b76b2fbb614eb9671227629f994eab3419f6b631cad3b25c90dc7c325d88",
    "61d91f4017cabca4c231fb7774b7a832687a338130a3468cb01ba0a609ad9e7c",
    "37dbce5816e01ccfb6e94997a0763e4ca50233fd28eec01fbc421a496b9d70dc",
)
_COURTESIES = {"README.md": "README.md.txt", ".gitignore": "gitignore.txt"}  # A folder may well have its own.


def init_project(
    folder: str | Path = ".", *, name: str | None = None, region: str | None = None, force: bool = False
) -> list[Path]:
    """Write a Pulumi project: Pulumi.yaml, the program, the stacks dev and prod, and pinned requirements.

    A README and a .gitignore are added unless the folder has its own. So is requirements.txt: beside the folder's
    own, the project's requirements go in stack-requirements.txt.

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
    require_region(region)

    files = {"Pulumi.yaml": _project_file(name), **_generated(name, folder)}
    for template in sorted(_TEMPLATE.glob("Pulumi.*.yaml")):
        # A stack's keys carry the project's name.
        text = re.sub(r"(?m)^  rankyard:", f"  {name}:", template.read_text())
        text = text.replace("us-east-1", region or "us-east-1").replace("docs/reference/stack-file.md", _SCHEMA)
        files[template.name] = f"# yaml-language-server: $schema={_SCHEMA}\n{text}".encode()
    taken = [
        file for file in files if file not in (REQUIREMENTS, REQUIREMENTS_APART) and os.path.lexists(folder / file)
    ]
    if taken and not force:
        raise RankyardError(f"{folder} already has {', '.join(taken)}. Choose another folder, or pass --force.")
    return _write(folder, files, name)


def require_region(region: str | None) -> None:
    if region and not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", region):
        raise RankyardError(f"The region is {region!r}, but a region is named like us-east-1. Pass one with --region.")


def update_project(folder: str | Path | None = None) -> list[Path]:
    """Renew a project's program, requirements and schema for the installed rankyard. Its stacks' files stay.

    Args:
        folder: The Pulumi project. Default: as for `Stack`.

    Returns:
        The paths of the files that were written. If you have edited __main__.py, today's is __main__.py.new.

    Raises:
        RankyardError: There is no project.
    """
    project = find_project(folder)
    if (project / "runner/stack/template").is_dir():
        raise RankyardError(f"{project} is rankyard's own clone, which git renews. Name your project with --dir.")
    name = ProjectFiles(project).name
    files = _generated(name, project)
    program = project / "__main__.py"
    written = program.read_bytes().replace(b"\r\n", b"\n") if program.exists() else files["__main__.py"]
    if written != files["__main__.py"] and hashlib.sha256(written).hexdigest() not in _RELEASED_PROGRAMS:
        files["__main__.py.new"] = files.pop("__main__.py")
    # Release 0.1 wrote a path on its own machine. A file that differs in any other way is the user's.
    relative, count = re.subn(r"(?m)^(\s+virtualenv:) /.*$", r"\1 .venv", (project / "Pulumi.yaml").read_text())
    if count and relative.encode() == _project_file(name):
        files["Pulumi.yaml"] = _project_file(name)
    return _write(project, files, name)


def _project_file(name: str) -> bytes:
    runtime = {"name": "python", "options": {"virtualenv": ".venv"}}
    project = {"name": name, "description": "GPU capacity on AWS, by rankyard", "runtime": runtime}
    return yaml.safe_dump(project, sort_keys=False).encode()


def _generated(name: str, folder: Path) -> dict[str, bytes]:
    """The files that follow rankyard's release."""
    return {
        "__main__.py": (_TEMPLATE / "main.py.txt").read_bytes(),
        _SCHEMA: stack_schema(name),
        **requirement_files(folder),
    }


def stack_schema(name: str) -> bytes:
    # In a process of its own, since the components rest on the runner and not the other way round.
    command = [sys.executable, "-P", "-m", "rankyard.components.config.schema", name]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def _write(folder: Path, files: dict[str, bytes], name: str) -> list[Path]:
    requirements = REQUIREMENTS_APART if REQUIREMENTS_APART in files else REQUIREMENTS
    for file, template in _COURTESIES.items():
        if not os.path.lexists(folder / file):
            text = (_TEMPLATE / template).read_text()
            files[file] = text.replace(REQUIREMENTS, requirements).replace("PROJECT", name).encode()
    for file, content in files.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).unlink(missing_ok=True)  # A link may lead to a file of the user's.
        (folder / file).write_bytes(content)
    # So that the first `up` has nothing to install. A teammate's clone gets its own from the requirements.
    if sys.prefix != sys.base_prefix and not os.path.lexists(folder / ".venv"):
        (folder / ".venv").symlink_to(sys.prefix, target_is_directory=True)
    return [folder / file for file in files]
