"""Finds each file of an input among the prepared ones, and prepares those that are missing."""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...contract.files import remembered_sha256
from ...errors import RankyardError
from ..settings import Settings, flag
from .files import Source, find_sources
from .shards import Shard, write_shard
from .vocabulary import Vocabulary

_PROGRESS_SECONDS = 15


def has_input(name: str) -> bool:
    return any(f"RANKYARD_{kind}_{name.upper()}" in os.environ for kind in ("INPUT", "PREPARED"))


def prepare_input(name: str, vocabulary: Vocabulary, settings: Settings, *, may_be_empty: bool = False) -> list[Shard]:
    """The input's shards, in the order of their files' names. Ranks that share a disk do the work once."""
    raw, staged = (os.environ.get(f"RANKYARD_{kind}_{name.upper()}") for kind in ("INPUT", "PREPARED"))
    # On a stack the supervisor stages what is prepared already, and uploads what is added here.
    folders = {done.parent.relative_to(staged).as_posix(): done.parent for done in _whole(staged)} if staged else {}
    told: set[str] = set()
    last_report = time.monotonic()

    def notify(message: str) -> None:
        if (choice := message.rpartition(": text from")[2]) not in told:  # Once for a thousand files alike.
            told.add(choice)
            print(message, flush=True)

    def progress(rows: int) -> None:
        nonlocal last_report
        if time.monotonic() - last_report > _PROGRESS_SECONDS:
            last_report = time.monotonic()
            print(f"tokenising {source.name}: {rows:,} rows", flush=True)

    for source in find_sources(Path(raw)) if raw else []:
        folder = Path(staged, source.name) if staged else _cached(source, settings.preparation(vocabulary.fingerprint))
        with _locked(folder):
            if not (folder / "DONE").exists():
                write_shard(source, folder, vocabulary, settings, notify, progress)
        folders[source.name] = folder
    if not folders and not may_be_empty:
        raise RankyardError(f"{flag(name)} has no data files. Name a file, or a folder or glob with some in it.")
    return [Shard.open(folder, file) for file, folder in sorted(folders.items())]


def _whole(staged: str) -> Iterator[Path]:
    return (path for path in Path(staged).rglob("DONE") if path.is_file())


def _cached(source: Source, preparation: str) -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rankyard", "prepared")
    with _locked(root / "hashes") as hashes:  # One rank reads a large file, and the others find its hash.
        content = remembered_sha256(source.path, hashes)
    key = f"{preparation} {source.format} {source.gzipped} {content}"
    return root / hashlib.sha256(key.encode()).hexdigest()[:32]


@contextmanager
def _locked(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield folder
    finally:
        os.close(handle)
