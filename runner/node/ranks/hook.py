"""The sitecustomize that each Python process of a rank starts with, and the marks that it leaves."""

import contextlib
import os
import shutil
from pathlib import Path

from ..scripts import sitecustomize


class Hook:
    def __init__(self, private: Path) -> None:
        self.folder = private.resolve() / "python"
        self.file = self.folder / "sitecustomize.py"

    def install(self) -> None:
        self.folder.mkdir()
        shutil.copyfile(sitecustomize.__file__, self.file)

    def search_path(self, own: str | None) -> str:
        """A rank's PYTHONPATH, with the hook before the job's own."""
        return os.pathsep.join(filter(None, [str(self.folder), own]))

    def has_returned(self, pid: int) -> bool:
        """Whether this rank was a Python program that chose its exit code."""
        return (self.folder / f"{sitecustomize.RETURNED}-{pid}").exists()

    def seconds_as_leader(self) -> float | None:
        """For how long a process here has trained as a rank 0. None if none has.

        Beside ranks that have joined others, a process that trains by itself is taken for their helper.
        """
        solo = [] if self._seconds(sitecustomize.FOLLOWS) else self._seconds(sitecustomize.SOLO)
        return max(solo + self._seconds(sitecustomize.LEADS), default=None)

    def _seconds(self, role: str) -> list[float]:
        found = []
        for mark in self.folder.glob(f"{role}-*"):
            with contextlib.suppress(FileNotFoundError):
                found.append(float(mark.read_text() or 0))  # It is empty while it is being written.
        return found
