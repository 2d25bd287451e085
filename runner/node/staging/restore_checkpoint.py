"""Puts the newest whole checkpoint back where the program wrote it, before a retry or a resumed run."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...contract.run import checkpoints
from ...contract.run.checkpoints import Checkpoint
from ...contract.storage.files import path_within
from ...contract.storage.stores import ReadOnlyStore
from ...errors import RankyardError
from ..outputs.scan import RunFiles
from .leftovers import Leftovers


@dataclass(frozen=True)
class Restored:
    path: Path  # What $RANKYARD_CHECKPOINT names.
    checkpoints: list[Checkpoint]  # That one, and any other that the program will look for.


class CheckpointRestorer:
    def __init__(self, files: RunFiles, scratch: Path, leftovers: Leftovers, say: Callable[[str], None]) -> None:
        self._files, self._fetched, self._leftovers, self._say = files, scratch / "restored", leftovers, say

    def restore_newest(self, store: ReadOnlyStore) -> Restored | None:
        """On the main node: restore the newest checkpoint, passing over any that is damaged."""
        for checkpoint in checkpoints.whole_checkpoints(store):
            if damage := self._fetch(store, checkpoint):
                self._say(f"Checkpoint {checkpoint.label} is damaged ({damage}), so trying the one before.")
                continue
            return self._put_back(store, checkpoint)
        return None

    def restore(self, store: ReadOnlyStore, manifests: list[str]) -> Restored:
        """On another node: the checkpoint that the main node chose, which is known by its manifests."""
        for checkpoint in checkpoints.whole_checkpoints(store):
            if set(checkpoint.manifests) & set(manifests):
                if damage := self._fetch(store, checkpoint):
                    raise RankyardError(f"{checkpoint.path} cannot be restored: {damage}. Resume the run again.")
                return self._put_back(store, checkpoint)
        raise RankyardError("The checkpoint that the main node chose has gone. Resume the run again.")

    def _fetch(self, store: ReadOnlyStore, checkpoint: Checkpoint) -> str | None:
        paths = {
            checkpoint.folder + name: path_within(self._fetched, checkpoint.folder + name) for name in checkpoint.hashes
        }
        lacking = {name for name, path in paths.items() if not self._leftovers.take(name, checkpoint.in_source, path)}
        stored = store.list(checkpoint.folder)
        self._leftovers.require_room(sum(entry.size for name, entry in stored.items() if name in lacking))
        if damage := checkpoints.fetch(store, checkpoint, self._fetched):
            for path in paths.values():
                path.unlink(missing_ok=True)
        return damage

    def _put_back(self, store: ReadOnlyStore, checkpoint: Checkpoint) -> Restored:
        restored = [checkpoint]
        if best := self._best_of_trainer(store, checkpoint):
            self._move(best)  # First, as Trainer tells the age of checkpoints by their folders' times.
            restored.append(best)
        return Restored(self._move(checkpoint), restored)

    def _best_of_trainer(self, store: ReadOnlyStore, checkpoint: Checkpoint) -> Checkpoint | None:
        """With load_best_model_at_end, Trainer needs its best checkpoint too. Without it, it keeps the last model."""
        if checkpoints.kind_of(checkpoint.path) != "trainer":
            return None
        if (path := checkpoints.best_named_by(store, checkpoint)) in (None, checkpoint.path):
            return None
        best = next((each for each in checkpoints.whole_checkpoints(store) if each.path == path), None)
        if best is None or self._fetch(store, best):
            self._say(f"Trainer's best checkpoint, {path}, is not stored whole, so it cannot be loaded at the end.")
            return None
        return best

    def _move(self, checkpoint: Checkpoint) -> Path:
        """Move a fetched checkpoint to its place, and return where it then is."""
        root = self._files.root(checkpoint.in_source)
        for name in checkpoint.hashes:
            path = path_within(root, checkpoint.folder + name)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._fetched / checkpoint.folder / name, path)
        return root / checkpoint.path
