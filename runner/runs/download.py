"""Fetches a run's folder. An interrupted download goes on where it stopped, and every file is checked by hash."""

import contextlib
import hashlib
import shutil
from pathlib import Path

from ..contract.files import DRAFT_SUFFIX, Entry, make_room, sha256_of
from ..contract.run_folder import RECORD_NAME, WORK, require_free
from ..contract.stores import Store
from ..contract.threads import in_parallel
from ..errors import RankyardError


def download(store: Store, run_id: str, folder: Path) -> int:
    """Copy the run's files into the folder, and return how many bytes had to be fetched."""
    require_free(folder, run_id)
    files = {name: entry for name, entry in store.list().items() if not name.startswith(f"{WORK}/")}
    # The record goes first, as it tells a second try that the folder is this run's.
    first = _fetch(store, RECORD_NAME, files.pop(RECORD_NAME), folder)
    for name in files:  # All folders next, so that a file of the same name moves aside before it is written.
        make_room(folder, name)
    return first + sum(in_parallel(lambda name: _fetch(store, name, files[name], folder), files))


def _fetch(store: Store, name: str, entry: Entry, folder: Path) -> int:
    path, expected = make_room(folder, name), store.sha256(name)
    if expected and path.is_file() and sha256_of(path) == expected:
        return 0
    # Named by the version, so that the start of one version is never joined to the rest of another.
    version = hashlib.sha256(f"{name} {entry.version}".encode()).hexdigest()[:16]
    draft = path.with_name(f".{version}{DRAFT_SUFFIX}")
    fetched = 0
    for _ in range(3):
        with draft.open("ab") as file:
            start = file.tell()
            if start < entry.size or not start:
                if (source := store.open(name, start)) is None:  # A running job has pruned it.
                    draft.unlink()
                    return fetched
                with contextlib.closing(source):
                    shutil.copyfileobj(source, file, 1 << 20)
            fetched += file.tell() - start
        if not expected or sha256_of(draft) == expected:
            draft.replace(path)
            return fetched
        draft.unlink()
        expected = store.sha256(name)  # A running job may have written it anew.
    raise RankyardError(f"{name} does not match the hash that its node recorded, so the stored copy is damaged.")
