"""Saves and loads checkpoints.

A checkpoint is a model's folder with optimizer.safetensors, state.json, the files of `best` if the run evaluates, and
the empty file DONE, which is written last.
"""

import copy
import json
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from ...errors import RankyardError
from ..model.saving import ModelWriter, snapshot, write_tensors
from ..position import STATE, Position
from ..session import Session
from .best import BestStep
from .loader import BatchLoader
from .optimizer import Optimizer

FORMAT = 2
INTERVAL_SECONDS = 600


@dataclass
class TrainState:
    """How far a run has come, over all its attempts."""

    step: int = 0
    first_loss: float | None = None
    last_loss: float | None = None
    tokens: int = 0
    seconds: float = 0.0


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise RankyardError(
            f"{folder.name} is not a checkpoint of `rankyard train` ({error}). Resume another."
        ) from None


def load_state(folder: Path) -> tuple[TrainState, Position | None]:
    with _reading(folder):
        saved = json.loads(content := (folder / STATE).read_bytes())
    if (found := saved.pop("format")) > FORMAT:
        raise RankyardError(f"{folder.name} has format {found}, but this rankyard reads {FORMAT}. Upgrade rankyard.")
    saved.pop("position", None)
    return TrainState(**saved), Position.in_state(content)


def load_optimizer(folder: Path, optimizer: Optimizer) -> None:
    """The weights are loaded as any model's are."""
    with _reading(folder):
        optimizer.load_state_dict(safetensors.torch.load_file(folder / "optimizer.safetensors"))


class CheckpointManager:
    """Saves checkpoints on rank 0. Training pauses only for a copy in memory, which a thread then writes out."""

    def __init__(
        self,
        session: Session,
        model: Any,
        writer: ModelWriter,
        optimizer: Optimizer,
        state: TrainState,
        loader: BatchLoader,
        best: BestStep | None,
    ) -> None:
        self.folder = session.folder / "checkpoints"
        self.model = model
        self.writer = writer
        self.optimizer = optimizer
        self.state = state
        self.loader = loader
        self.best = best
        self.keep = session.settings.keep_checkpoints
        self._is_writer = session.world.rank == 0
        self._saved_step = state.step
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._saved_at = time.monotonic()

    def is_due(self) -> bool:
        if self._writing and self._writing.done():
            self.wait()  # A full disk stops the run now, and not at the next checkpoint.
        return time.monotonic() - self._saved_at >= INTERVAL_SECONDS

    def save(self) -> None:
        """Save the run as it is now, unless this step has its checkpoint already. Every rank calls it."""
        if self._saved_step == self.state.step:
            return
        self.wait()
        self._saved_at, self._saved_step = time.monotonic(), self.state.step
        optimizer_state = self.optimizer.snapshot()
        if self._is_writer:
            weights, best = snapshot(self.model.state_dict()), copy.copy(self.best)
            state = asdict(self.state) | {"position": asdict(self.loader.position_after(self.state.step))}
            self._writing = self._thread.submit(self._write, state, weights, optimizer_state, best)

    def wait(self) -> None:
        """Wait for the checkpoint that is being written, and raise its error if it has one."""
        writing = self._writing
        if writing:
            self._writing = None
            writing.result()

    def _write(
        self,
        state: dict[str, Any],
        weights: dict[str, Tensor],
        optimizer_state: dict[str, Tensor],
        best: BestStep | None,
    ) -> None:
        folder = self.folder / f"step-{state['step']}"
        unfinished = folder.with_suffix(".tmp")
        try:
            self.writer.write(weights, unfinished)
            write_tensors(optimizer_state, unfinished / "optimizer.safetensors")
            (unfinished / STATE).write_text(json.dumps({"format": FORMAT, **state}))
            if best:
                best.write(unfinished, state["step"])
        except (OSError, safetensors.SafetensorError) as error:
            raise RankyardError(f"Cannot write {folder}: {error}. Make room, or lower --keep-checkpoints.") from None
        shutil.rmtree(folder, ignore_errors=True)
        unfinished.rename(folder)
        (folder / "DONE").touch()
        self._delete_old(state["step"], best.step if best and best.is_kept else None)

    def _delete_old(self, newest: int, best: int | None) -> None:
        """Keep the best checkpoint and the last few up to step `newest`, and leave any later ones alone."""
        steps = [int(done.parent.name.removeprefix("step-")) for done in self.folder.glob("step-*/DONE")]
        up_to_newest = sorted(step for step in steps if step <= newest)
        for step in up_to_newest[: -self.keep]:
            if step != best:
                shutil.rmtree(self.folder / f"step-{step}")
