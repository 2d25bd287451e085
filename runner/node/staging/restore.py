"""Puts the newest whole checkpoint back where the program wrote it, before a retry or a resumed run."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...contract.run import checkpoints
from ...contract.run.checkpoint_formats import read_trainer_state
from ...contract.run.checkpoints import Checkpoint
from ...contract.run.layout import METRICS
from ...contract.storage.files import path_within, sha256_of
from ...contract.storage.stores import ReadOnlyStore
from ...errors import RankyardError
from ..outputs.scan import RunFiles


@dataclass(frozen=True)
class Restored:
    path: Path  # What $RANKYARD_CHECKPOINT names.
    checkpoints: list[Checkpoint]  # That one, and any other that the program will look for.


class Restorer:
    def __init__(self, files: RunFiles, scratch: Path, *, shares_source: bool, say: Callable[[str], None]) -> None:
        self._files, self._fetched, self._shares_source, self._say = files, scratch / "restored", shares_source, say

    def restore_newest(self, store: ReadOnlyStore) -> Restored | None:
        """On the main node: restore the newest checkpoint, passing over any that is damaged."""
        for checkpoint in checkpoints.whole_checkpoints(store):
            if damage := self._fetch(store, checkpoint):
                self._say(f"Checkpoint {checkpoint.label} is damaged ({damage}), so trying the one before.")
                continue
            if (metrics := store.read(METRICS)) is not None:
                (self._files.run_dir / METRICS).write_bytes(checkpoints.trimmed(metrics, checkpoint.step))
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
        if damage := checkpoints.fetch(store, checkpoint, self._fetched):
            for name in checkpoint.hashes:
                path_within(self._fetched, checkpoint.folder + name).unlink(missing_ok=True)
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
        named = (read_trainer_state(self._fetched / checkpoint.path) or {}).get("best_model_checkpoint")
        path = f"{Path(checkpoint.path).with_name(Path(str(named)).name)}/"
        if not named or path == checkpoint.path:
            return None
        best = next((each for each in checkpoints.whole_checkpoints(store) if each.path == path), None)
        if best is None or self._fetch(store, best):
            self._say(f"Trainer's best checkpoint, {path}, is not stored whole, so it cannot be loaded at the end.")
            return None
        return best

    def _move(self, checkpoint: Checkpoint) -> Path:
        """Move a fetched checkpoint to its place, and return where it then is."""
        root = self._files.source_dir if checkpoint.in_source else self._files.run_dir
        places = {name: path_within(root, checkpoint.folder + name) for name in checkpoint.hashes}
        if checkpoint.in_source and self._shares_source:
            taken = {name: path for name, path in places.items() if path.exists() or path.is_symlink()}
            for name, path in taken.items():
                if not path.is_file() or sha256_of(path) not in checkpoint.hashes[name]:
                    self._say(
                        f"{path} is not the checkpoint's, and is never overwritten. "
                        f"So $RANKYARD_CHECKPOINT names a copy of {checkpoint.label} in {self._fetched}."
                    )
                    return self._fetched / checkpoint.path
            places = {name: path for name, path in places.items() if name not in taken}
        for name, path in places.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._fetched / checkpoint.folder / name, path)
        return root / checkpoint.path
