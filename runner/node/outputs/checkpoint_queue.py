"""Holds on to finished checkpoints until they are sent, as a program may prune them faster than they upload."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path

from ...contract.run import checkpoint_formats, checkpoints
from ...contract.storage.files import Entry, entry_of
from .scan import File, RunFiles, Written

_MOST_PRUNED = 3  # Held although the program has deleted them, while it is not known whether they will be whole.
_SETTLE_SECONDS = 2
_CLOCK_TICK_SECONDS = 0.02


class _StillChanging(Exception):
    """The checkpoint is to be judged again at the next look."""


class Part:
    """This node's files of one checkpoint, by their names in the run's folder."""

    def __init__(self, path: str, step: int, files: dict[str, File]) -> None:
        self.path, self.step, self.files = path, step, files
        self._links: Path | None = None
        self._entries = {name: file.entry for name, file in files.items()}

    @property
    def names(self) -> list[str]:
        """The files' names within the checkpoint's folder."""
        return [name.removeprefix(checkpoints.folder_of(self.path)) for name in self.files]

    def keep_in(self, spare: Path) -> None:
        """Make hard links, which outlast the program's own files and take no space until those have gone."""
        self._links = Path(tempfile.mkdtemp(prefix="held-", dir=spare))
        for number, (name, file) in enumerate(self.files.items()):
            link = self._links / str(number)
            # Lightning writes last.ckpt again and again, maybe in place, so a link to it would not hold still.
            if checkpoints.kind_of(self.path) == "lightning" or not _linked(file.path, link):
                shutil.copyfile(file.path, link)
                self._entries[name] = entry_of(link.stat())
            if entry_of(file.path.stat()) != file.entry:
                raise _StillChanging
            self.files[name] = file._replace(path=link)

    def rewritten(self) -> list[str]:
        """The files that the program has written to since they were held."""
        return [name for name, file in self.files.items() if entry_of(file.path.stat()) != self._entries[name]]

    def let_go(self) -> None:
        if self._links:
            shutil.rmtree(self._links, ignore_errors=True)


class CheckpointQueue:
    """One thread looks for checkpoints with `hold`, while another takes them with `next_to_send` and `release`."""

    def __init__(self, files: RunFiles, spare: Path, *, is_main_node: bool, warn: Callable[[str], None]) -> None:
        self._files, self._spare, self._is_main_node, self._warn = files, spare, is_main_node, warn
        self._lock = threading.RLock()
        self._parts: dict[str, Part] = {}
        self._seen: dict[str, dict[str, Entry]] = {}  # Each checkpoint's files when it was last judged.
        self._present: set[str] = set()
        self._wanted: list[str] = []
        self._sending: Part | None = None
        self._miscounted = False

    @property
    def paths(self) -> set[str]:
        with self._lock:
            return set(self._parts)

    def is_present(self, path: str) -> bool:
        """Whether the program still had this checkpoint at the last look."""
        return path in self._present

    def skip(self, path: str, files: dict[str, File]) -> None:
        """This checkpoint came from the store."""
        self._seen[path] = {name: file.entry for name, file in files.items()}

    def want(self, paths: list[str]) -> None:
        """These are the checkpoints that all nodes are to send next, in this order."""
        self._wanted = paths

    def hold(self, *, final: bool) -> tuple[Written, list[Part], list[str]]:
        """Hold each checkpoint that has been finished since the last look.

        Returns all that was seen, the new parts, and the paths of those that have been given up.
        """
        with self._lock:
            written = self._files.look()
            groups = checkpoints.by_checkpoint(written.files)
            self._present = set(groups)
            self._seen = {path: seen for path, seen in self._seen.items() if path in groups}
            newest = max((checkpoints.step_in_name(path) or 0 for path in groups), default=0)
            new = []
            for path, names in groups.items():
                files = {name: written.files[name] for name in names}
                entries = {name: file.entry for name, file in files.items()}
                if entries.items() <= self._seen.get(path, {}).items():
                    continue  # Nothing is new, or it is being deleted.
                part = None
                try:
                    is_last_chance = final and checkpoints.step_in_name(path) == newest
                    if not is_last_chance and _is_being_deleted(path, files):
                        continue
                    part = self._finished_part(path, files, written.left_out)
                    if part and not final:
                        part.keep_in(self._spare)
                except (_StillChanging, OSError):
                    # It was just pruned, or the disk is full. The last round needs no links, and names what it lacks.
                    if part:
                        part.let_go()
                    continue
                self._seen[path] = entries
                if part:
                    self._drop(path)
                    self._parts[path] = part
                    new.append(part)
            return written, new, self._give_up_pruned()

    def _finished_part(self, path: str, files: dict[str, File], left_out: dict[str, str]) -> Part | None:
        folder, kind = checkpoints.folder_of(path), checkpoints.kind_of(path)
        names = [name.removeprefix(folder) for name in files]
        step = checkpoints.step_in_name(path)
        if kind == "lightning":
            step = checkpoint_formats.lightning_step(files[path].path)
        elif kind == "trainer":
            on_disk = _folder_on_disk(path, files)
            names = checkpoint_formats.finished_trainer_files(on_disk, names, is_main_node=self._is_main_node)
        elif not self._has_mark(path, names):
            names = []
        if step is None or not names:
            return None
        if gaps := [name for name in left_out if name.startswith(path)]:
            self._warn(f"Checkpoint {path} does not count, since {gaps[0]} is not kept: {left_out[gaps[0]]}.")
            return None
        # Now that it is known to be finished, make sure that no file grew or came since it was listed.
        now = self._files.look().files
        entries = {name: now[name].entry for name in checkpoints.by_checkpoint(now).get(path, [])}
        if entries != {name: file.entry for name, file in files.items()}:
            raise _StillChanging
        return Part(path, step, {folder + name: files[folder + name] for name in names})

    def _has_mark(self, path: str, names: Collection[str]) -> bool:
        marks = [mark for mark in map(checkpoints.MARK.fullmatch, names) if mark]
        for mark in marks:
            if mark[1] and int(mark[1]) >= int(mark[2]) and not self._miscounted:
                self._miscounted = True
                self._warn(
                    f"{path}{mark[0]} counts ranks from 1, so the checkpoint will never be whole and cannot be "
                    f"resumed. Count them from 0, as in DONE.0-of-{mark[2]}."
                )
        return bool(marks)

    def _give_up_pruned(self) -> list[str]:
        """A checkpoint that the program has deleted takes disk space here, so few are kept."""
        wanted = self._wanted
        wanted_step = max((self._parts[path].step for path in wanted if path in self._parts), default=-1)
        pruned = [part for path, part in self._parts.items() if path not in self._present and path not in wanted]
        pruned.sort(key=lambda part: -part.step)
        given_up = [part.path for n, part in enumerate(pruned) if n >= _MOST_PRUNED or part.step < wanted_step]
        for path in given_up:
            self._drop(path)
        return given_up

    def _drop(self, path: str) -> None:
        part = self._parts.pop(path, None)
        if part and part is not self._sending:
            part.let_go()

    def next_to_send(self, tried: Collection[str], *, final: bool) -> Part | None:
        """The wanted ones come first, and then the newest. At the end time may be short, so only the step counts."""
        with self._lock:
            waiting = {path: part for path, part in self._parts.items() if path not in tried}
            wanted = [waiting[path] for path in self._wanted if path in waiting and not final]
            self._sending = wanted[0] if wanted else max(waiting.values(), key=lambda part: part.step, default=None)
            return self._sending

    def release(self, part: Part, *, done: bool) -> None:
        """Follows `next_to_send`. Unless it is `done` with, the part stays held for another try."""
        with self._lock:
            self._sending = None
            if done and self._parts.get(part.path) is part:
                del self._parts[part.path]
            if self._parts.get(part.path) is not part:
                part.let_go()


def _folder_on_disk(path: str, files: dict[str, File]) -> Path:
    name, file = next(iter(files.items()))
    return file.path.parents[name.removeprefix(checkpoints.folder_of(path)).count("/")]


def _is_being_deleted(path: str, files: dict[str, File]) -> bool:
    """Whether the last change to the checkpoint was a recent deletion, which may have left the mark and little else."""
    if checkpoints.kind_of(path) == "lightning":
        return False
    folder = _folder_on_disk(path, files)
    folders = {parent for file in files.values() for parent in file.path.parents if parent.is_relative_to(folder)}
    last_change = max(each.stat().st_mtime for each in folders)
    last_addition = max(file.path.lstat().st_ctime for file in files.values())
    return last_change > last_addition + _CLOCK_TICK_SECONDS and time.time() < last_change + _SETTLE_SECONDS


def _linked(path: Path, link: Path) -> bool:
    try:
        os.link(path.resolve(), link)
    except OSError:  # It is on another disk, or on one that has no hard links.
        return False
    return True
