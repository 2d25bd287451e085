"""`rankyard init`: works out every file first, and writes none if one of them is in the way."""

import os
import re
import urllib.parse
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import RankyardError
from ..images import settings
from ..images.build import INDEX_VARIABLE, LATER_REQUIREMENTS
from ..images.names import ImageName, slug
from ..jobs.job import PROJECT_IMAGE, Job
from . import requirements
from .conversion import Conversion
from .convert import convert
from .schema import PUBLISHED
from .templating import SCHEMA_FILE, render, render_job_file

DEFAULT_BASE_IMAGE = "public.ecr.aws/docker/library/python:3.12-slim-bookworm"
JOB_FILE = "train.yaml"
_PROGRAM = "train.py"


@dataclass
class InitResult:
    """What init did. Its fields are the keys of `rankyard init --json`."""

    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    not_carried_over: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def initialise(
    folder: Path,
    *,
    sources: Sequence[Path] = (),
    base_image: str | None = None,
    extra_index_url: str | None = None,
    force: bool = False,
) -> InitResult:
    """Write a job file, a program and a Dockerfile in `folder`, converting the other tools' files in `sources`."""
    converted = _convert_all(sources)
    outcome = InitResult(notes=converted.notes)
    project = settings.Project.open(folder)
    files: dict[str, str] = {}

    def add_file(name: str, text: str, *, replace: bool) -> None:
        """Plan to write a file, or note that the user's own, which differs, is kept."""
        if replace or not os.path.lexists(folder / name):
            files[name] = text
        elif not (folder / name).is_file() or (folder / name).read_bytes() != text.encode():
            outcome.kept.append(name)

    # When converting, the program and the Dockerfile are the user's own work, which even --force leaves alone.
    starts_afresh = force and not sources
    job = _job(folder, converted.job, has_own_program=(folder / _PROGRAM).exists() and not starts_afresh)
    add_file(JOB_FILE, render_job_file(job, converted.dropped), replace=force)
    if JOB_FILE in outcome.kept:
        if not sources or "command" in converted.job:
            raise RankyardError(f"{folder / JOB_FILE} exists, so nothing was written. Pass --force to replace it.")
        if converted.job.get("source", ".") != ".":
            converted.drop("source_folder", f"{JOB_FILE} was kept; add `source: {converted.job['source']}` to it")
    elif "command" not in converted.job:
        program = os.path.normpath(Path(job.get("source", "."), _PROGRAM))
        add_file(program, render(_PROGRAM), replace=starts_afresh)
    add_file(SCHEMA_FILE, PUBLISHED.read_text(), replace=force)

    if converted.image:
        _refuse_other_settings(project, converted.image, force)
        project = project.changed(**converted.image)
        files[settings.FILE] = project.settings.text()
    dockerfile = project.settings.dockerfile
    has_image_flags = bool(base_image or extra_index_url)
    if dockerfile != "Dockerfile" and not project.dockerfile.exists() and not has_image_flags:
        outcome.notes.append(
            f"The Dockerfile {dockerfile} is missing. Copy it here, or pass `build --dockerfile FILE`."
        )
    elif not project.dockerfile.exists() or starts_afresh or (force and has_image_flags):
        if not project.dockerfile.resolve().is_relative_to(project.folder):
            raise RankyardError(f"The Dockerfile {dockerfile} is outside {folder}, so init will not write it.")
        for name, text in _image_files(folder, base_image, extra_index_url, outcome.notes).items():
            add_file(dockerfile if name == "Dockerfile" else name, text, replace=force and name != requirements.FILE)
    elif has_image_flags:
        raise RankyardError(f"{project.dockerfile} exists, so nothing was written. Pass --force to replace it.")
    else:
        outcome.kept.append(dockerfile)

    _write(folder, files, sources, outcome)
    outcome.not_carried_over = converted.dropped
    return outcome


def _convert_all(sources: Sequence[Path]) -> Conversion:
    merged = Conversion()
    for part in map(convert, sources):
        merged.job |= part.job
        merged.image |= part.image
        merged.dropped += part.dropped
        merged.notes += part.notes
    return merged


def _job(folder: Path, converted: dict[str, Any], *, has_own_program: bool) -> dict[str, Any]:
    command = ["python3", _PROGRAM] if has_own_program else ["python3", _PROGRAM, "--steps", "200"]
    job = {"command": command, "name": slug(folder.resolve().name), "nodes": 2, "image": PROJECT_IMAGE} | converted
    Job(command=command).replace(**job)  # Raises if the converted values make no valid job.
    return job


def _refuse_other_settings(project: settings.Project, wanted: dict[str, str], force: bool) -> None:
    remembered = project.settings.model_dump(exclude_defaults=True)
    for key, value in wanted.items():
        if remembered.get(key, value) != value and not force:
            raise RankyardError(
                f"{settings.FILE} has the {key} {remembered[key]}, so nothing was written. "
                f"Pass --force to replace it with {value}."
            )


def _image_files(folder: Path, base_image: str | None, index: str | None, notes: list[str]) -> dict[str, str]:
    ImageName.parse(base_image or DEFAULT_BASE_IMAGE)  # Raises if it is not an image's name.
    required = requirements.read_requirements(folder)
    files = {}
    if index and not required.paths:
        files[requirements.FILE] = "# The packages to install, one a line.\n"
        required.paths = [requirements.FILE]
    values = {
        "base_image": base_image or DEFAULT_BASE_IMAGE,
        "requirement_paths": required.paths,
        "later_requirements": LATER_REQUIREMENTS,
        "wants_torch": not required.names_torch,
        "private": bool(index) or required.has_credentials,
        "index_url": _without_credentials(index, notes) if index else None,
    }
    if required.has_credentials:
        notes.append(
            f"{requirements.FILE} holds credentials. They stay out of the image, but the file travels with your code: "
            f"move them to ${INDEX_VARIABLE}, or name the file in .rankyardignore."
        )
    return files | {"Dockerfile": render("Dockerfile", **values), ".dockerignore": render("dockerignore", **values)}


def _without_credentials(index: str, notes: list[str]) -> str:
    if not re.fullmatch(r"https?://(?:[^\s/]*@)?[^\s/@$\"\\]+(?:/[^\s@?$\"\\]*)?", index):
        raise RankyardError(
            "--extra-index-url must be an address like https://HOST/simple, with no query. "
            "In a password, write / as %2F."
        )
    parts = urllib.parse.urlsplit(index)
    host = parts.netloc.rpartition("@")[2]
    if host != parts.netloc:
        example = parts._replace(netloc=f"USER:PASSWORD@{host}").geturl()
        notes.append(f"The index's credentials were not saved. Before a build, run: export {INDEX_VARIABLE}={example}")
    return parts._replace(netloc=host).geturl()


def _write(folder: Path, files: dict[str, str], sources: Sequence[Path], outcome: InitResult) -> None:
    for name in files:
        if (folder / name).is_dir():
            raise RankyardError(f"{folder / name} is a folder, so nothing was written. Move it away.")
        if not (folder / name).parent.resolve().is_relative_to(folder.resolve()):
            raise RankyardError(
                f"{name} is outside {folder}, so nothing was written. Run init above the source folder."
            )
    for name, text in files.items():
        path = folder / name
        if path.exists() and any(path.samefile(source) for source in sources if source.exists()):
            backups = (path.with_name(f"{name}.{n}.orig") for n in range(1, 1000))
            saved = next(backup for backup in backups if not backup.exists())
            path.rename(saved)
            outcome.notes.append(f"The original {name} is now {saved.name}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # Never write through a link.
        path.write_text(text, encoding="utf-8")
        outcome.written.append(name)
