"""Files on this machine: listing, hashing and replacing them safely."""

import contextlib
import hashlib
import os
import re
import stat
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...errors import RankyardError

DRAFT_SUFFIX = ".tmp"
DRAFT = re.compile(r"\.[0-9a-f]{16,32}\.tmp")  # One of our own, which no listing shows.
DISPLACED_SUFFIX = ".file"
_WORTH_REMEMBERING_BYTES = 4 << 20
_CLOCK_TICK_SECONDS = 2  # Of the coarsest file systems.
_making_room = threading.Lock()


class Entry(NamedTuple):
    size: int
    version: str  # Changes when the content does.


def read_text(path: Path) -> str:
    """A text file of the user's."""
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise RankyardError(f"{path} is not UTF-8 text (byte {error.start:,}). Save it as UTF-8.") from None


def sha256_of(path: Path, size: int = sys.maxsize) -> str:
    """The hash of a file, or of its first `size` bytes."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(min(size - file.tell(), 1 << 20)):
            digest.update(chunk)
    return digest.hexdigest()


def stamp_of(status: os.stat_result) -> str | None:
    """What any later change to the file changes. None if it is so new that a change might get the same times."""
    if abs(time.time() - status.st_ctime) < _CLOCK_TICK_SECONDS:
        return None
    return f"{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def remembered_sha256(path: Path, cache: Path) -> str:
    """A file's hash. That of a large file is kept in the folder `cache`, and used again until the file changes."""
    status = path.stat()
    if status.st_size < _WORTH_REMEMBERING_BYTES or not (stamp := stamp_of(status)):
        return sha256_of(path)
    note = cache / stamp
    if not note.exists() or not note.stat().st_size:
        with replacing(note) as draft:
            draft.write_text(sha256_of(path))
    return note.read_text()


def path_within(folder: Path, name: str) -> Path:
    """The path of a name inside a folder. An S3 key can be anything, so one such as ../../x is refused."""
    if name.startswith("/") or ".." in name.split("/"):
        raise RankyardError(f"The name {name} leads out of its folder. Rename that object.")
    return folder / name


@dataclass
class Tree:
    """What is below a folder, by names within it."""

    files: dict[str, Entry] = field(default_factory=dict)
    changed_at: dict[str, float] = field(default_factory=dict)  # Unlike its mtime, no program can set this back.
    unreadable: dict[str, str] = field(default_factory=dict)  # With the reason.


def entry_of(status: os.stat_result) -> Entry:
    return Entry(status.st_size, f"{status.st_mtime_ns}-{status.st_ino}")


def mtime_of(entry: Entry) -> float:
    """When a file on this machine was last written."""
    return int(entry.version.rpartition("-")[0]) / 1e9


def scan(folder: Path, wanted: Callable[[str, os.DirEntry[str]], bool] = lambda name, entry: True) -> Tree:
    """Everything below a folder, through links too. `wanted` is asked about each name; a folder's ends in a slash.

    Files may come and go meanwhile. One that has gone is left out, and any other that cannot be read is named.
    """
    tree = Tree()
    # Each folder, with the real paths on the way down to it.
    pending: list[tuple[str, tuple[str, ...]]] = [("", (os.path.realpath(folder),))]
    while pending:
        prefix, way = pending.pop()
        try:
            with os.scandir(way[-1]) as listing:
                entries = list(listing)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            tree.unreadable[prefix or "./"] = error.strerror or str(error)
            continue
        for entry in entries:
            name = prefix + entry.name
            try:
                status = entry.stat()
            except OSError as error:
                if os.path.lexists(entry.path) and wanted(name, entry):
                    is_link = os.path.islink(entry.path)
                    tree.unreadable[name] = "it is a link that leads nowhere" if is_link else str(error.strerror)
                continue
            is_folder = stat.S_ISDIR(status.st_mode)
            if DRAFT.fullmatch(entry.name) or not wanted(f"{name}/" if is_folder else name, entry):
                continue
            if stat.S_ISREG(status.st_mode):
                tree.files[name], tree.changed_at[name] = entry_of(status), status.st_ctime
            elif is_folder and not entry.is_symlink():
                pending.append((f"{name}/", (*way, entry.path)))
            elif is_folder:
                target = os.path.realpath(entry.path)
                if any(Path(above).is_relative_to(target) for above in way):
                    tree.unreadable[name] = "it is a link to a folder that holds it"
                else:
                    pending.append((f"{name}/", (*way, target)))
    return tree


def make_room(folder: Path, name: str) -> Path:
    """The path for a file of a store. In S3 a file and a folder can share a name; on disk the file gets a suffix."""
    path = path_within(folder, name)
    with _making_room:
        for parent in list(Path(name).parents)[:-1]:
            if (folder / parent).is_file():
                (folder / parent).replace(folder / f"{parent}{DISPLACED_SUFFIX}")
        path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(path.name + DISPLACED_SUFFIX) if path.is_dir() else path


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A name beside the path, which no listing shows and which is deleted afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{DRAFT_SUFFIX}")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the path's place once it is whole, so that a kill leaves no half of a file."""
    with draft_of(path) as draft:
        yield draft
        draft.replace(path)
