"""The hashes of many files on this machine. None is read again until it changes, however small it is."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ..base.folders import cache_folder
from ..contract.storage.files import remembered_sha256, stamp_of
from ..contract.system.threads import in_parallel
from .inputs import LocalInput
from .notes import read_note, write_note

CONTENT_DIGEST = "content of "  # With an input's name, among the digests of a run on this machine.
_LARGEST_HASHED, _SAMPLE_BYTES = 64 << 20, 1 << 20


def hash_file(path: Path) -> str:
    return remembered_sha256(path, cache_folder() / "hashes")


def hash_files(paths: Mapping[str, str | Path]) -> dict[str, str]:
    """Each file's hash, under the same key as its path."""
    # One note for each folder, as a note for each small file would be no quicker to read than the file.
    notes: dict[str, dict[str, list[str]]] = {}
    changes: dict[str, dict[str, list[str]]] = defaultdict(dict)
    hashes, unknown = {}, {}
    for key, path in paths.items():
        folder, name = os.path.split(path)
        if folder not in notes:
            notes[folder] = read_note(_note_of(folder)) or {}
        stamp, noted = stamp_of(os.stat(path)), notes[folder].get(name)
        if noted and noted[0] == stamp:
            hashes[key] = noted[1]
        else:
            unknown[key] = stamp
    hashes.update(zip(unknown, in_parallel(lambda key: hash_file(Path(paths[key])), unknown), strict=True))
    for key, stamp in unknown.items():
        if stamp:
            folder, name = os.path.split(paths[key])
            changes[folder][name] = [stamp, hashes[key]]
    for folder, changed in changes.items():
        write_note(_note_of(folder), notes[folder] | changed)
    return {key: hashes[key] for key in paths}


def content_digest(given: LocalInput) -> str:
    """Of its files' names and contents. Of a large file only the size and three pieces count, so that it is quick."""
    files, digest = given.files(), hashlib.sha256()
    sizes = {name: path.stat().st_size for name, path in files.items()}
    small = hash_files({name: path for name, path in files.items() if sizes[name] <= _LARGEST_HASHED})
    for name, path in files.items():
        digest.update(repr((name, sizes[name], small.get(name))).encode())
        if name not in small:
            with path.open("rb") as file:
                for start in (0, sizes[name] // 2, sizes[name] - _SAMPLE_BYTES):
                    file.seek(start)
                    digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def _note_of(folder: str) -> str:
    return f"hashes/folder-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]}"
