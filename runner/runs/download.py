"""Fetches a run's folder. An interrupted download goes on where it stopped, and every file is checked by hash."""

import contextlib
import errno
import filecmp
import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ..base.terminal import say, shortened
from ..contract.run.layout import OWN_FILES, RECORD_NAME, WORK, require_free
from ..contract.run.own_files import OwnFiles, record_own_files
from ..contract.storage.files import DISPLACED_SUFFIX, DRAFT_SUFFIX, Entry, make_room, sha256_of
from ..contract.storage.stores import Store
from ..contract.system.threads import in_parallel
from ..errors import RankyardError, did_you_mean


class NotInRun(RankyardError):
    """What was asked for by name."""


def download(store: Store, run_id: str, folder: Path, only: Sequence[str] = ()) -> int:
    """Copy the run's files, or its record and those at or below `only`. Returns how many bytes had to be fetched."""
    require_free(folder, run_id)
    if os.path.realpath(store.address) == os.path.realpath(folder):
        return 0
    files = {name: entry for name, entry in store.list().items() if name.partition("/")[0] not in (WORK, OWN_FILES)}
    if only:
        files = _chosen(files, only, run_id)
    own, written = OwnFiles(folder), list[str]()
    try:
        return _fetch_all(store, files, folder, own, written)
    finally:
        if written:
            with contextlib.suppress(OSError):  # Without the record, `delete` asks.
                record_own_files(folder, written)


def _chosen(files: dict[str, Entry], only: Sequence[str], run_id: str) -> dict[str, Entry]:
    chosen = {RECORD_NAME: files[RECORD_NAME]}
    for path in only:
        if not (found := {name: each for name, each in files.items() if PurePosixPath(name).is_relative_to(path)}):
            tops = {name.partition("/")[0] for name in files}
            raise NotInRun(f"--only is {path}, but run {run_id} has no such file or folder. {did_you_mean(path, tops)}")
        chosen |= found
    return chosen


def _fetch_all(store: Store, files: dict[str, Entry], folder: Path, own: OwnFiles, written: list[str]) -> int:
    """Adds the name of each file that is then the run's to `written`."""
    # A hidden folder that is there already, such as .git, is the user's. A new file in it could be executed.
    tops = {name.partition("/")[0] for name in files if name.startswith(".") and "/" in name}
    users = tuple(f"{top}/" for top in tops if os.path.lexists(folder / top) and not own.has_files_in(top))
    faults = {name: f"{name} would go into a folder of yours." for name in files if name.startswith(users)}
    files = {name: entry for name, entry in files.items() if name not in faults}

    def fetch(name: str, entry: Entry) -> int:
        try:
            path = make_room(folder, name)
            if path != folder / name and name + DISPLACED_SUFFIX in files:
                raise RankyardError(f"A folder has the name {name}, and a file {name}{DISPLACED_SUFFIX}.")
            size = _fetch(store, name, entry, path, is_own=path.relative_to(folder).as_posix() in own)
            written.append(name)
            return size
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


def _fetch(store: Store, name: str, entry: Entry, path: Path, *, is_own: bool) -> int:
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
            if not is_own and os.path.lexists(path) and not filecmp.cmp(draft, path, shallow=False):
                draft.unlink()
                raise RankyardError(f"{path} is not as it was fetched, and is never overwritten. Move it away.")
            draft.replace(path)
            return fetched
        draft.unlink()
        expected = store.sha256(name)  # A running job may have written it anew.
    raise RankyardError(f"{name} does not match the hash that its node recorded, so the stored copy is damaged.")
