"""What the ranks have written on this node: all of $RANKYARD_RUN_DIR, and the artifacts in the source folder."""

import contextlib
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ...contract.run.layout import WORK, run_in
from ...contract.storage.files import Entry, Tree, scan
from ...contract.storage.key_files import is_key_file
from ...contract.storage.listings import matches_glob


class File(NamedTuple):
    path: Path
    entry: Entry
    in_source: bool = False


@dataclass
class Written:
    """The files that the ranks have written, by their names in the run's folder."""

    files: dict[str, File] = field(default_factory=dict)
    drafts: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # With the reason.
    key_files: list[str] = field(default_factory=list)  # Also left out, but a checkpoint is whole without them.

    def add(self, root: Path, tree: Tree, *, in_source: bool) -> None:
        for name, entry in tree.files.items():
            if name in self.files:
                self.left_out[f"{name} in the source folder"] = "$RANKYARD_RUN_DIR has a file of that name"
            else:
                self.files[name] = File(root / name, entry, in_source)
        self.drafts += tree.drafts
        self.left_out |= tree.unreadable


def covers(artifact: str, name: str) -> bool:
    """Whether an artifact names this file, or a folder above it. A name with [ ] in it is also taken literally."""
    steps, pattern = name.rstrip("/").split("/"), artifact.split("/")
    if artifact == "." or steps[: len(pattern)] == pattern:
        return True
    return any(matches_glob(steps[:count], pattern) for count in range(1, len(steps) + 1))


def _may_lead_to(artifact: str, folder: str) -> bool:
    for step, pattern in zip(folder.rstrip("/").split("/"), artifact.split("/"), strict=False):
        if pattern == "**":
            return True
        if step != pattern and not fnmatchcase(step, pattern):
            return False
    return True


def is_never_output(folder: Path) -> bool:
    """Folders that a program does not write its results into: git's, Python's own, and those of runs."""
    if folder.name in (".git", "__pycache__", WORK):
        return True
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists() or run_in(folder) is not None


class RunFiles:
    """Finds the files that belong in the run's folder."""

    def __init__(self, run_dir: Path, source_dir: Path, artifacts: Collection[str] = ()) -> None:
        self.run_dir, self.source_dir, self.artifacts = run_dir, source_dir, artifacts
        self.inputs: list[Path] = []
        self._before = Tree()
        self._keys_before: list[str] = []

    def note_start(self, run_started: float | None = None) -> None:
        """Artifacts that are there already are not this run's, unless an attempt wrote them after `run_started`."""
        self._before = self._scan_source(found := Written())
        self._keys_before = found.key_files
        if run_started is not None:
            for name in list(self._before.files):
                with contextlib.suppress(OSError):
                    if (self.source_dir / name).stat().st_ctime >= run_started:
                        del self._before.files[name]

    def count_as_written(self, names: Collection[str]) -> None:
        for name in names:
            self._before.files.pop(name, None)

    def look(self) -> Written:
        written = Written()
        tree = scan(self.run_dir, lambda name: self._is_ours(self.run_dir, name, written))
        written.add(self.run_dir, tree, in_source=False)
        now, before = self._scan_source(written), self._before
        written.key_files = [name for name in written.key_files if name not in self._keys_before]
        new = Tree(
            {name: entry for name, entry in now.files.items() if before.files.get(name) != entry},
            [name for name in now.drafts if name not in before.drafts],
            {name: why for name, why in now.unreadable.items() if name not in before.unreadable},
        )
        written.add(self.source_dir, new, in_source=True)
        return written

    def _scan_source(self, written: Written) -> Tree:
        def wanted(name: str) -> bool:
            is_covered = any(covers(artifact, name) for artifact in self.artifacts)
            if not name.endswith("/"):
                return is_covered and self._is_ours(self.source_dir, name, written)
            if not (is_covered or any(_may_lead_to(artifact, name) for artifact in self.artifacts)):
                return False
            return not is_never_output(self.source_dir / name) and self._is_ours(self.source_dir, name, written)

        return scan(self.source_dir, wanted) if self.artifacts else Tree()

    def _is_ours(self, root: Path, name: str, written: Written) -> bool:
        """A link to an input's folder is not followed, as that would store the whole data set again."""
        if is_key_file(os.path.join(root, name.rstrip("/"))):
            written.key_files.append(name)
            return False
        if name.endswith("/") and (root / name).is_symlink():
            target = (root / name).resolve()
            if any(target.is_relative_to(given) for given in self.inputs):
                written.left_out[name.rstrip("/")] = "it is a link to one of the job's inputs"
                return False
        return True
