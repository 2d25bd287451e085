"""Checkpoints: a model's folder, with optimizer.safetensors, state.json and, last, the empty file DONE."""

import json
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from ...errors import RankyardError
from ..model.saving import ModelWriter, snapshot, write_tensors
from .optimizer import Optimizer

FORMAT = 1
INTERVAL_SECONDS = 600


@dataclass
class State:
    """How far a run has come, over all its attempts."""

    step: int = 0
    first_loss: float | None = None
    last_loss: float | None = None
    tokens: int = 0
    seconds: float = 0.0


def restore(folder: Path, optimizer: Optimizer) -> State:
    try:
        saved = json.loads((folder / "state.json").read_text())
        if (found := saved.pop("format")) > FORMAT:
            raise RankyardError(
                f"{folder.name} has format {found}, but this rankyard reads {FORMAT}. Upgrade rankyard."
            )
        optimizer.restore(safetensors.torch.load_file(folder / "optimizer.safetensors"))
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise RankyardError(
            f"{folder.name} is not a checkpoint of `rankyard train` ({error}). Resume another."
        ) from None
    return State(**saved)


class Checkpoints:
    """Rank 0's. Training pauses only for a copy in memory; a thread writes it out."""

    def __init__(self, folder: Path, model: Any, writer: ModelWriter, optimizer: Optimizer, keep: int) -> None:
        self.folder, self.model, self.writer, self.optimizer, self.keep = folder, model, writer, optimizer, keep
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._last = time.monotonic()

    def is_due(self) -> bool:
        if self._writing and self._writing.done():
            self.wait()  # A full disk stops the run now, and not at the next checkpoint.
        return time.monotonic() - self._last >= INTERVAL_SECONDS

    def save(self, state: State) -> None:
        self.wait()
        self._last = time.monotonic()
        tensors = snapshot(self.model.state_dict()), snapshot(self.optimizer.state())
        self._writing = self._thread.submit(self._write, asdict(state), *tensors)

    def wait(self) -> None:
        if writing := self._writing:
            self._writing = None
            writing.result()

    def _write(self, state: dict[str, Any], weights: dict[str, Tensor], moments: dict[str, Tensor]) -> None:
        folder = self.folder / f"step-{state['step']}"
        unfinished = folder.with_suffix(".tmp")
        try:
            self.writer.write(weights, unfinished)
            write_tensors(moments, unfinished / "optimizer.safetensors")
            (unfinished / "state.json").write_text(json.dumps({"format": FORMAT, **state}))
        except (OSError, safetensors.SafetensorError) as error:
            raise RankyardError(f"Cannot write {folder}: {error}. Make room, or lower --keep-checkpoints.") from None
        shutil.rmtree(folder, ignore_errors=True)
        unfinished.rename(folder)
        (folder / "DONE").touch()
        steps = sorted(int(done.parent.name.removeprefix("step-")) for done in self.folder.glob("step-*/DONE"))
        for step in [step for step in steps if step <= state["step"]][: -self.keep]:
            shutil.rmtree(self.folder / f"step-{step}")
