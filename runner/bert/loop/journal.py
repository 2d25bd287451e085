"""Takes note of each step: its loss, its speed and where its time went.

A GPU's results are read one step late, so that it never waits for Python. All ranks lag alike, so they agree on when to
save and stop.
"""

import json
import math
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...errors import RankyardError
from ..world import World
from .checkpoints import State

_MOST_OVERFLOWS = 30  # In a row, while fp16's loss scale halves each time.


@dataclass(frozen=True)
class _Pending:
    step: int
    learning_rate: float
    numbers: Tensor
    marks: list[tuple[str, Any]]


class Journal:
    def __init__(self, world: World, folder: Path, state: State, steps: int, may_overflow: bool) -> None:
        self.world, self.path, self.state, self.steps = world, folder / "metrics.jsonl", state, steps
        self.seconds = {"data_seconds": 0.0, "compute_seconds": 0.0, "communication_seconds": 0.0}
        self.stop = self.save = False  # What some rank has asked for.
        self._on_gpu = world.device.type == "cuda"
        self._allowed_overflows, self._overflows = _MOST_OVERFLOWS * may_overflow, 0
        self._pending: deque[_Pending] = deque()
        self._marks: list[tuple[str, Any]] = []
        self._started = self._noted = time.perf_counter()
        self._printed = -math.inf

    def mark(self, spent_on: str = "") -> None:
        """The time since the last mark went to `spent_on`. On a GPU it is the GPU's time that counts."""
        moment: Any = torch.cuda.Event(enable_timing=True) if self._on_gpu else time.perf_counter()
        if self._on_gpu:
            moment.record()
        self._marks.append((spent_on, moment))

    def add(self, step: int, learning_rate: float, totals: Tensor, gradient_norm: Tensor) -> None:
        numbers = torch.cat([totals, gradient_norm[None]]).to("cpu", non_blocking=True)
        self.mark("compute")
        self._pending.append(_Pending(step, learning_rate, numbers, self._marks))
        self._marks = []
        self.catch_up(leaving=int(self._on_gpu))

    def catch_up(self, leaving: int = 0) -> None:
        while len(self._pending) > leaving:
            self._note(self._pending.popleft())

    def write(self, line: dict[str, Any]) -> None:
        if self.world.rank == 0:
            with self.path.open("a") as file:
                file.write(json.dumps(line) + "\n")

    def _note(self, pending: _Pending) -> None:
        if self._on_gpu:
            pending.marks[-1][1].synchronize()
        busy = 0.0
        for (_, before), (spent_on, after) in zip(pending.marks, pending.marks[1:], strict=False):
            seconds = before.elapsed_time(after) / 1000 if self._on_gpu else after - before
            self.seconds[f"{spent_on}_seconds"] += seconds
            busy += seconds
        summed_loss, targets, tokens, stop, save, norm = pending.numbers.tolist()
        loss = summed_loss / max(targets, 1)
        self._overflows = 0 if math.isfinite(norm) else self._overflows + 1
        if not math.isfinite(loss) or self._overflows > self._allowed_overflows:
            what = f"loss is {loss}" if not math.isfinite(loss) else f"gradient is {norm}"
            raise RankyardError(
                f"At step {pending.step} the {what}, which is not finite, so training stops. Earlier checkpoints are "
                "sound. Lower --learning-rate, raise --warmup-steps, or use --precision fp32."
            )
        self.stop, self.save = self.stop or stop > 0, self.save or save > 0

        state, now = self.state, time.perf_counter()
        state.step, state.last_loss = pending.step, loss
        state.first_loss = loss if state.first_loss is None else state.first_loss
        state.tokens, state.seconds, self._noted = state.tokens + int(tokens), state.seconds + now - self._noted, now
        speed = tokens / busy
        line = {"step": state.step, "loss": loss, "learning_rate": pending.learning_rate}
        self.write(line | {"tokens_per_second": round(speed, 1), "time": round(time.time(), 3)})
        # Often enough for a progress bar, and seldom enough for the log of a long run.
        if state.step == self.steps or now - self._printed >= min(10, max(0.5, (now - self._started) / 30)):
            self._printed = now
            self.world.say(f"step {state.step}/{self.steps}  loss {loss:.4f}  {speed:,.0f} tokens/s")
