"""What an elastic run's node still has from its last attempt. Only what matches the store is used, to save fetching."""

import contextlib
import shutil
from pathlib import Path

from ...contract.storage.files import make_room, path_within
from ...contract.text import show_bytes
from ...errors import RankyardError
from ..outputs.scan import RunFiles


class Leftovers:
    def __init__(self, files: RunFiles, scratch: Path) -> None:
        self._files, self._scratch, self._folder = files, scratch, scratch / "leftovers"

    def move_aside(self, *, keep_excluded: bool) -> None:
        """Empty the workspace. Caches, and what `exclude` names, may stay."""
        excluded = self._files.look().excluded if keep_excluded else []
        self._folder.mkdir(exist_ok=True)
        for root in (self._files.source_dir.resolve(), self._files.run_dir.resolve()):
            moved = root.replace(self._folder / root.name)
            root.mkdir()
            for path in (path for path in excluded if path.is_relative_to(root)):
                with contextlib.suppress(OSError):  # One that a link leads to as well is listed twice.
                    path.parent.mkdir(parents=True, exist_ok=True)
                    (moved / path.relative_to(root)).replace(path)

    def add(self, name: str, in_source: bool, path: Path) -> None:
        """Take in a file that has been fetched already."""
        path.replace(make_room(self._folder / self._files.root(in_source).name, name))

    def take(self, name: str, in_source: bool, to: Path) -> bool:
        """Move the file that had this name to a path, if there is one. The caller checks its hash."""
        path = path_within(self._folder.resolve() / self._files.root(in_source).name, name)
        if not path.is_file() or path.resolve() != path:
            return False
        to.parent.mkdir(parents=True, exist_ok=True)
        path.replace(to)
        return True

    def require_room(self, size: int) -> None:
        if size > (free := shutil.disk_usage(self._scratch).free):
            raise RankyardError(
                f"The run's files need {show_bytes(size)}, but the disk has {show_bytes(free)} free. Raise the pool's "
                "rootVolumeGiB, or bring back less, with `exclude` or `restore: checkpoint`."
            )

    def delete(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
