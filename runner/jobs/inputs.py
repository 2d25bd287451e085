"""The files that an input on this machine stands for."""

import glob
import os
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from ..contract.inputs import WILDCARD
from ..errors import RankyardError


@dataclass(frozen=True)
class LocalInput:
    path: Path  # The file or folder; for a glob, the folder that its matches are named from.
    matches: list[Path] | None = None

    @property
    def single(self) -> bool:
        return self.path.is_file()

    def files(self) -> dict[str, Path]:
        if self.single:
            return {self.path.name: self.path}
        found = self.matches or _walk(self.path)
        return {path.relative_to(self.path).as_posix(): path for path in sorted(found) if path.is_file()}


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """The files below a folder. Links are followed, as a local run would follow them, but never in a circle."""
    if (real := folder.resolve()) in above or folder.name in (".git", ".rankyard"):
        return []
    files = []
    for path in folder.iterdir():
        files += _walk(path, above | {real}) if path.is_dir() else [path]
    return files


def local_input(name: str, given: str) -> LocalInput:
    if "://" in given:
        raise RankyardError(f"Input {name} is {given}, but an input is a path or an s3:// address. Download it first.")
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if given and path.exists():
        return LocalInput(path)
    # A folder that exists is meant literally, even with [ ] in its name.
    base = next(parent for parent in path.parents if parent.exists())
    steps = path.relative_to(base).parts
    plain = list(takewhile(lambda step: not WILDCARD.search(step), steps))
    base, pattern = base.joinpath(*plain), "/".join(steps[len(plain) :])
    matches = [base / match for match in glob.glob(pattern, root_dir=base, recursive=True)] if pattern else []
    if not any(match.is_file() for match in matches):
        fault = "no file matches it" if pattern else "there is no such file or folder"
        raise RankyardError(f"Input {name} is {given or 'empty'}, but {fault}. Check the path.")
    return LocalInput(base, matches)
