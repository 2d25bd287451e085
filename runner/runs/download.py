"""Fetches a run's folder. An interrupted download goes on where it stopped, and every file is checked by hash."""

import contextlib
import errno
import hashlib
import os
import shutil
from pathlib import Path, PurePosixPath

from ..base.terminal import say, shortened
from ..contract.files import DISPLACED_SUFFIX, DRAFT_SUFFIX, Entry, make_room, sha256_of
from ..contract.run_folder import RECORD_NAME, WORK, require_free
from ..contract.stores import Store
from ..contract.threads import in_parallel
from ..errors import RankyardError


def download(store: Store, run_id: str, folder: Path) -> int:
    """Copy the run's files into the folder, and return how many bytes had to be fetched."""
    require_free(folder, run_id)
    files = {name: entry for name, entry in store.list().items() if not name.startswith(f"{WORK}/")}
    faults: dict[str, str] = {}

    def fetch(name: str, entry: Entry) -> int:
        try:
            path = make_room(folder, name)
            if path != folder / name and name + DISPLACED_SUFFIX in files:
                raise RankyardError(f"A folder has the name {name}, and a file {name}{DISPLACED_SUFFIX}.")
            return _fetch(store, name, entry, path)
        except RankyardError as error:
            faults[name] = str(error)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:  # Any other would stop the rest too.
                raise
            faults[name] = f"The name {shortened(name)} is too long for this disk."
        return 0

    # The record goes first, as it tells a second try that the folder is this run's.
    fetched = fetch(RECORD_NAME, files.pop(RECORD_NAME))
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents}
    displaced = {name for name in folders if os.path.isfile(folder / name)}
    for name in files:  # All folders next, so that a file of the same name moves aside before it is written.
        with contextlib.suppress(RankyardError, OSError):  # Fetching it meets the same fault.
            make_room(folder, name)
    fetched += sum(in_parallel(lambda name: fetch(name, files[name]), files))
    displaced |= {name for name in files if os.path.isdir(folder / name)}
    for name in sorted(displaced - faults.keys()):
        say(f"The file {name} is kept as {name}{DISPLACED_SUFFIX}, because a folder has its name.")
    if faults:
        listed = "".join(f"\n  {faults[name]}" for name in sorted(faults)[:20])
        raise RankyardError(f"{len(faults):,} file(s) of {store.address} were not fetched; all others were:{listed}")
    return fetched


def _fetch(store: Store, name: str, entry: Entry, path: Path) -> int:
    expected = store.sha256(name)
    if expected and path.is_file() and sha256_of(path) == expected:
        return 0
    # Named by the version, so that the start of one version is never joined to the rest of another.
    version = hashlib.sha256(os.fsencode(f"{name} {entry.version}")).hexdigest()[:16]
    draft = path.with_name(f".{version}{DRAFT_SUFFIX}")
    fetched = 0
    for _ in range(3):
        with draft.open("ab") as file:
            start = file.tell()
            if start < entry.size or not start:
                if (source := store.open(name, start)) is None:  # A running job has pruned it.
                    draft.unlink()
                    say(f"{name} was deleted from the run before it could be fetched.")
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
