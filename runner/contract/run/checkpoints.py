"""Where checkpoints lie in a run's folder, what makes one whole, and how one is fetched.

A program writes checkpoints/step-N/, then marks it with the file DONE, or with DONE.<rank>-of-<count> for each shard.
Those of frameworks are known by their own names. Each node uploads its part, and last a manifest of hashes. A
checkpoint is whole when its manifests together hold every mark, or all that the framework writes.
"""

import contextlib
import hashlib
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..control.membership import Membership
from ..records import DamagedRecord, decode
from ..storage.files import path_within, sha256_of
from ..storage.stores import ReadOnlyStore
from ..system.threads import in_parallel
from .checkpoint_formats import TRAINER_STATE, is_whole_trainer_checkpoint
from .layout import BEST_STEP

FORMAT = 1
MARK = re.compile(r"DONE(?:\.(\d+)-of-(\d+))?")
# A framework's checkpoint can lie anywhere, so its manifests are kept apart, where one listing finds them all.
MANIFESTS = "checkpoints/rankyard-manifests/"
_OWN_MANIFEST = re.compile(r"(checkpoints/step-(\d+)/)rankyard-manifest-\d+\.json")
_FRAMEWORK_MANIFEST = re.compile(rf"{MANIFESTS}(\w+)-step-(\d+)-attempt-(\d+)-node-\d+\.json")
_KINDS = {
    "marked": re.compile(r"checkpoints/step-(\d{1,18})/"),
    "trainer": re.compile(r"(?:.*?/)??checkpoint-(\d{1,18})/", re.DOTALL),
    "lightning": re.compile(r".*\.ckpt\Z", re.DOTALL),
}


@dataclass(frozen=True)
class Checkpoint:
    path: str  # In the run's folder, such as checkpoints/step-30/, out/checkpoint-30/ or out/last.ckpt.
    step: int
    hashes: dict[str, set[str]]  # By name within `folder`. Several nodes may have written one, and any copy will do.
    in_source: bool = False  # The program wrote it in its source folder, and not in $RANKYARD_RUN_DIR.
    manifests: list[str] = field(default_factory=list)

    @property
    def folder(self) -> str:
        return folder_of(self.path)

    @property
    def label(self) -> str:
        """What to call it in a message."""
        return f"step-{self.step}" if kind_of(self.path) == "marked" else self.path.rstrip("/")


@dataclass(frozen=True)
class _Manifest:
    """One node's part of a checkpoint. The last three are stored only if the manifest is not in its folder."""

    attempt: int
    files: dict[str, str]
    path: str | None = None
    nodes: int = 1
    in_source: bool = False
    format: int = FORMAT


@dataclass(frozen=True)
class _BestStep:
    step: int | None = None
    is_kept: bool = False


@dataclass(frozen=True)
class _TrainerState:
    best_model_checkpoint: str


def folder_of(path: str) -> str:
    """The folder that holds a checkpoint's files. It is empty or ends in a slash."""
    return path[: path.rfind("/") + 1]


def kind_of(path: str) -> str:
    return next(kind for kind, pattern in _KINDS.items() if pattern.fullmatch(path))


def step_in_name(path: str) -> int | None:
    """A checkpoint's step, by its name. None for Lightning's, whose name need not tell."""
    return int(path.rstrip("/").rpartition("-")[2]) if path.endswith("/") else None


def by_checkpoint(names: Iterable[str]) -> dict[str, list[str]]:
    """The names that lie where a checkpoint would, by that checkpoint's path."""
    paths = defaultdict(list)
    for name in names:
        for pattern in _KINDS.values():
            if found := pattern.match(name):
                paths[found[0]].append(name)
                break
    return dict(paths)


def _path_hash(path: str) -> str:
    return hashlib.sha256(path.encode(errors="surrogateescape")).hexdigest()[:16]


def manifest(
    path: str, step: int, hashes: dict[str, str], *, node: int, nodes: int, attempt: int, in_source: bool
) -> tuple[str, bytes]:
    """The name and the content of one node's manifest."""
    values: dict[str, Any] = {"format": FORMAT, "attempt": attempt, "files": hashes}
    name = f"{path}rankyard-manifest-{node}.json"
    if kind_of(path) != "marked" or in_source:
        name = f"{MANIFESTS}{_path_hash(path)}-step-{step}-attempt-{attempt}-node-{node}.json"
        values |= {"path": path, "nodes": nodes, "in_source": in_source}
    return name, json.dumps(values, indent=1, sort_keys=True).encode()


def manifests_of(path: str, names: Iterable[str]) -> list[str]:
    """Those among the names that are manifests of the checkpoint at this path."""
    prefixes = (f"{path}rankyard-manifest-", f"{MANIFESTS}{_path_hash(path)}-")
    return [name for name in names if name.startswith(prefixes)]


def with_manifests(store: ReadOnlyStore, names: Iterable[str]) -> set[str]:
    """Those among the names that belong to a recognised checkpoint, whole or not, and so are no plain files."""
    groups = by_checkpoint(names)
    manifests = [name for name in store.list("checkpoints/") if "rankyard-manifest" in name] if groups else []
    return {name for path, inside in groups.items() if manifests_of(path, manifests) for name in inside}


def is_whole(path: str, names: Collection[str], nodes: int) -> bool:
    """Whether the parts that nodes have finished, with these names within its folder, make up the checkpoint."""
    kind = kind_of(path)
    if kind == "trainer":
        return is_whole_trainer_checkpoint(names, nodes)
    if kind == "lightning":
        return True
    shards = defaultdict(set)
    for name in names:
        if mark := MARK.fullmatch(name):
            rank, count = int(mark[1] or 0), int(mark[2] or 1)  # A bare DONE is the only shard.
            shards[count].add(rank)
    return any(len({rank for rank in ranks if rank < count}) == count for count, ranks in shards.items())


def whole_checkpoints(store: ReadOnlyStore) -> Iterator[Checkpoint]:
    """The checkpoints whose manifests are complete, marked ones first, newest first. Fetching checks the files."""
    groups: dict[tuple[bool, int, int, str], list[str]] = defaultdict(list)
    for name in store.list("checkpoints/"):
        if own := _OWN_MANIFEST.fullmatch(name):
            groups[True, int(own[2]), 0, own[1]].append(name)
        elif other := _FRAMEWORK_MANIFEST.fullmatch(name):
            groups[False, int(other[2]), int(other[3]), other[1]].append(name)
    membership = (Membership.read(store) if groups else None) or Membership()
    for (_, step, _, folder), names in sorted(groups.items(), reverse=True):
        manifests = [each for each in _read_manifests(store, names) if membership.counts(each.attempt, step)]
        if not manifests:
            continue
        attempt = max(found.attempt for found in manifests)  # Shards from two attempts never mix.
        hashes = defaultdict(set)
        for found in manifests:
            if found.attempt == attempt:
                for file, digest in found.files.items():
                    hashes[file].add(digest)
        first = manifests[0]
        path = first.path or folder
        if is_whole(path, hashes, first.nodes):
            yield Checkpoint(path, step, dict(hashes), first.in_source, names)


def _read_manifests(store: ReadOnlyStore, names: list[str]) -> list[_Manifest]:
    manifests = []
    for name in names:
        with contextlib.suppress(DamagedRecord):  # Or it has just been pruned. Without it the checkpoint is not whole.
            manifests.append(decode(_Manifest, store.read(name), name))
    return manifests


def newest_step(store: ReadOnlyStore) -> int | None:
    return next((checkpoint.step for checkpoint in whole_checkpoints(store)), None)


def kept_as_best(store: ReadOnlyStore, step: int) -> str | None:
    """The checkpoint that the trainer's --best had chosen when it saved this step."""
    name = f"checkpoints/step-{step}/{BEST_STEP}"
    best = decode(_BestStep, store.read(name) or b"{}", name)
    return f"checkpoints/step-{best.step}/" if best.is_kept else None


def parent_of(path: str) -> str:
    return posixpath.dirname(path.rstrip("/"))


def best_named_by(store: ReadOnlyStore, checkpoint: Checkpoint) -> str | None:
    """The path of the checkpoint that was the best when this one was saved."""
    try:
        if kind_of(checkpoint.path) != "trainer":
            return kept_as_best(store, checkpoint.step)
        named = decode(_TrainerState, store.read(checkpoint.path + TRAINER_STATE)).best_model_checkpoint
    except DamagedRecord:  # It names none.
        return None
    return posixpath.join(parent_of(checkpoint.path), posixpath.basename(named.rstrip("/")), "")


def fetch(store: ReadOnlyStore, checkpoint: Checkpoint, root: Path) -> str | None:
    """Copy what is lacking of a checkpoint to its path below `root`, and verify it. If it is damaged, say how."""
    stored = store.list(checkpoint.folder)

    def fetch_file(name: str) -> str | None:
        if checkpoint.folder + name not in stored:
            return f"{name} is missing"
        path = path_within(root, checkpoint.folder + name)
        if path.is_file() and sha256_of(path) in checkpoint.hashes[name]:
            return None
        store.get(checkpoint.folder + name, path)
        return None if sha256_of(path) in checkpoint.hashes[name] else f"{name} does not match its hash"

    return next((fault for fault in in_parallel(fetch_file, checkpoint.hashes) if fault), None)


def trimmed(metrics: bytes, step: int) -> bytes:
    """The lines of metrics.jsonl up to a step. The steps after it will be done again."""
    kept = []
    for line in metrics.splitlines():
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            continue  # Cut short when the node was lost.
        later = isinstance(record, dict) and isinstance(record.get("step"), int) and record["step"] > step
        if not later:
            kept.append(line + b"\n")
    return b"".join(kept)
