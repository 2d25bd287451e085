"""rankyard-index/ in the run's folder: which of the program's files are stored, and where each of them goes back.

An attempt's main node starts it with attempt-N.json, the files that the run has so far. Each node then keeps
attempt-N-node-M.json, what it has stored and deleted since. Recognised checkpoints have manifests instead.
"""

import re
from dataclasses import dataclass, field

from ..records import decode, dump
from ..storage.stores import ReadOnlyStore, Store
from ..system.threads import in_parallel
from .layout import FINISHED_SHARDS, INDEXES

_NAME = re.compile(rf"{INDEXES}/attempt-(\d+)(-node-\d+)?\.json")
_WEIGHTS = re.compile(r"(?i)checkpoint|ckpt|\.(pt|pth|bin|safetensors|npz|pkl|h5|keras|msgpack)$")


@dataclass(frozen=True)
class StoredFile:
    path: str  # In the source folder or in $RANKYARD_RUN_DIR. It is absolute for a file outside the workspace.
    in_source: bool
    sha256: str
    size: int
    mtime: float
    mode: int
    node: int
    attempt: int  # 0 if it came from the run that this one resumes.
    replaces: str | None = None  # The hash of the source's own file at that path.
    copy_of: str | None = None  # The name that another node owns, if this is a different copy beside it.
    link: list[str] | None = None  # The path and the target of the link within the workspace that leads to it.


@dataclass
class Index:
    files: dict[str, StoredFile] = field(default_factory=dict)  # By name in the run's folder.
    deleted: list[str] = field(default_factory=list)
    format: int = 1

    def save(self, store: Store, attempt: int, node: int | None = None) -> None:
        store.write(f"{INDEXES}/attempt-{attempt}{'' if node is None else f'-node-{node}'}.json", dump(self))

    def duplicates(self) -> list[str]:
        """The copies that have turned out to be the same as their owners'."""
        originals = ((name, self.files.get(each.copy_of)) for name, each in self.files.items() if each.copy_of)
        return [name for name, original in originals if original and original.sha256 == self.files[name].sha256]


def index_names(store: ReadOnlyStore) -> tuple[list[str], list[str]]:
    """The names of the last attempt's indexes, with its start first, and those of the earlier attempts'."""
    found = [each for name in store.list(f"{INDEXES}/") if (each := _NAME.fullmatch(name))]
    found.sort(key=lambda each: each[2] or "")
    last = max((int(each[1]) for each in found), default=0)
    return [each[0] for each in found if int(each[1]) == last], [each[0] for each in found if int(each[1]) < last]


def read_index(store: ReadOnlyStore) -> Index | None:
    """The run's files as they were last stored. None if it has no index, as in releases before 0.3."""
    names = index_names(store)[0]
    contents = zip(names, in_parallel(store.read, names), strict=True)
    parts = {name: decode(Index, content, name) for name, content in contents if content}  # Or it has just gone.
    deleted = {name for part in parts.values() for name in part.deleted}
    files: dict[str, StoredFile] = {}
    for name, part in parts.items():
        is_start = "-node-" not in name
        files |= {stored: file for stored, file in part.files.items() if not (is_start and stored in deleted)}
    return Index(files) if parts else None


def last_to_save(store: ReadOnlyStore) -> int:
    """The last attempt to store answers, or what looks like weights in no checkpoint. Logs grow without progress."""
    files = (read_index(store) or Index()).files
    saved = (each for name, each in files.items() if _WEIGHTS.search(name) or name.startswith(FINISHED_SHARDS))
    return max((each.attempt for each in saved), default=0)
