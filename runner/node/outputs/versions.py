"""Tells a version of a file that is fit to store from one that the program has not finished writing."""

import os
import zipfile
from pathlib import Path

from ...contract.run.index import StoredFile
from ...contract.storage.files import sha256_of

_BLOCK_BYTES = 4096
_LONGEST_LINE_BYTES = 1 << 20


def extends(path: Path, stored: StoredFile) -> bool:
    """Whether the file is the stored one with more after it."""
    return 0 < stored.size < path.stat().st_size and sha256_of(path, stored.size) == stored.sha256


def cut_to_whole_lines(path: Path) -> bool:
    """Take a half-written line off a copy of a growing text. Says whether it is one, with a line to keep."""
    with path.open("r+b") as file:
        if b"\0" in file.read(_BLOCK_BYTES):
            return False
        start = file.seek(max(file.seek(0, os.SEEK_END) - _LONGEST_LINE_BYTES, 0))
        if (end := file.read().rfind(b"\n")) >= 0:
            file.truncate(start + end + 1)
        return end >= 0


def is_torn(path: Path) -> bool:
    """Whether it is a zip file without its end, as torch.save and NumPy leave when they are stopped."""
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" and not zipfile.is_zipfile(file)


def may_be_cut_short(size: int, stored: StoredFile) -> bool:
    """A small file is written in one call, so it is either empty or whole."""
    return size < stored.size and not 0 < size < _BLOCK_BYTES
