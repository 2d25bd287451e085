"""The archives in which code travels to the nodes."""

import functools
import gzip
import hashlib
import io
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from ...errors import RankyardError
from .files import path_within


def archive(files: Mapping[str, Path], links: Mapping[str, str] | None = None, folders: Iterable[str] = ()) -> bytes:
    """A tar.gz whose bytes depend only on the names, the contents and which files are executable."""
    buffer = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=3, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as tar,
    ):
        for name, path in sorted(files.items()):
            entry, content = tarfile.TarInfo(name), path.read_bytes()
            entry.size, entry.mode = len(content), 0o755 if path.stat().st_mode & 0o100 else 0o644
            tar.addfile(entry, io.BytesIO(content))
        for name in sorted(folders):
            entry = tarfile.TarInfo(name)
            entry.type = tarfile.DIRTYPE
            tar.addfile(entry)
        for name, target in sorted((links or {}).items()):
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            tar.addfile(entry)
    return buffer.getvalue()


def hashes_in(content: bytes) -> dict[str, str]:
    """The hash of each of the archive's files, by name."""
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        files = ((member.name, archive.extractfile(member)) for member in archive if member.isfile())
        return {name: hashlib.sha256(file.read()).hexdigest() for name, file in files if file}


def unpack(content: bytes, folder: Path) -> dict[str, str]:
    """Files, folders and links only, and all of them inside the folder. Returns the hash of each file, by name."""
    root, hashes = folder.resolve(), {}

    def require_inside(path: Path) -> None:
        if not path.resolve().is_relative_to(root):
            raise RankyardError(f"{path} in the source leads out of its folder. Remove that link.")

    @functools.cache
    def make(parent: Path) -> None:
        require_inside(parent)
        parent.mkdir(parents=True, exist_ok=True)

    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for member in archive:
            path = path_within(root, member.name)
            make(path if member.isdir() else path.parent)
            if not member.isdir():
                path.unlink(missing_ok=True)  # So that nothing is written through a link.
            if member.issym():
                require_inside(path.parent / member.linkname)
                path.symlink_to(member.linkname)
            elif member.isfile() and (file := archive.extractfile(member)):
                path.write_bytes(data := file.read())
                path.chmod(member.mode & 0o755)
                hashes[member.name] = hashlib.sha256(data).hexdigest()
    return hashes
