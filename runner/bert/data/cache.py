"""Finds each source of an input among the prepared ones, and prepares those that are missing or damaged."""

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...contract.data.prepared import PREPARED_MARKER, is_intact
from ...contract.storage.files import remembered_sha256
from ...errors import RankyardError
from ..input_names import names_of
from ..reading.files import Source, find_sources, sources_at
from ..settings import Settings, flag
from ..tasks.task import Task
from .facts import InputFacts, sources_that_agree
from .shards import Shard
from .tokenising import write_shard
from .vocabulary import Vocabulary

_PROGRESS_SECONDS = 15


@dataclass(frozen=True)
class PreparedInput:
    shards: list[Shard]  # In the order of their inputs, and within one of their sources' names.
    facts: InputFacts

    @classmethod
    def joined(cls, parts: Sequence["PreparedInput"]) -> "PreparedInput":
        shards = [shard for part in parts for shard in part.shards]
        return cls(shards, InputFacts.joined([part.facts for part in parts]))

    def text_keys(self) -> NDArray[np.uint64]:
        """A hash of each row's text. Packed text has no rows."""
        return np.concatenate([shard.text_keys for shard in self.shards])

    def fingerprint(self) -> str:
        """Changes when the rows do, or their tokens."""
        hashes = [json.loads((each.folder / PREPARED_MARKER).read_bytes()) for each in self.shards]
        content = [[each.get(name) for name in ("tokens.bin", "corpus.jsonl")] for each in hashes]
        return hashlib.sha256(
            json.dumps([content, [each.content_hashes() for each in self.shards]]).encode()
        ).hexdigest()


def has_input(role: str) -> bool:
    return f"RANKYARD_INPUT_{role.upper()}" in os.environ


def is_staged(name: str) -> bool:
    """On a stack the supervisor chooses the files, stages what is prepared already, and uploads what is added here."""
    return f"RANKYARD_PREPARED_{name.upper()}" in os.environ


def prepare_input(role: str, task: Task, vocabulary: Vocabulary, settings: Settings) -> PreparedInput:
    """Prepare all of the job's `data`, or of its `eval_data`. Ranks that share a disk do the work once."""
    names = names_of(role, (name.partition("RANKYARD_INPUT_")[2].lower() for name in os.environ))
    return PreparedInput.joined([_prepare_one(name, task, vocabulary, settings) for name in names])


def _prepare_one(name: str, task: Task, vocabulary: Vocabulary, settings: Settings) -> PreparedInput:
    settings = settings.for_input(name)
    raw = Path(os.environ[f"RANKYARD_INPUT_{name.upper()}"])
    if not is_staged(name):
        sources, passed_over = find_sources(raw, task=settings.task, split=settings.split or "train")
        if not sources:
            raise RankyardError(f"{flag(name)} has no data files. Name a file, or a folder or glob with some in it.")
        return prepare_sources(name, sources, passed_over, task, vocabulary, settings)
    choice = json.loads(Path(os.environ[f"RANKYARD_CHOICE_{name.upper()}"]).read_text())
    paths = {
        source: {file: raw if choice["single"] else raw / file for file in files}
        for source, files in choice["sources"].items()
    }
    staged = Path(os.environ[f"RANKYARD_PREPARED_{name.upper()}"])
    return prepare_sources(name, sources_at(paths), choice["passed_over"], task, vocabulary, settings, staged)


def prepare_sources(
    name: str,
    sources: Sequence[Source],
    passed_over: dict[str, str],
    task: Task,
    vocabulary: Vocabulary,
    settings: Settings,
    staged: Path | None = None,
) -> PreparedInput:
    """Prepare these sources in this machine's cache, or below `staged`, whose folders the supervisor has checked."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rankyard", "prepared")
    hash_of = partial(remembered_sha256, cache=root / "hashes")
    last_report = time.monotonic()

    def progress(rows: int) -> None:
        nonlocal last_report
        if time.monotonic() - last_report > _PROGRESS_SECONDS:
            last_report = time.monotonic()
            print(f"tokenising {source.name}: {rows:,} rows", flush=True)

    shards = []
    for source in sources:
        if staged:
            folder = staged / source.name
        else:
            with _locked(root / "hashes"):  # One rank reads a large file, and the others find its hash.
                contents = [hash_of(data_file.path) for data_file in source.files]
            key = json.dumps([settings.preparation(vocabulary.fingerprint), source.kind, contents])
            folder = root / hashlib.sha256(key.encode()).hexdigest()[:32]
        with _locked(folder):
            is_done = (folder / PREPARED_MARKER).exists()
            if is_done and not staged and not is_intact(folder, hash_of):
                print(f"The prepared copy of {source.name} is damaged, so it is prepared again.", flush=True)
                is_done = False
            if not is_done:
                write_shard(source, folder, task, vocabulary, settings, progress)
            shards.append(Shard.open(folder, source.name))
    shards = [shards[n] for n in sources_that_agree([shard.facts for shard in shards], passed_over, settings)]
    return PreparedInput(shards, InputFacts(name, [shard.facts for shard in shards], passed_over))


@contextmanager
def _locked(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield folder
    finally:
        os.close(handle)
