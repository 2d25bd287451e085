"""Finds what the program wrote where nothing is kept, so that the run can say so."""

import contextlib
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from .scan import covers, is_never_output

_LONGEST_SEARCH_SECONDS = 10
_MOST_PLACES = 200
CUT_SHORT = "..."  # Stands among the places when the search did not reach everything.


def files_left_behind(
    source_dir: Path, artifacts: Collection[str], command: list[str], kept: Collection[Path], since_ns: int
) -> dict[str, list[int]]:
    """The number and the total size of the new or changed files in each place.

    A place is a file or folder in the source folder, or the absolute path of one elsewhere that the command names.
    `kept` are the folders that need no warning.
    """
    deadline = time.monotonic() + _LONGEST_SEARCH_SECONDS
    places: dict[str, list[int]] = {}
    source_dir = source_dir.resolve()
    for root in [source_dir, *_named_elsewhere(command, source_dir, kept)]:
        for path, status in _files_below(root, kept):
            if time.monotonic() > deadline or len(places) >= _MOST_PLACES:
                return places | {CUT_SHORT: [0, 0]}
            if status.st_ctime_ns <= since_ns:
                continue
            place = str(root)
            if root == source_dir:
                name = path.relative_to(root).as_posix()
                if any(covers(artifact, name) for artifact in artifacts):
                    continue
                place = _place_of(root, name, since_ns)
            count, size = places.get(place, (0, 0))
            places[place] = [count + 1, size + status.st_size]
    return places


def _place_of(root: Path, name: str, since_ns: int) -> str:
    """The highest folder above the file that holds none of the program's own code, or else the file itself."""
    steps = name.split("/")
    for count in range(1, len(steps)):
        folder = root.joinpath(*steps[:count])
        if not any(code.lstat().st_ctime_ns <= since_ns for code in folder.glob("*.py")):
            return "/".join(steps[:count])
    return name


def _named_elsewhere(command: list[str], source_dir: Path, kept: Collection[Path]) -> list[Path]:
    """The paths outside the source folder among the arguments, such as that of --output_dir /tmp/model."""
    found: list[Path] = []
    for word in command[1:]:
        text = word.rpartition("=")[2]
        if text.startswith(("/", "../")) and os.path.exists(source_dir / text):
            path = (source_dir / text).resolve()
            is_covered = any(path.is_relative_to(other) for other in (source_dir, *kept, *found))
            if not is_covered and not source_dir.is_relative_to(path) and not path.is_relative_to("/dev"):
                found.append(path)
    return found


def _files_below(root: Path, kept: Collection[Path]) -> Iterator[tuple[Path, os.stat_result]]:
    if root.is_file():
        yield root, root.stat()
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if _is_searched(Path(parent, name), kept)]
        for name in names:
            with contextlib.suppress(OSError):  # It has just gone.
                yield Path(parent, name), Path(parent, name).lstat()


def _is_searched(folder: Path, kept: Collection[Path]) -> bool:
    try:
        return folder not in kept and not is_never_output(folder)
    except PermissionError:  # The program, which runs as we do, cannot have written there either.
        return False
