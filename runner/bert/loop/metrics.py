"""Records each step's loss and speed, and where its time went.

A GPU's results are read one step late, so that it never waits for Python. All ranks lag alike, so they agree on when to
save and stop.
"""

import contextlib
import json
import math
import os
import time
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...contract.run.layout import TIMES_VARIABLE
from ...errors import RankyardError
from ..world import World
from .checkpoints import TrainState

_MAX_OVERFLOWS = 30  # In a row, while fp16's loss scale halves each time.

_Mark = tuple[str, Any]  # The phase that has just ended, and a CUDA event or the CPU's clock.


@dataclass(frozen=True)
class _PendingStep:
    """A step whose results may still be on their way from the GPU."""

    step: int
    learning_rate: float
    results: Tensor  # The reducer's totals, then the gradient's norm.
    marks: list[_Mark]


class MetricsLogger:
    """Writes metrics.jsonl and the progress lines, and keeps `state` up to date."""

    def __init__(self, world: World, folder: Path, state: TrainState, total_steps: int, may_overflow: bool) -> None:
        self.world = world
        self.path = folder / "metrics.jsonl"
        self.state = state
        self.total_steps = total_steps
        self.phase_seconds = {f"{phase}_seconds": 0.0 for phase in ("data", "compute", "communication", "optimizer")}
        # Any rank may ask for these. Its request reaches the others with the gradients.
        self.stop_requested = False
        self.save_requested = False
        self._resumed_step = state.step
        self._on_gpu = world.device.type == "cuda"
        self._allowed_overflows = _MAX_OVERFLOWS if may_overflow else 0
        self._overflows = 0
        self._pending: deque[_PendingStep] = deque()
        self._marks: list[_Mark] = []
        self._started_at = self._logged_at = time.perf_counter()
        self._printed_at = -math.inf

    def start_step(self) -> None:
        self._marks = [("", self._now())]

    def end_phase(self, phase: str) -> None:
        """Count the time since the last phase ended towards `phase`: data, compute, communication or optimizer."""
        self._marks.append((phase, self._now()))

    def end_step(self, step: int, learning_rate: float, totals: Tensor, grad_norm: Tensor) -> None:
        """Log this step, or on a GPU the one before it."""
        results = torch.cat([totals, grad_norm[None]]).to("cpu", non_blocking=True)
        self.end_phase("optimizer")
        self._pending.append(_PendingStep(step, learning_rate, results, self._marks))
        self.flush(keep=1 if self._on_gpu else 0)

    def flush(self, keep: int = 0) -> None:
        """Wait for the pending steps and log them, except for the newest `keep`."""
        while len(self._pending) > keep:
            self._log_step(self._pending.popleft())

    def write_evaluation(self, step: int, figures: dict[str, Any]) -> None:
        """It replaces the line of an earlier attempt, if that came as far as evaluating the step resumed from."""
        if step == self._resumed_step and self.world.rank == 0 and self.path.exists():
            lines = self.path.read_text().splitlines(keepends=True)
            self.path.write_text("".join(line for line in lines if not line.startswith(f'{{"step": {step}, "eval"')))
        self._write({"step": step, "eval": figures})

    def _write(self, line: dict[str, Any]) -> None:
        """Append a line to metrics.jsonl. Only rank 0 writes."""
        if self.world.rank == 0:
            with self.path.open("a") as file:
                file.write(json.dumps(line) + "\n")

    def _now(self) -> Any:
        """On a GPU it is the GPU's time that counts, as Python runs ahead of it."""
        if not self._on_gpu:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _log_step(self, pending: _PendingStep) -> None:
        if self._on_gpu:
            _, last_event = pending.marks[-1]
            last_event.synchronize()
        step_seconds = self._add_phase_times(pending.marks)
        summed_loss, targets, tokens, stop, save, grad_norm = pending.results.tolist()
        loss = summed_loss / max(targets, 1)
        self._require_finite(pending.step, loss, grad_norm)
        if stop > 0:
            self.stop_requested = True
        if save > 0:
            self.save_requested = True

        state = self.state
        now = time.perf_counter()
        state.step = pending.step
        if state.first_loss is None:
            state.first_loss = loss
        state.last_loss = loss
        state.tokens += int(tokens)
        state.seconds += now - self._logged_at
        self._logged_at = now

        speed = tokens / step_seconds
        line = {
            "step": state.step,
            "loss": loss,
            "learning_rate": pending.learning_rate,
            "tokens_per_second": round(speed, 1),
            "time": round(time.time(), 3),
        }
        self._write(line)
        # Often enough for a progress bar, and seldom enough for the log of a long run.
        print_interval = min(10, max(0.5, (now - self._started_at) / 30))
        if state.step == self.total_steps or now - self._printed_at >= print_interval:
            self._printed_at = now
            self.world.log(f"step {state.step}/{self.total_steps}  loss {loss:.4f}  {speed:,.0f} tokens/s")
            self._write_times()

    def _write_times(self) -> None:
        """For the launcher, which can then name a slow rank before the run is over."""
        if path := os.environ.get(TIMES_VARIABLE):
            with contextlib.suppress(OSError):
                Path(path).write_text(json.dumps(self.phase_seconds))

    def _add_phase_times(self, marks: list[_Mark]) -> float:
        """Add one step's phases to the run's, and return the step's seconds."""
        step_seconds = 0.0
        for (_, start), (phase, end) in pairwise(marks):
            seconds = start.elapsed_time(end) / 1000 if self._on_gpu else end - start
            self.phase_seconds[f"{phase}_seconds"] += seconds
            if phase == "optimizer":  # It is the part of computing that more ranks do not shorten.
                self.phase_seconds["compute_seconds"] += seconds
            step_seconds += seconds
        return step_seconds

    def _require_finite(self, step: int, loss: float, grad_norm: float) -> None:
        self._overflows = 0 if math.isfinite(grad_norm) else self._overflows + 1
        if not math.isfinite(loss) or self._overflows > self._allowed_overflows:
            what = f"loss is {loss}" if not math.isfinite(loss) else f"gradient is {grad_norm}"
            raise RankyardError(
                f"At step {step} the {what}, which is not finite, so training stops. Earlier checkpoints are "
                "sound. Lower --learning-rate, raise --warmup-steps, or use --precision fp32."
            )
