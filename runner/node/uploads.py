"""Copies what the ranks write on this node to where it is kept."""

import contextlib
import re
import shutil
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from ..contract import checkpoints
from ..contract.files import Entry, finished_files, sha256_of
from ..contract.inputs import PREPARED_MARKER
from ..contract.run_folder import METRICS
from ..contract.stores import Store
from ..contract.threads import in_parallel

_LAUNCHERS_OWN = re.compile(r"run\.json|attempts/\d+\.json|\.rankyard/.*")
_BYTES_PER_SECOND = 1 << 20  # A file that keeps changing, such as a log, is sent again no faster than this.


class Uploader:
    """One folder, and which of its files the store already has."""

    def __init__(self, folder: Path, store: Store) -> None:
        self.folder, self.store = folder, store
        self._sent: dict[str, Entry] = {}
        self._hashes: dict[str, str] = {}
        self.sending = False

    def skip_present_files(self) -> None:
        """Count the files that are here now as sent, since they came from the store."""
        self._sent = finished_files(self.folder)

    def _name_in_store(self, name: str) -> str:
        return name

    def _send(self, names: Iterable[str], files: dict[str, Entry], at_rest: bool) -> bool:
        """Send those that changed, and say whether all still existed. `at_rest` files are no longer being written."""

        def send(name: str) -> bool:
            path = self.folder / name
            try:
                with contextlib.ExitStack() as cleanup:
                    if not at_rest:  # A copy holds still, so that its hash is that of the bytes sent.
                        spare = cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.folder.parent))
                        path = Path(shutil.copyfile(path, Path(spare, "copy")))
                    digest = sha256_of(path)
                    self.store.put(self._name_in_store(name), path, digest)
            except Exception:
                if (self.folder / name).exists():
                    raise
                return False
            self._sent[name], self._hashes[name] = files[name], digest
            return True

        changed = [name for name in names if self._sent.get(name) != files[name]]
        self.sending = bool(changed)
        try:
            return all(in_parallel(send, changed))
        finally:
            self.sending = False

    def upload(self, final: bool) -> None:
        """Send each prepared folder once it is whole, and its mark last."""
        files = finished_files(self.folder)
        for mark in [name for name in files if name.endswith(f"/{PREPARED_MARKER}") and name not in self._sent]:
            folder = mark.removesuffix(PREPARED_MARKER)
            inside = {folder + name: entry for name, entry in finished_files(self.folder / folder).items()}
            if self._send(inside.keys() - {mark}, inside, at_rest=True):
                self._send([mark], files, at_rest=True)


class RunUploader(Uploader):
    """The run's folder: checkpoints as soon as they are marked, and the rest every so often."""

    def __init__(self, folder: Path, store: Store, *, node: int, attempt: int, interval: float, built_in: bool) -> None:
        super().__init__(folder, store)
        self._node, self._attempt, self._interval, self._built_in = node, attempt, interval, built_in
        self._due: dict[str, float] = {}
        self._committed: dict[str, dict[str, Entry]] = {}

    def skip_present_checkpoints(self) -> None:
        """Count the checkpoints that are here now as sent, since they were restored from the store."""
        files = finished_files(self.folder)
        for folder, names in checkpoints.by_checkpoint(files).items():
            self._committed[folder] = {name: files[folder + name] for name in names}
            self._sent |= {folder + name: files[folder + name] for name in names}

    def _name_in_store(self, name: str) -> str:
        return f"program/{name}" if _LAUNCHERS_OWN.fullmatch(name) else name

    def upload(self, final: bool) -> None:
        # Checkpoints go first, as time may be short.
        for folder, names in checkpoints.by_checkpoint(finished_files(self.folder)).items():
            if marks := set(filter(checkpoints.MARK.fullmatch, names)):
                self._commit(folder, marks)
        files, now = finished_files(self.folder), time.monotonic()
        changed = [name for name, entry in files.items() if self._sent.get(name) != entry]
        for name in changed:
            self._due.setdefault(name, now + max(self._interval, self._size_sent(name) / _BYTES_PER_SECOND))
        due = [name for name in changed if final or self._due[name] <= now]
        self._send(due, files, at_rest=final)
        self._due = {name: self._due[name] for name in set(changed) - set(due)}
        self._prune(files)

    def _size_sent(self, name: str) -> int:
        return self._sent[name].size if name in self._sent else 0

    def _commit(self, folder: str, marks: set[str]) -> None:
        """Send a marked checkpoint, and then this node's manifest, which makes it count."""
        # Looked at after the marks were seen, so every file of the checkpoint is here and complete.
        inside = finished_files(self.folder / folder)
        inside = {
            name: entry for name, entry in inside.items() if name in marks or not checkpoints.MARK.fullmatch(name)
        }
        if self._committed.get(folder) == inside:
            return
        files = {folder + name: entry for name, entry in inside.items()}
        if not self._send(files, files, at_rest=True):
            return
        # A resumed run keeps the metrics up to its checkpoint, so they must be stored before it counts.
        if (self.folder / METRICS).exists():
            self._send([METRICS], finished_files(self.folder), at_rest=False)
        hashes = {name: self._hashes.get(folder + name) or sha256_of(self.folder / folder / name) for name in inside}
        name, content = checkpoints.manifest(self._node, self._attempt, hashes)
        self.store.write(folder + name, content)
        self._committed[folder] = inside

    def _prune(self, files: dict[str, Entry]) -> None:
        """Follow the program's deletions, but never past the newest checkpoint that the store has whole."""
        deleted = checkpoints.by_checkpoint(self._sent).keys() - checkpoints.by_checkpoint(files).keys()
        if not deleted or (newest := checkpoints.newest_step(self.store)) is None:
            return
        deleted = {folder for folder in deleted if checkpoints.step_of(folder) < newest}
        # Our trainer keeps only its newest few, so what earlier attempts left below them goes too.
        up_to = max(map(checkpoints.step_of, deleted), default=-1) if self._built_in else -1
        for folder, names in checkpoints.by_checkpoint(self.store.list("checkpoints/")).items():
            if folder in deleted or checkpoints.step_of(folder) <= up_to:
                for name in sorted(names, key=lambda name: not checkpoints.MANIFEST.fullmatch(name)):
                    self.store.delete(folder + name)
        self._sent = {name: entry for name, entry in self._sent.items() if not name.startswith(tuple(deleted))}
