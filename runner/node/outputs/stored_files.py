"""This node's plain files in the store: it puts and deletes them, and keeps the node's index."""

import math
import stat
import tempfile
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from ...contract.run import checkpoints
from ...contract.run.index import Index, StoredFile
from ...contract.run.layout import EARLIER, stored_name
from ...contract.run.own_files import put_own_file
from ...contract.storage.files import mtime_of
from ...contract.storage.stores import Store
from ..context import NodeContext
from .scan import File, RunFiles

RESUMED = f"{EARLIER}/resumed/"  # Above the resumed run's model/, until this run writes there.


@dataclass(frozen=True)
class Stored:
    name: str  # In the store.
    record: StoredFile


class StoredFiles:
    """Files go by their names in a look. Several threads may call it, each for other files."""

    def __init__(self, context: NodeContext, files: RunFiles, store: Store, say: Callable[[str], None]) -> None:
        self._context, self._files, self._store, self._say = context, files, store, say
        self.known: dict[str, Stored] = {}  # What this node has stored, or was given back.
        self.earlier = Index()  # The run's files when the attempt began.
        self._index, self._is_saved = Index(), True
        self._unlisted: dict[str, float] = {}  # By when each was written.
        self._doomed: list[str] = []
        self._checked: set[str] = set()
        self._lock = threading.Lock()

    @property
    def is_settled(self) -> bool:
        """Whether the store's index says all that it ever will about these files."""
        return self._is_saved and not self._doomed and min(self._unlisted.values(), default=math.inf) == math.inf

    def path_of(self, record: StoredFile) -> Path:
        return self._files.root(record.in_source) / record.path

    def put(self, key: str, file: File, content: Path, digest: str, *, as_copy: bool, is_whole: bool = True) -> None:
        """`content` is the file or a copy of it. One that is not whole is kept, but never comes back."""
        context, before = self._context, self.known.get(key)
        name = stored_name(f"{key}.node-{context.node}" if as_copy else key)
        is_new = not before or before.name != name
        if before and not is_new and before.record.sha256 == digest:
            return
        if is_new:
            self._save_earlier(name, digest)
        put_own_file(self._store, name, content, digest)
        root = self._files.root(file.in_source)
        path = file.path.relative_to(root).as_posix() if file.path.is_relative_to(root) else str(file.path)
        status = content.stat()
        record = StoredFile(
            path,
            file.in_source,
            digest,
            status.st_size,
            mtime_of(file.entry),
            stat.S_IMODE(status.st_mode),
            context.node,
            context.attempt,
            replaces=self._files.source_hashes.get(path) if file.in_source else None,
            copy_of=stored_name(key) if as_copy else None,
            link=file.link,
        )
        with self._lock:
            self.known[key] = Stored(name, record)
            if before and before.name.startswith(RESUMED):
                self._drop(before.name)
            if key in self._unlisted or not before:
                self._unlisted[key] = min(self._unlisted.get(key, math.inf), file.changed_at if is_whole else math.inf)
            else:
                self._index.files[name], self._is_saved = record, False

    def _save_earlier(self, name: str, digest: str) -> None:
        """What an earlier attempt stored, and this one was not given, moves aside before it is overwritten."""
        attempt, listed = self._context.attempt, self.earlier.files.get(name)
        if attempt == 1 or name in self._checked or (not listed and checkpoints.by_checkpoint([name])):
            return
        if (found := self._store.sha256(name)) not in (None, digest):
            aside = f"{EARLIER}/attempt-{listed.attempt if listed else attempt - 1}/{name}"
            with tempfile.TemporaryDirectory(dir=self._context.scratch) as spare:
                self._store.get(name, Path(spare, "copy"))
                put_own_file(self._store, aside, Path(spare, "copy"), str(found))
            self._say(f"{name} is written anew, so what an earlier attempt stored is kept as {aside}.")
        self._checked.add(name)

    def delete(self, keys: Collection[str]) -> None:
        """They leave the store with the next `save`. A recognised checkpoint's files only leave the index."""
        spared = checkpoints.with_manifests(self._store, keys)
        with self._lock:
            for key in keys:
                self._unlisted.pop(key, None)
                if stored := self.known.pop(key, None):
                    self._drop(stored.name, is_spared=key in spared)

    def _drop(self, name: str, is_spared: bool = False) -> None:
        self._index.files.pop(name, None)
        if name in self.earlier.files and name not in self._index.deleted:
            self._index.deleted.append(name)
        self._doomed += [] if is_spared else [name]
        self._is_saved = False

    def save(self, stored_until: Callable[[], float]) -> None:
        """List each new file that is older than all those that are yet to be stored, and then delete."""
        with self._lock:
            until = stored_until() if self._unlisted else 0
            for key in [key for key, written in self._unlisted.items() if written < until]:
                del self._unlisted[key]
                self._index.files[self.known[key].name], self._is_saved = self.known[key].record, False
            if not self._is_saved:
                self._index.save(self._store, self._context.attempt, self._context.node)
                self._is_saved = True
            alive = {stored.name for stored in list(self.known.values())} if self._doomed else set()
            self._store.delete_many([name for name in self._doomed if name not in alive])
            self._doomed = []
