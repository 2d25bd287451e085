"""What makes a checkpoint whole, and how one is restored.

A program writes checkpoints/step-N/, then marks it with the file DONE, or with DONE.<rank>-of-<count> for each shard.
Each node uploads its part, and last a manifest of hashes. It is whole when its manifests hold every mark.
"""

import json
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import require_known_format
from .files import path_within, sha256_of
from .run_folder import METRICS
from .stores import ReadOnlyStore
from .threads import in_parallel

FORMAT = 1
MARK = re.compile(r"DONE(?:\.(\d+)-of-(\d+))?")
MANIFEST = re.compile(r"rankyard-manifest-\d+\.json")
_FILE = re.compile(r"(checkpoints/step-\d+/)(.+)", re.DOTALL)


@dataclass(frozen=True)
class Checkpoint:
    folder: str  # Such as checkpoints/step-30/.
    hashes: dict[str, set[str]]  # Several nodes may have written one name, and any of their copies will do.

    @property
    def step(self) -> int:
        return step_of(self.folder)


def step_of(folder: str) -> int:
    return int(folder.rstrip("/").rpartition("-")[2])


def by_checkpoint(names: Iterable[str]) -> dict[str, list[str]]:
    """The names within each checkpoint's folder, newest checkpoint first."""
    folders = defaultdict(list)
    for name in names:
        if found := _FILE.fullmatch(name):
            folders[found[1]].append(found[2])
    return dict(sorted(folders.items(), key=lambda item: -step_of(item[0])))


def manifest(node: int, attempt: int, hashes: dict[str, str]) -> tuple[str, bytes]:
    content = json.dumps({"format": FORMAT, "attempt": attempt, "files": hashes}, indent=1, sort_keys=True)
    return f"rankyard-manifest-{node}.json", content.encode()


def _has_every_mark(names: Collection[str]) -> bool:
    shards = defaultdict(set)
    for name in names:
        if mark := MARK.fullmatch(name):
            rank, count = int(mark[1] or 0), int(mark[2] or 1)  # A bare DONE is the only shard.
            shards[count].add(rank)
    return any(len({rank for rank in ranks if rank < count}) == count for count, ranks in shards.items())


def whole_checkpoints(store: ReadOnlyStore) -> Iterator[Checkpoint]:
    """Those whose manifests are complete, newest first. Their files are checked on restoring."""
    for folder, names in by_checkpoint(store.list("checkpoints/")).items():
        attempts: dict[int, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for name in filter(MANIFEST.fullmatch, names):
            try:
                found = json.loads(store.read(folder + name) or "")
            except ValueError:
                continue
            require_known_format(folder + name, found["format"], FORMAT)
            for file, digest in found["files"].items():
                attempts[found["attempt"]][file].add(digest)
        # Shards from two attempts never mix.
        if attempts and _has_every_mark(hashes := attempts[max(attempts)]):
            yield Checkpoint(folder, dict(hashes))


def newest_step(store: ReadOnlyStore) -> int | None:
    return next((checkpoint.step for checkpoint in whole_checkpoints(store)), None)


def restore(store: ReadOnlyStore, checkpoint: Checkpoint, run_dir: Path) -> str | None:
    """Fetch and verify a checkpoint. If it is damaged, leave nothing of it and say how."""
    held = store.list(checkpoint.folder)

    def fetch(name: str) -> str | None:
        if checkpoint.folder + name not in held:
            return f"{name} is missing"
        path = path_within(run_dir / checkpoint.folder, name)
        store.get(checkpoint.folder + name, path)
        return None if sha256_of(path) in checkpoint.hashes[name] else f"{name} does not match its hash"

    damage = next((fault for fault in in_parallel(fetch, checkpoint.hashes) if fault), None)
    if damage:
        shutil.rmtree(run_dir / checkpoint.folder, ignore_errors=True)
    return damage


def restore_newest(store: ReadOnlyStore, run_dir: Path, say: Callable[[str], None]) -> Checkpoint | None:
    for checkpoint in whole_checkpoints(store):
        if damage := restore(store, checkpoint, run_dir):
            say(f"Checkpoint step-{checkpoint.step} is damaged ({damage}), so trying the one before.")
            continue
        if (metrics := store.read(METRICS)) is not None:
            (run_dir / METRICS).write_bytes(trimmed(metrics, checkpoint.step))
        return checkpoint
    return None


def trimmed(metrics: bytes, step: int) -> bytes:
    """The lines of metrics.jsonl up to a step. The steps after it will be done again."""
    kept = []
    for line in metrics.splitlines():
        try:
            record = json.loads(line)
        except ValueError:
            continue  # Cut short when the node was lost.
        later = isinstance(record, dict) and isinstance(record.get("step"), int) and record["step"] > step
        if not later:
            kept.append(line + b"\n")
    return b"".join(kept)
