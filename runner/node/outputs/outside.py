"""Finds a model that the program saved outside its workspace, on a container's own disk, which goes with the node."""

import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from ...contract.job.patterns import is_cache, is_core_dump, is_excluded, is_never_output
from ...contract.storage.files import scan
from ...contract.storage.key_files import is_key_file
from .scan import File

OUTSIDE = "outside/"  # In the run's folder, above their absolute paths.
_LARGE_BYTES = 1 << 20
_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/sbin", "/etc", "/run", "/var/cache", "/var/lib", "/var/log")


def files_outside(since: float, exclude: Collection[str], root: Path = Path("/")) -> dict[str, File]:
    """The large files that are new since then. So that a model is whole, the new ones beside them count too."""
    disk, ours = root.stat().st_dev, os.path.join(tempfile.gettempdir(), "rankyard")

    def wanted(name: str, entry: os.DirEntry[str]) -> bool:
        path = f"/{name.rstrip('/')}"
        if entry.is_symlink() or (name.endswith("/") and entry.stat().st_dev != disk):
            return False
        if name.endswith("/"):
            is_result = not (path in _SYSTEM or path.startswith(ours) or is_cache(entry.path))
            is_result = is_result and not is_never_output(entry.path)
        else:
            is_result = entry.stat().st_ctime >= since and not is_core_dump(entry.path)
        return is_result and not is_excluded(exclude, path) and not is_key_file(entry.path)

    tree = scan(root, wanted)
    large = {name for name, entry in tree.files.items() if entry.size >= _LARGE_BYTES}
    folders = {os.path.dirname(name) for name in large} - {"", "tmp"}
    return {
        OUTSIDE + name: File(root / name, entry, tree.changed_at[name], is_named=False)
        for name, entry in tree.files.items()
        if name in large or os.path.dirname(name) in folders
    }
