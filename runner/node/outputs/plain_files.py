"""Keeps the files that are in no recognised checkpoint, in an order that a kill at any moment cannot spoil.

A round first copies the files that replace stored ones, such as ckpt.pt. It then stores the new and the longer files,
such as a log, so that they are no older than those copies. Then it stores the copies, and last it deletes.
"""

import contextlib
import math
import os
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from ...contract.job.spec import Spec
from ...contract.run.checkpoints import by_checkpoint
from ...contract.run.index import Index
from ...contract.run.layout import METRICS, MODEL, stored_name
from ...contract.run.own_files import put_own_file
from ...contract.storage.files import Entry, entry_of, sha256_of
from ...contract.storage.stores import S3Store, Store
from ...contract.system.processes import open_for_writing
from ..context import NodeContext
from .owners import Owners
from .scan import File
from .stored_files import RESUMED, Stored, StoredFiles
from .uploader import Errors
from .versions import cut_to_whole_lines, extends, is_torn, may_be_cut_short

INDEX = "its index of files"
_SMALL_BYTES = 16 << 20
_BYTES_PER_SECOND = 1 << 20  # A larger file that keeps growing is sent again no faster than this.
_NOTICE_SECONDS = 3  # From the death of a process in the middle of a write, until this node knows of it.
_CLOCK_TICK_SECONDS = 0.02
Wanted = Callable[[str, File], bool]


def is_small(key: str, file: File) -> bool:
    return file.entry.size <= _SMALL_BYTES or key == METRICS


def goes_first(key: str, file: File) -> bool:
    return file.is_named or is_small(key, file)


class PlainFiles:
    """Two threads may send at once: one the files that go first, and one the others."""

    def __init__(
        self,
        spec: Spec,
        context: NodeContext,
        store: Store,
        stored: StoredFiles,
        owners: Owners,
        look: Callable[[], dict[str, File]],
        warn: Callable[[str], None],
    ) -> None:
        self._spec, self._context, self._store, self._look, self._warn = spec, context, store, look, warn
        self._stored, self._owners = stored, owners
        self.errors = Errors()
        self.interval: float = 15 if isinstance(store, S3Store) else 2
        self.trouble_at = math.inf  # When a rank first failed, or was told to stop.
        self.is_over = self._ended_well = False
        self._handled: dict[str, tuple[Entry, float]] = {}
        self._shared: set[str] = set()  # Another node owns the name, and this one has stored no copy.
        self._sent_at: dict[str, float] = {}
        self._gone: set[str] = set()
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def note_restored(self, earlier: Index, restored: dict[Path, Stored]) -> None:
        self._stored.earlier = earlier
        for key, file in self._look().items():
            if file.path in restored:
                self._stored.known[key], self._handled[key] = restored[file.path], (file.entry, file.changed_at)

    def note_end(self, *, ended_well: bool) -> None:
        """The ranks have stopped. Unless each ended well, the last files that they wrote may be cut short."""
        self.is_over, self._ended_well = True, ended_well
        for key in [key for key in self._handled if key in self._shared]:  # The owner's may have changed since.
            del self._handled[key]

    def changed(self, files: dict[str, File] | None = None) -> dict[str, File]:
        files, known = self._look() if files is None else files, self._stored.known
        changed = {key: file for key, file in files.items() if self._handled.get(key) != (file.entry, file.changed_at)}
        if any(key.startswith(MODEL) for key in changed):  # The rest of a resumed run's model then becomes this one's.
            lent = [key for key in files if (it := known.get(key)) and it.name.startswith(RESUMED) and self._owns(it)]
            changed |= {key: files[key] for key in lent}
        return changed

    def unstored(self) -> list[str]:
        return list(self.changed()) or ([] if self._stored.is_settled else [INDEX])

    def send(self, wanted: Wanted) -> bool:
        """One round. Says whether nothing failed that is worth waiting for."""
        with tempfile.TemporaryDirectory(dir=self._context.scratch) as spare:
            files = self._look()
            changed, copies = self._due(files, wanted), dict[str, tuple[File, Path, Stored]]()
            is_open = self._open_among(changed)

            def hold(key: str, file: File) -> None:
                if (stored := self._stored.known.get(key)) and not extends(file.path, stored.record):
                    replacing.add(key)
                    if content := self._version(key, file, key in is_open, spare):
                        copies[key] = file, content, stored

            def send_new(key: str, file: File) -> None:
                with self._locks[key]:
                    stored = self._stored.known.get(key)
                    if self._handled.get(key) == (file.entry, file.changed_at) and key not in changed:
                        return  # The other thread has sent it meanwhile.
                    if stored and not extends(file.path, stored.record):
                        return
                    if content := self._version(key, file, key in is_open, spare):
                        self._put(key, file, content, key in refused, key in unsettled)

            def send_copy(key: str, file: File) -> None:
                with self._locks[key]:
                    if self._stored.known.get(key) is copies[key][2]:
                        self._put(key, file, copies[key][1], key in refused, key in unsettled)

            replacing: set[str] = set()
            self.errors.try_each(changed, hold)
            first = changed
            if copies:
                files = self._look()
                first = self._due(files, lambda key, file: wanted(key, file) or is_small(key, file))
                is_open = self._open_among(first)
            first = {key: file for key, file in first.items() if key not in replacing}
            refused, unsettled = self._claim([*first, *copies]), self._unsettled(files)
            self._make_room_for(first)
            self.errors.try_each(first, send_new)
            self._save_index()
            is_clear = not self.errors.may_pass([*first, INDEX])
            if copies and (is_clear or self.is_over):
                self.errors.try_each({key: each[0] for key, each in copies.items()}, send_copy)
                self._save_index()
            return is_clear

    def _claim(self, keys: Collection[str]) -> set[str]:
        """Returns those that another node owns, as it does the names of which this one keeps a copy."""
        copied = {key for key in keys if (stored := self._stored.known.get(key)) and stored.record.copy_of}
        return copied | self._owners.claim([key for key in keys if key not in copied])

    def _due(self, files: dict[str, File], wanted: Wanted) -> dict[str, File]:
        waiting = set() if self.is_over else self._unsettled(files)
        return {key: file for key, file in self.changed(files).items() if wanted(key, file) and key not in waiting}

    def _unsettled(self, files: dict[str, File]) -> set[str]:
        """The files of folders that are named like checkpoints, and may be half of one."""
        now = min(time.time(), self.trouble_at)
        folders = [] if self._ended_well else [keys for path, keys in by_checkpoint(files).items() if path[-1] == "/"]
        young = [keys for keys in folders if max(files[key].changed_at for key in keys) > now - self.interval]
        return {key for keys in young for key in keys}

    def _open_among(self, files: dict[str, File]) -> set[str]:
        paths = open_for_writing() if files and not self.is_over else set()
        names = {os.path.basename(path) for path in paths}
        maybe = (key for key, file in files.items() if file.link or file.path.name in names)
        return {key for key in maybe if os.path.realpath(files[key].path) in paths}

    def _version(self, key: str, file: File, is_open: bool, spare: str) -> Path | None:
        """The file, or a copy of it that holds still. None if it is not fit to store yet."""
        stored, age = self._stored.known.get(key), time.time() - file.changed_at
        if self.is_over or not (stored or is_open or is_small(key, file) or age < _NOTICE_SECONDS):
            content = file.path  # A large new file needs no room for a copy. See `_put`.
        else:
            is_large = stored and stored.record.size > _SMALL_BYTES
            is_soon = is_large and time.monotonic() < self._sent_at.get(key, 0) + file.entry.size / _BYTES_PER_SECOND
            if stored and is_soon and (is_open or extends(file.path, stored.record)):
                return None
            content = Path(shutil.copy(file.path, tempfile.mkdtemp(dir=spare)))
            has_changed = entry_of(file.path.stat()) != file.entry
            if is_open or has_changed:
                is_longer = stored and extends(content, stored.record)
                if (is_longer or not (stored and stored.record.size)) and (cut_to_whole_lines(content) or is_longer):
                    return content
                if has_changed or age < self.interval or (stored and file.entry.size < stored.record.size):
                    return None
        if self._ended_well:
            return content
        if not stored:
            return None if not self.is_over and age < self.interval and is_torn(content) else content
        is_shorter = may_be_cut_short(file.entry.size, stored.record)
        if is_shorter and not self.is_over:
            time.sleep(max(file.changed_at + _NOTICE_SECONDS - time.time(), 0))
        if not is_torn(content) and not (is_shorter and self.trouble_at < file.changed_at + _NOTICE_SECONDS):
            return content
        if self.is_over:
            put_own_file(self._store, f"{stored.name}.unfinished", content, sha256_of(content))
            self._handled[key] = file.entry, file.changed_at
            self._warn(
                f"The program stopped as it wrote {key}, so the version before stays. The last is {key}.unfinished."
            )
        return None

    def _put(self, key: str, file: File, content: Path, is_refused: bool, is_unsettled: bool) -> None:
        stored, began, digest = self._stored.known.get(key), time.time(), sha256_of(content)
        has_copy = bool(stored and stored.record.copy_of)
        is_same = bool(stored and stored.record.sha256 == digest and not stored.name.startswith(RESUMED))
        if is_refused and not has_copy and not is_same:
            theirs = self._store.sha256(stored_name(key))
            if theirs == digest or (theirs is None and not self.is_over):  # Theirs may yet turn out to be the same.
                self._shared.add(key)
                if theirs:
                    self._handled[key] = file.entry, file.changed_at
                return
        is_whole = not is_unsettled and (self._ended_well or not is_torn(content))
        if not is_same:
            self._stored.put(key, file, content, digest, as_copy=is_refused, is_whole=is_whole)
        self._shared.discard(key)
        self._sent_at[key] = time.monotonic()
        if content == file.path and not self.is_over and entry_of(content.stat()) != file.entry:
            self._stored.delete([key])  # It changed on its way, so what arrived may be no version of it.
        elif self.is_over or (
            file.changed_at < began - _CLOCK_TICK_SECONDS and content.stat().st_size >= file.entry.size
        ):
            self._handled[key] = file.entry, file.changed_at
        if content != file.path:
            content.unlink()

    def _stored_until(self) -> float:
        """When the oldest new file was written that is not stored yet. `done` must not come back without its data."""
        known = self._stored.known
        new = {key: file for key, file in self.changed().items() if key not in known and key not in self._shared}
        new = {key: file for key, file in new.items() if not isinstance(self.errors.get(key), UnicodeError)}
        if self.errors.may_pass(new) and not self.is_over:  # It may be a log, which is newer than it appeared.
            return 0
        return min((file.changed_at for file in new.values()), default=math.inf)

    def _save_index(self) -> None:
        with self.errors.noting(INDEX):
            self._stored.save(self._stored_until)

    def follow_deletions(self, *, succeeded: bool = False) -> None:
        """Only once all that might take their place is stored. After a failure, only the old names of renamed files."""
        gone = self._missing()
        if self.is_over and not succeeded:
            known = self._stored.known
            kept = {each.record.sha256 for key, each in known.items() if key not in gone}
            due = {key for key in gone if known[key].record.sha256 in kept}
        else:
            due = gone if self.is_over else gone & self._gone if self.trouble_at == math.inf else set()
        self._gone = gone
        if due and self._stored.is_settled and self._stored_until() == math.inf and not self.errors.may_pass():
            self._delete(due)

    def _missing(self) -> set[str]:
        files, known = self._look(), dict(self._stored.known)
        for key in [key for key in self.errors if key not in files and key != INDEX]:
            self.errors.forget(key)
        absent = (key for key in known.keys() - files.keys() if self._owns(known[key]))
        return {key for key in absent if not os.path.isfile(self._stored.path_of(known[key].record))}

    def _owns(self, stored: Stored) -> bool:
        """The main node takes over from those that have left."""
        node = stored.record.node
        return self._context.node == (node if node < self._spec.nodes else 0)

    def _make_room_for(self, new: Collection[str]) -> None:
        """A name that was a file may now be a folder, or the reverse."""
        known, new = self._stored.known, [key for key in new if key not in self._stored.known]
        if not (new and known):
            return
        folders = {parent for key in new for parent in _parents(key)}
        files = set(new)
        in_the_way = {key for key in list(known) if key in folders or not files.isdisjoint(_parents(key))}
        if in_the_way and (due := in_the_way & self._missing()):
            self._delete(due)

    def _delete(self, keys: set[str]) -> None:
        with self._holding(keys):
            known = self._stored.known
            originals = [key for key in keys if key in known and not known[key].record.copy_of]
            refused = self._owners.claim(originals)
            for key in keys:
                self._handled.pop(key, None)
            for key in refused:  # Another node has written it since.
                del known[key]
            self._stored.delete(keys - refused)
            self._save_index()
            self._owners.release([key for key in originals if key not in refused])

    @contextlib.contextmanager
    def _holding(self, keys: set[str]) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            for key in sorted(keys):
                held.enter_context(self._locks[key])
            yield


def _parents(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name
