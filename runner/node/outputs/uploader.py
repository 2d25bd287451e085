"""Copies files from this node to a store. A file that cannot be stored is noted, and holds up no other."""

import contextlib
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from ...contract.data.prepared import PREPARED_MARKER
from ...contract.run.layout import stored_name
from ...contract.run.own_files import note_stored
from ...contract.storage.files import Entry, scan, sha256_of
from ...contract.storage.stores import FolderStore, Store, is_transient
from ...contract.system.threads import in_parallel
from .scan import File

_MOST_FAILED_CALLS = 32  # In a row. The store is then taken to be out of reach, and the rest is left for the next try.


class Uploader:
    """Knows which files the store has, and which it refused."""

    def __init__(self, store: Store, spare: Path) -> None:
        """`spare` is a folder for short-lived copies."""
        self.store, self._spare = store, spare
        self.sent: dict[str, Entry] = {}
        self.hashes: dict[str, str] = {}
        self.errors: dict[str, Exception] = {}
        self.failures: Counter[str] = Counter()  # In a row, for each file.
        self.sending = False
        self._failed_calls = 0

    def changed(self, files: dict[str, File]) -> dict[str, File]:
        return {name: file for name, file in files.items() if self.sent.get(name) != file.entry}

    def send(self, files: dict[str, File], *, at_rest: bool) -> bool:
        """Send the files that have changed, and say whether all are stored. `at_rest` ones are not being written."""
        changed = self.changed(files)
        self.sending, self._failed_calls = bool(changed), 0
        try:
            return all(in_parallel(lambda name: self._send(name, changed[name], at_rest), changed))
        finally:
            self.sending = False

    def _send(self, name: str, file: File, at_rest: bool) -> bool:
        if self._failed_calls >= _MOST_FAILED_CALLS:
            return False
        try:
            with contextlib.ExitStack() as cleanup:
                path = file.path
                if not at_rest:  # A copy holds still, so that its hash is that of the bytes sent.
                    spare = cleanup.enter_context(tempfile.TemporaryDirectory(dir=self._spare))
                    path = Path(shutil.copyfile(path, Path(spare, "copy")))
                digest = sha256_of(path)
                if self.hashes.get(name) != digest:
                    self.hashes.pop(name, None)  # If this fails midway, what the store has is unknown.
                    self.store.put(self.name_in_store(name), path, digest)
        except Exception as error:
            if is_transient(error):
                self._failed_calls += 1
            if file.path.is_file():  # Otherwise the program has just deleted it.
                self.errors[name] = error
                self.failures[name] += 1
            return False
        self._failed_calls = 0
        self.sent[name], self.hashes[name] = file.entry, digest
        self.errors.pop(name, None)
        del self.failures[name]
        return True

    def name_in_store(self, name: str) -> str:
        return name

    def forget(self, name: str) -> None:
        for known in (self.sent, self.hashes, self.errors):
            known.pop(name, None)


class ProgramUploader(Uploader):
    """Uploads the program's own files, which must not take the place of the launcher's."""

    def send(self, files: dict[str, File], *, at_rest: bool) -> bool:
        if isinstance(self.store, FolderStore) and (new := files.keys() - self.sent.keys()):
            note_stored(self.store.folder, map(stored_name, new))
        return super().send(files, at_rest=at_rest)

    def name_in_store(self, name: str) -> str:
        return stored_name(name)


class PreparedUploader(Uploader):
    """Sends each folder of prepared data once it is whole, and its mark last."""

    def __init__(self, folder: Path, store: Store, stored_in: Mapping[str, str]) -> None:
        """`folder` has a folder for each source, by its name. `stored_in` says where in the store each goes."""
        super().__init__(store, folder.parent)
        self.folder, self._stored_in = folder, stored_in

    def name_in_store(self, name: str) -> str:
        source = name.rpartition("/")[0]
        return f"{self._stored_in[source]}/{name}"

    def _files(self, prefix: str = "") -> dict[str, File]:
        found = scan(self.folder / prefix).files
        return {prefix + name: File(self.folder / prefix / name, entry) for name, entry in found.items()}

    def skip(self, sources: Iterable[str]) -> None:
        """The store has these sources' files already."""
        self.sent = {name: file.entry for source in sources for name, file in self._files(f"{source}/").items()}

    def _unsent_marks(self) -> dict[str, File]:
        """The marks yet to be sent, in order: a sweep takes the last to mean that the input is prepared."""
        changed = self.changed(self._files())
        marks = (f"{source}/{PREPARED_MARKER}" for source in self._stored_in)
        return {mark: changed[mark] for mark in marks if mark in changed}

    def upload(self) -> None:
        for mark, file in self._unsent_marks().items():
            inside = self._files(mark.removesuffix(PREPARED_MARKER))
            inside.pop(mark, None)
            if self.send(inside, at_rest=True):
                self.send({mark: file}, at_rest=True)

    def missing(self) -> list[str]:
        """The source files whose prepared data is not stored."""
        return [mark.removesuffix(f"/{PREPARED_MARKER}") for mark in self._unsent_marks()]
