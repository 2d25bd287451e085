"""Copies files from this node to a store. A file that cannot be stored is noted, and holds up no other."""

import contextlib
import errno
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from ...contract.data.prepared import PREPARED_MARKER
from ...contract.run.layout import stored_name
from ...contract.run.own_files import put_own_file
from ...contract.storage.files import DRAFT_SUFFIX, Entry, scan, sha256_of
from ...contract.storage.stores import Store, is_transient
from ...contract.system.threads import in_parallel
from .scan import File

_MOST_FAILED_CALLS = 32  # In a row. The store is then taken to be out of reach, and the rest is left for the next try.
_MOST_TRIES = 3


class Errors(dict[str, Exception]):
    """What has failed to be stored, by name, and has not succeeded since."""

    def __init__(self) -> None:
        self._failures: Counter[str] = Counter()  # In a row, for each name.
        self._failed_calls = 0
        self.busy: dict[str, File] = {}

    def try_each(self, files: Mapping[str, File], work: Callable[[str, File], None]) -> None:
        def try_one(name: str) -> None:
            if self._failed_calls < _MOST_FAILED_CALLS:
                self.busy[name] = file = files[name]
                with self.noting(name):
                    work(name, file)
                self.busy.pop(name, None)
                if name in self and not file.path.is_file():  # The program has just deleted it.
                    self.forget(name)

        self._failed_calls = 0
        in_parallel(try_one, files)

    @contextlib.contextmanager
    def noting(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed_calls += is_transient(error)
            self[name] = error
            self._failures[name] += 1
        else:
            self._failed_calls = 0
            self.forget(name)

    def forget(self, name: str) -> None:
        self.pop(name, None)
        self._failures.pop(name, None)

    def may_pass(self, names: Iterable[str] | None = None) -> bool:
        """Whether any of them has failed, and is still worth waiting for."""
        errors = ((name, self.get(name)) for name in (list(self) if names is None else names))
        return any(error and (may_pass(error) or self._failures[name] < _MOST_TRIES) for name, error in errors)


def may_pass(error: Exception | None) -> bool:
    """A run's folder on this machine may be on a network disk, which has passing faults as S3 has."""
    return is_transient(error) or (isinstance(error, OSError) and error.errno in (errno.EIO, errno.ESTALE))


class Uploader:
    """Knows which files the store has, and which it refused."""

    def __init__(self, store: Store, spare: Path) -> None:
        """`spare` is a folder for short-lived copies."""
        self.store, self._spare = store, spare
        self.sent: dict[str, Entry] = {}
        self.hashes: dict[str, str] = {}
        self.errors = Errors()

    def changed(self, files: dict[str, File]) -> dict[str, File]:
        return {name: file for name, file in files.items() if self.sent.get(name) != file.entry}

    def send(self, files: dict[str, File], *, at_rest: bool) -> bool:
        """Send the files that have changed, and say whether all are stored. `at_rest` ones are not being written."""
        self.errors.try_each(self.changed(files), lambda name, file: self._send(name, file, at_rest))
        return not self.changed(files)

    def _send(self, name: str, file: File, at_rest: bool) -> None:
        with contextlib.ExitStack() as cleanup:
            path = file.path
            if not at_rest:  # A copy holds still, so that its hash is that of the bytes sent.
                spare = cleanup.enter_context(tempfile.TemporaryDirectory(dir=self._spare))
                path = Path(shutil.copyfile(path, Path(spare, "copy")))
            digest = sha256_of(path)
            if self.hashes.get(name) != digest:
                self.hashes.pop(name, None)  # If this fails midway, what the store has is unknown.
                self.put(name, path, digest)
        self.sent[name], self.hashes[name] = file.entry, digest

    def put(self, name: str, path: Path, digest: str) -> None:
        self.store.put(name, path, digest)

    def forget(self, name: str) -> None:
        self.sent.pop(name, None)
        self.hashes.pop(name, None)
        self.errors.forget(name)


class CheckpointUploader(Uploader):
    def put(self, name: str, path: Path, digest: str) -> None:
        put_own_file(self.store, stored_name(name), path, digest)


class PreparedUploader(Uploader):
    """Sends each folder of prepared data once it is whole, and its mark last."""

    def __init__(self, folder: Path, store: Store, stored_in: Mapping[str, str]) -> None:
        """`folder` has a folder for each source, by its name. `stored_in` says where in the store each goes."""
        super().__init__(store, folder.parent)
        self.folder, self._stored_in = folder, stored_in

    def name_in_store(self, name: str) -> str:
        source = name.rpartition("/")[0]
        return f"{self._stored_in[source]}/{name}"

    def put(self, name: str, path: Path, digest: str) -> None:
        self.store.put(self.name_in_store(name), path, digest)

    def _files(self, prefix: str = "") -> dict[str, File]:
        found = scan(self.folder / prefix, lambda name, _: not name.rstrip("/").endswith(DRAFT_SUFFIX)).files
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
