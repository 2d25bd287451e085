"""Code as it travels: reproducible archives, and the command that starts a container from one."""

import gzip
import io
import tarfile
from collections.abc import Mapping
from pathlib import Path

from .node import bootstrap

_RUNNER = Path(__file__).parent
_TRAVELLING = ("__init__.py", "errors.py", "node/**/*.py", "bert/**/*.py", "serve/**/*.py")


def archive(files: Mapping[str, Path], links: Mapping[str, str] | None = None) -> bytes:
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
        for name, target in sorted((links or {}).items()):
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            tar.addfile(entry)
    return buffer.getvalue()


def own_code() -> bytes:
    """The parts of rankyard that run in containers."""
    paths = [path for pattern in _TRAVELLING for path in _RUNNER.glob(pattern)]
    return archive({f"rankyard/runner/{path.relative_to(_RUNNER).as_posix()}": path for path in paths})


def bootstrap_command(spec_address: str, spec_sha256: str) -> list[str]:
    return ["python3", "-c", Path(bootstrap.__file__).read_text(), bootstrap.FORMAT, spec_address, spec_sha256]
