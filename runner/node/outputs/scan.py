"""What the ranks have written in this node's workspace: its copy of the source folder, and $RANKYARD_RUN_DIR."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...contract.job.patterns import covers, is_cache, is_core_dump, is_excluded, is_never_output, may_lead_to
from ...contract.job.spec import Spec
from ...contract.storage.files import Entry, scan
from ...contract.storage.key_files import is_key_file


class File(NamedTuple):
    path: Path
    entry: Entry
    changed_at: float = 0
    in_source: bool = False
    is_named: bool = True  # It is an artifact, or is in $RANKYARD_RUN_DIR.
    link: list[str] | None = None  # The path and the target of the link within the workspace that leads to it.


@dataclass
class Written:
    """The files that the ranks have written, by their names in the run's folder."""

    files: dict[str, File] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # With the reason.
    key_files: list[str] = field(default_factory=list)  # Also left out, but a checkpoint is whole without them.
    excluded: list[Path] = field(default_factory=list)  # Caches, and what `exclude` names.


class RunFiles:
    """Finds the files that belong in the run's folder."""

    def __init__(self, spec: Spec, place: Path) -> None:
        self.run_dir, self.source_dir = place / "run", place / "source"
        self._spec, self._mounts = spec, set(spec.mounts)
        self.inputs: list[Path] = []
        self.source_hashes: dict[str, str] = {}  # Of the archive's files.
        self._staged = Written()
        self._staged_links: set[str] = set()

    def root(self, in_source: bool) -> Path:
        return self.source_dir if in_source else self.run_dir

    def note_start(self) -> None:
        """What the source folder holds now was staged, and is not the program's."""
        self._staged_links = set(self._add(self._staged, in_source=True))

    def look(self) -> Written:
        written, staged = Written(), self._staged
        for in_source in (False, True):
            self._add(written, in_source=in_source)
        written.key_files = [name for name in written.key_files if name not in staged.key_files]
        written.left_out = {name: why for name, why in written.left_out.items() if name not in staged.left_out}
        return written

    def written_in_mounts(self, since: float) -> dict[str, File]:
        """A mount may hold millions of files, so it is no part of a `look`."""

        def wanted(name: str, entry: os.DirEntry[str]) -> bool:
            path = name.rstrip("/")
            if not any(f"{path}/".startswith(f"{each}/") or each.startswith(f"{path}/") for each in self._mounts):
                return False
            if (entry.is_symlink() and path not in self._mounts) or (name == path and entry.stat().st_ctime < since):
                return False
            is_left_out = is_excluded(self._spec.exclude, path) or self._is_no_result(name, entry.path)
            return not is_left_out and not is_key_file(entry.path)

        tree = scan(self.source_dir, wanted)
        return {
            name: File(self.source_dir / name, entry, tree.changed_at[name], in_source=True, is_named=False)
            for name, entry in tree.files.items()
        }

    def has_written(self, name: str, since: float) -> bool:
        """Whether a file of this name has been written since then. It is quicker than a look."""
        for root in (self.run_dir, self.source_dir):
            with contextlib.suppress(OSError):
                if (root / name).stat().st_ctime >= since:
                    return True
        return False

    def _is_named(self, name: str, in_source: bool) -> bool:
        return not in_source or any(covers(artifact, name) for artifact in self._spec.artifacts)

    def _add(self, written: Written, *, in_source: bool) -> dict[str, str]:
        """Returns the links that stay within the workspace, each with its target."""
        root, links = self.root(in_source), dict[str, str]()

        def wanted(name: str, entry: os.DirEntry[str]) -> bool:
            path = name.rstrip("/")
            if in_source and path in self._mounts:
                return False
            if is_excluded(self._spec.exclude, path) or (in_source and self._is_no_result(name, entry.path)):
                written.excluded.append(Path(entry.path))
                return False
            if is_key_file(entry.path):
                written.key_files.append(name)
                return False
            return not entry.is_symlink() or self._follows(name, entry.path, in_source, written, links)

        tree, staged = scan(root, wanted), dict(self._staged.files) if in_source else {}
        for name, entry in tree.files.items():
            if name not in staged or staged[name].entry != entry:
                way = [link for link in links if f"{name}/".startswith(f"{link}/")]
                link = [way[0], links[way[0]]] if way else None
                file = File(root / name, entry, tree.changed_at[name], in_source, self._is_named(name, in_source), link)
                written.files[f"{name}.source" if name in written.files else name] = file
        written.left_out |= {name: why for name, why in tree.unreadable.items() if self._is_named(name, in_source)}
        return links

    def _is_no_result(self, name: str, path: str) -> bool:
        if not name.endswith("/"):
            return is_core_dump(path)
        return is_never_output(path) or (is_cache(path) and not self._is_or_leads_to_named(name, in_source=True))

    def _is_or_leads_to_named(self, name: str, in_source: bool) -> bool:
        artifacts = self._spec.artifacts if name.endswith("/") else []
        return self._is_named(name, in_source) or any(may_lead_to(each, name) for each in artifacts if each[0] != "*")

    def _follows(self, name: str, path: str, in_source: bool, written: Written, links: dict[str, str]) -> bool:
        target, is_named = Path(os.path.realpath(path)), self._is_or_leads_to_named(name, in_source)
        if any(target.is_relative_to(root.resolve()) for root in (self.run_dir, self.source_dir)):
            if in_source and name.rstrip("/") in self._staged_links and not is_named:
                return False  # What is written through it is found at its target.
            with contextlib.suppress(OSError):
                links[name.rstrip("/")] = os.readlink(path)
            return True
        if is_named and name.endswith("/") and any(target.is_relative_to(given) for given in self.inputs):
            written.left_out[name.rstrip("/")] = "it is a link to one of the job's inputs"
            return False  # That would store the whole data set again.
        return is_named
