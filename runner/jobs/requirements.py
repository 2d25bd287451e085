"""Refuses, before anything is paid for, a requirements file that the nodes could not install."""

import hashlib
import os
import re
import shutil
from pathlib import Path

from ..base.folders import cache_folder
from ..contract.job.requirements import NamedPath, has_credentials, read_requirements
from ..contract.storage.files import replacing
from ..errors import RankyardError
from .job import BuiltInJob, Job
from .source import SourceFiles, source_files

_USE_A_SECRET = "Write ${TOKEN} in the requirements file in place of the password, and name TOKEN under secrets."


def requirements_notices(job: Job) -> list[str]:
    """For a run on this machine, which is held to the same files as one on a stack."""
    return [f"{each} holds credentials, so a stack would refuse it. {_USE_A_SECRET}" for each in _checked(job)]


def refuse_credentials_in_requirements(job: Job) -> None:
    for each in _checked(job):
        raise RankyardError(f"{each} holds credentials, but the source is stored in the bucket. {_USE_A_SECRET}")


def with_requirements_in_source(job: BuiltInJob) -> BuiltInJob:
    """Requirements travel in the source. Unless a built-in job has a model zoo, they are all that its source holds."""
    if job.requirements is None or (job.source and not os.path.isabs(job.requirements)):
        return job
    if not (path := Path(os.path.abspath(job.requirements))).is_file():
        raise RankyardError(f"requirements is {job.requirements}, but there is no such file. Check the path.")
    if job.source and any(word.startswith("--model-def") for word in job.command):
        return job.replace(requirements=os.path.relpath(path.parent.resolve() / path.name, job.source.resolve()))
    found = read_requirements(path.parent, path.name)
    names = [path.name, *(each.path for each in found.included)]
    if found.local or not all(_is_inside(path.parent, name) and (path.parent / name).is_file() for name in names):
        return job.replace(source=path.parent, requirements=path.name)
    folder = cache_folder() / "sources" / hashlib.sha256(repr(found.texts).encode()).hexdigest()
    for name in names:
        with replacing(folder / name) as draft:
            shutil.copyfile(path.parent / name, draft)
    return job.replace(source=folder, requirements=path.name)


def _checked(job: Job) -> list[str]:
    """Raises if the nodes could not install the job's requirements. Returns the lines that hold credentials."""
    if job.requirements is None:
        return []
    if job.source is None:
        raise RankyardError(f"requirements is {job.requirements}, but the job has no source folder. Give it one.")
    _require_plain_python(job.command[0])
    name = os.path.normpath(job.requirements)
    if not _is_inside(job.source, name) or os.path.isabs(name) or not (job.source / name).is_file():
        raise RankyardError(
            f"requirements is {job.requirements!r}, but it must name a file from the source folder, {job.source}. "
            "Put the file there, and write it like requirements.txt."
        )
    found = read_requirements(job.source, name)
    # An absolute path is one in the image, of which nothing is known here.
    named = [NamedPath(name, "The job"), *found.included, *found.local]
    named = [each for each in named if not os.path.isabs(each.path)]
    named = [each for each in named if not each.has_marker or os.path.exists(job.source / each.path)]
    for each in named:
        if not _is_inside(job.source, each.path) or not os.path.exists(job.source / each.path):
            raise RankyardError(
                f"{each.named_by} names {each.path}, which is not in the source folder, {job.source}. "
                "Put it there, or remove that line."
            )
    _require_to_travel(job, job.source, named)

    for variable, value in job.environment.items():
        if variable.startswith("PIP_") and has_credentials(value):
            raise RankyardError(
                f"{variable} holds credentials, but environment is stored with the run. Name it under secrets."
            )
    return found.with_credentials


def _require_plain_python(program: str) -> None:
    if re.fullmatch(r".*/(python[\d.]*|torchrun|accelerate)", program):
        raise RankyardError(
            f"The command starts with {program}, which would not see the packages of requirements. "
            f"Write {os.path.basename(program)}, with no folder."
        )


def _is_inside(source: Path, name: str) -> bool:
    return name.split("/")[0] != ".." and Path(os.path.realpath(source / name)).is_relative_to(source.resolve())


def _require_to_travel(job: Job, source: Path, named: list[NamedPath]) -> None:
    files = source_files(source, job.artifacts, job.mounts)
    for each in named:
        paths = [source / each.path]
        if each.is_links:
            paths += sorted(path for pattern in ("*.whl", "*.tar.gz", "*.zip") for path in paths[0].glob(pattern))
        for path in paths:
            if not _travels(path, source, files):
                name = path.relative_to(source).as_posix()
                if any(f"{name}/".startswith(f"{key}/") for key in files.key_files):
                    raise RankyardError(f"{each.named_by} needs {name}, but key files never travel. Move or rename it.")
                raise RankyardError(
                    f"{each.named_by} needs {name}, which does not travel with the source, as an ignore file names "
                    f"it or a folder above it. Take that back in .rankyardignore, with a line like !{name}"
                )


def _travels(path: Path, source: Path, files: SourceFiles) -> bool:
    name = os.path.relpath(path.resolve(), source.resolve())
    return name == "." or name in files.files or name in files.folders
