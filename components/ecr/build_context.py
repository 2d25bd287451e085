"""A copy of an image's build context that is the same on every machine.

Docker's provider hashes the context's path and its files' modes. Those differ with where rankyard is installed and
with each person's umask, so a teammate would see every image as changed.
"""

import hashlib
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from ...runner.contract.storage.files import sha256_of
from ...runner.contract.storage.key_files import is_key_file
from ...runner.images.fingerprint import ignored_by_docker

COPIES = Path(".rankyard", "images")


class BuildContext(NamedTuple):
    folder: str
    dockerfile: str
    digest: str  # Of the names and contents.


def copy_context(name: str, context: Path | None, dockerfile: Path) -> BuildContext:
    """Copy what .dockerignore leaves of `context`, less key files, below the working directory. None is empty."""
    root = COPIES / name
    shutil.rmtree(root, ignore_errors=True)
    (root / "context").mkdir(parents=True)
    (COPIES.parent / ".gitignore").write_text("*\n")
    sources = {"Dockerfile": dockerfile}
    if context:
        sources |= {f"context/{file}": context / file for file in _files(context, dockerfile)}
    digest = hashlib.sha256()
    for relative, source in sorted(sources.items()):
        copy = root / relative
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() and source != dockerfile:
            copy.symlink_to(content := os.readlink(source))
        else:
            mode = 0o755 if source.stat().st_mode & 0o100 else 0o644  # As git keeps them.
            shutil.copyfile(source, copy).chmod(mode)
            content = f"{mode} {sha256_of(copy)}"
        digest.update(os.fsencode(f"{relative}\0{content}\0"))
    for folder, _, _ in os.walk(root):
        os.chmod(folder, 0o755)
    return BuildContext((root / "context").as_posix(), (root / "Dockerfile").as_posix(), digest.hexdigest())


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
        elif path.is_dir() and path.name != COPIES.parts[0] and (has_exceptions or not ignored.match_file(name)):
            waiting += path.iterdir()
    return found
