"""Which files in a folder on this machine are the run's own. The user may keep others there, and other runs.

Nodes name each file in a journal before they store it. The run's end, or a download's, records the size and time of
each. Only a file that still has those is ever deleted or overwritten.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..records import DamagedRecord, decode
from ..storage.files import DISPLACED_SUFFIX, DRAFT
from ..storage.stores import FolderStore, Store
from .layout import OWN_FILES, RECORD_NAME, WORK, is_launchers_own

_JOURNAL = f"{WORK}/stored.jsonl"
_MANIFEST_OR_DRAFT = re.compile(
    rf"checkpoints/(rankyard-manifests/[^/]+|step-\d+/rankyard-manifest-\d+)\.json|(.*/)?{DRAFT.pattern}"
)


def put_own_file(store: Store, name: str, path: Path, sha256: str) -> None:
    """Store a program's file. If the disk is too full for the journal it will count as the user's, which is no loss."""
    if isinstance(store, FolderStore):
        with contextlib.suppress(OSError), (store.folder / _JOURNAL).open("ab", buffering=0) as journal:
            journal.write(json.dumps(name).encode() + b"\n")
    store.put(name, path, sha256)


def record_own_files(folder: Path, written: Iterable[str] = ()) -> None:
    """Add these files and the journal's to the record. A run that continues in its folder has one already."""
    store, names = FolderStore(folder), [RECORD_NAME, *written]
    for line in (store.read(_JOURNAL) or b"").splitlines():
        with contextlib.suppress(ValueError):  # Cut short by a full disk.
            names.append(json.loads(line))
    earlier = _read(folder)
    names = [name + DISPLACED_SUFFIX if os.path.isdir(folder / name) else name for name in names]
    stamps = earlier | {name: stamp for name in names if (stamp := _stamp(folder / name))}
    store.write(OWN_FILES, json.dumps(stamps, sort_keys=True).encode())


class OwnFiles:
    def __init__(self, folder: Path) -> None:
        self._folder, self._stamps = folder, _read(folder)
        # A run that was killed, or is of an earlier release, has no record. In a copy, the times are not the record's.
        self.is_recorded = self._is_unchanged(RECORD_NAME)

    def __contains__(self, name: str) -> bool:
        return is_launchers_own(name) or bool(_MANIFEST_OR_DRAFT.fullmatch(name)) or self._is_unchanged(name)

    def has_files_in(self, folder: str) -> bool:
        return any(name.startswith(f"{folder}/") for name in self._stamps)

    def _is_unchanged(self, name: str) -> bool:
        return name in self._stamps and self._stamps[name] == _stamp(self._folder / name)


def _read(folder: Path) -> dict[str, str]:
    try:
        return decode(dict[str, str], FolderStore(folder).read(OWN_FILES))
    except DamagedRecord:
        return {}


def _stamp(path: Path) -> str | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return f"{status.st_size}-{status.st_mtime_ns}"
