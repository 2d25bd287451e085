"""The archives in which code travels to the nodes."""

import gzip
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


def holds_files_of(folder: Path, content: bytes) -> bool:
    """Whether the folder has each of the archive's files, unchanged. It may have others."""
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                path = path_within(folder, member.name)
                if not path.is_file() or path.read_bytes() != file.read():
                    return False
    return folder.is_dir()


def unpack(content: bytes, folder: Path) -> None:
    """Files, folders and links only, and all of them inside the folder."""
    root = folder.resolve()
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for member in archive:
            path = path_within(root, member.name)
            target = path.parent / member.linkname if member.issym() else path
            if not all(place.resolve().is_relative_to(root) for place in (path, target)):
                raise RankyardError(f"{member.name} in the source leads out of its folder. Remove that link.")
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
            elif member.isdir():
                path.mkdir(exist_ok=True)
            elif member.isfile() and (file := archive.extractfile(member)):
                path.write_bytes(file.read())
                path.chmod(member.mode & 0o755)
