"""A copy of an image's build context that is the same on every machine.

Docker's provider hashes the context's path and its files' modes. Those differ with where rankyard is installed and
with each person's umask, so a teammate would see every image as changed.
"""

import contextlib
import hashlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from ...runner.contract.storage.files import sha256_of
from ...runner.contract.storage.key_files import is_key_file
from ...runner.images.fingerprint import ignored_by_docker
from ..local_files import FOLDER, place_for


class BuildContext(NamedTuple):
    folder: str  # Its path has the hash of the files' names and contents.
    dockerfile: str


def copy_context(context: Path | None, dockerfile: Path) -> BuildContext:
    """Copy what .dockerignore leaves of `context`, less key files, below the working directory. None is empty."""
    sources = {"Dockerfile": dockerfile.resolve()}
    if context:
        sources |= {f"context/{file}": context / file for file in _files(context, dockerfile)}
    root = place_for("images", _digest(sources))
    if not root.exists():
        draft = Path(tempfile.mkdtemp(dir=root.parent))
        _copy(sources, draft)
        root = root.with_name(_digest({name: draft / name for name in sources}))  # A file may have changed since.
        with contextlib.suppress(OSError):  # Another stack's program has just made the same.
            draft.rename(root)
        shutil.rmtree(draft, ignore_errors=True)
    return BuildContext((root / "context").as_posix(), (root / "Dockerfile").as_posix())


def _mode(path: Path) -> int:
    return 0o755 if path.stat().st_mode & 0o100 else 0o644  # As git keeps them.


def _digest(files: dict[str, Path]) -> str:
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        content = os.readlink(path) if path.is_symlink() else f"{_mode(path)} {sha256_of(path)}"
        digest.update(os.fsencode(f"{name}\0{content}\0"))
    return digest.hexdigest()[:32]


def _copy(files: dict[str, Path], root: Path) -> None:
    (root / "context").mkdir()
    for name, source in files.items():
        copy = root / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            copy.symlink_to(os.readlink(source))
        else:
            shutil.copyfile(source, copy).chmod(_mode(source))
    for folder, _, _ in os.walk(root):
        os.chmod(folder, 0o755)


def _files(context: Path, dockerfile: Path) -> list[str]:
    ignored = ignored_by_docker(context, dockerfile)
    has_exceptions = any(rule.include is False for rule in ignored.patterns)
    found, waiting = [], list(context.iterdir())
    while waiting:
        path = waiting.pop()
        name = path.relative_to(context).as_posix()
        if is_key_file(path.absolute()):
            continue
        if path.is_symlink() or path.is_file():
            found += [] if ignored.match_file(name) else [name]
        elif path.is_dir() and path.name != FOLDER.name and (has_exceptions or not ignored.match_file(name)):
            waiting += path.iterdir()
    return found
