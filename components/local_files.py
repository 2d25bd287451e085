"""Files that the program makes for the providers. Each is named by its content, so a preview changes none in use."""

import contextlib
import hashlib
import shutil
import time
from pathlib import Path

import pulumi

from ..runner.contract.storage.files import replacing

FOLDER = Path(".rankyard")
_UNUSED_SECONDS = 86400  # No deploy that began before then is still running.


def place_for(kind: str, name: str) -> Path:
    """Where a file or a folder of this name goes, if it is not there yet. Others that have long been unused go."""
    folder = FOLDER / kind
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)  # A copy's own mode is that of git, which lets anyone read it.
    if not (ignore := FOLDER / ".gitignore").exists():
        ignore.write_text("*\n")
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # Another stack's program may be here too.
            if path.name == name:
                path.touch()
            elif path.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    return folder / name


def as_asset(content: bytes, suffix: str) -> tuple[pulumi.FileAsset, str]:
    """The content as an asset, of which the state holds only the path and the hash; and that hash."""
    sha256 = hashlib.sha256(content).hexdigest()
    if not (path := place_for("code", f"{sha256}.{suffix}")).exists():
        with replacing(path) as draft:
            draft.write_bytes(content)
    return pulumi.FileAsset(path.as_posix()), sha256
