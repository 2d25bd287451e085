"""A hash of all that a build depends on, which tells without Docker whether an image is still current."""

import hashlib
import os
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from ..contract.run.layout import run_in
from ..contract.storage.files import read_text, sha256_of
from ..errors import RankyardError
from .dockerfile import Copy, Stage, parse_stages
from .settings import FILE, Project

LABEL = "rankyard.inputs"
# These change by themselves, and would start a build at every run.
_NEVER_INPUTS = {".git", "__pycache__", FILE}


def read_stages(project: Project) -> list[Stage]:
    if not project.dockerfile.is_file():
        raise RankyardError(
            f"There is no Dockerfile at {project.dockerfile}. Write one with `rankyard init`, "
            "or name yours with `rankyard build --dockerfile FILE`."
        )
    if not project.context.is_dir():
        raise RankyardError(
            f"The source folder {project.context} does not exist. Name it with `rankyard build --source FOLDER`."
        )
    return parse_stages(read_text(project.dockerfile))


def fingerprint(project: Project, command: Sequence[str] = ()) -> str:
    copies = [copy for stage in read_stages(project) for copy in stage.copies]
    patterns = {pattern for copy in copies for pattern in _input_patterns(copy, command)}
    ignored = ignored_by_docker(project.context, project.dockerfile)
    paths = {path for pattern in patterns for path in _files(project.context, pattern, ignored)}
    digest = hashlib.sha256(project.settings.platform.encode() + b"\0" + project.dockerfile.read_bytes())
    for path in sorted(paths):
        digest.update(b"\0" + bytes(path.relative_to(project.context)) + b"\0" + _content(path))
    return digest.hexdigest()


def copied_files(project: Project) -> set[Path]:
    """All that any stage copies from the context. A bind mount has no destination, and stays out of the image."""
    copies = [copy for stage in read_stages(project) for copy in stage.copies if copy.destination]
    ignored = ignored_by_docker(project.context, project.dockerfile)
    return {path for copy in copies for source in _sources(copy) for path in _files(project.context, source, ignored)}


def rebuilds_on_every_edit(project: Project) -> bool:
    return any("." in _input_patterns(copy, ()) for stage in read_stages(project) for copy in stage.copies)


def _sources(copy: Copy) -> list[str]:
    """As globs within the context. A variable may stand for anything."""
    patterns = [posixpath.normpath(source.lstrip("/")) for source in copy.sources]
    return ["." if pattern == "*" or "$" in pattern else pattern for pattern in patterns]


def _input_patterns(copy: Copy, command: Sequence[str]) -> list[str]:
    """The sources of a COPY that the image depends on.

    A copy of the program is not among them, since newer code travels with the run, unless a later step of the build
    or the job's command uses that copy. A Python file that goes anywhere but the working folder is a library.
    """
    patterns = _sources(copy)
    has_variable = any("$" in source for source in copy.sources)
    if has_variable or copy.read_later or any(copy.destination in word for word in command):
        return patterns
    is_installed = "-packages" in copy.destination or "bin" in copy.destination.split("/")
    program = [each for each in patterns if each == "." or (each.endswith(".py") and copy.is_in_workdir)]
    return [pattern for pattern in patterns if is_installed or pattern not in program]


def ignored_by_docker(context: Path, dockerfile: Path) -> GitIgnoreSpec:
    """Docker's patterns are git's, except that each one starts at the top folder."""
    files = (Path(f"{dockerfile}.dockerignore"), context / ".dockerignore")
    text = next((read_text(file) for file in files if file.is_file()), "")
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
    patterns = []
    for line in lines:
        negation = "!" if line.startswith("!") else ""
        patterns.append(f"{negation}/{posixpath.normpath(line.removeprefix('!').strip('/ '))}")
    return GitIgnoreSpec.from_lines(patterns)


def _files(context: Path, pattern: str, ignored: GitIgnoreSpec) -> Iterator[Path]:
    has_exceptions = any(rule.include is False for rule in ignored.patterns)
    waiting = [context] if pattern == "." else list(context.glob(pattern))
    while waiting:
        path = waiting.pop()
        is_ignored = path != context and ignored.match_file(path.relative_to(context))
        if path.is_symlink() or path.is_file():
            if not is_ignored:
                yield path
        elif path.is_dir() and (has_exceptions or not is_ignored) and not run_in(path):
            waiting += [child for child in path.iterdir() if child.name not in _NEVER_INPUTS]


def _content(path: Path) -> bytes:
    link = os.fsencode(path.readlink()) if path.is_symlink() else b""
    if not path.is_file():
        return link
    return link + bytes.fromhex(sha256_of(path)) + bytes([path.stat().st_mode & 0o100])
