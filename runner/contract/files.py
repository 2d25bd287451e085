"""Files on this machine: listing, hashing and replacing them safely."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import RankyardError

DRAFT_SUFFIX = ".tmp"
_WORTH_REMEMBERING_BYTES = 4 << 20


class Entry(NamedTuple):
    size: int
    version: str  # Changes when the content does.


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def remembered_sha256(path: Path, cache: Path) -> str:
    """A file's hash. That of a large file is kept in the folder `cache`, and used again until the file changes."""
    status = path.stat()
    if status.st_size < _WORTH_REMEMBERING_BYTES:
        return sha256_of(path)
    note = cache / f"{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    if not note.exists() or not note.stat().st_size:
        with replacing(note) as draft:
            draft.write_text(sha256_of(path))
    return note.read_text()


def path_within(folder: Path, name: str) -> Path:
    """The path of a name inside a folder. An S3 key can be anything, so one such as ../../x is refused."""
    if name.startswith("/") or ".." in name.split("/"):
        raise RankyardError(f"The name {name} leads out of its folder. Rename that object.")
    return folder / name


def finished_files(folder: Path) -> dict[str, Entry]:
    """The files below a folder, less drafts, which end in .tmp. Files may come and go meanwhile."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.endswith(DRAFT_SUFFIX)]
        for path in (Path(parent, name) for name in names if not name.endswith(DRAFT_SUFFIX)):
            with contextlib.suppress(FileNotFoundError):
                if path.is_file():
                    status = path.stat()
                    version = f"{status.st_mtime_ns}-{status.st_ino}"
                    found[path.relative_to(folder).as_posix()] = Entry(status.st_size, version)
    return found


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the path's place once it is whole, so that a kill leaves no half of a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{DRAFT_SUFFIX}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
