"""Refuses to resume a training that has no step left, before nodes are paid for to find that out."""

from dataclasses import replace
from typing import Any

from ..bert.position import Position
from ..bert.settings import DEFAULT_EPOCHS, Settings
from ..contract.records import read_json
from ..contract.run.checkpoints import newest_step
from ..contract.run.failures import RunState
from ..contract.run.layout import SUMMARY
from ..errors import RankyardError
from ..runs.run import Run
from .models import has_model
from .resuming import NothingLeft


def require_steps_left(
    run: Run, before: Settings, now: Settings, position: Position | None, *, new_inputs: bool
) -> None:
    """A run that stopped at its last step may be resumed, as that evaluates it and writes its model."""
    more = "To train on, raise --max-steps or --epochs."
    summary = _summary_if_finished(run)
    if summary is None:
        step = newest_step(run.store) or 0
        if now.max_steps and now.max_steps < step:
            raise RankyardError(f"--max-steps is {now.max_steps:,}, but run {run.id} is at step {step:,}. {more}")
        epochs = _with_epochs(now).epochs
        # Epochs are rounded up to a whole step, so a run may have passed the number that it had itself.
        if epochs and position and epochs < position.epochs and epochs != _with_epochs(before).epochs:
            raise RankyardError(f"--epochs is {epochs:g}, but run {run.id} has trained {position.epochs:.3g}. {more}")
        return
    done = summary["steps"]
    if summary.get("stopped_early"):
        if (now.patience or 0) > (before.patience or 0) or now.best != before.best or new_inputs:
            return
        message = f"Nothing is left to train: run {run.id} stopped early at step {done:,}. To go on, raise --patience."
    elif _may_go_further(before, now, done, position):
        return
    else:
        message = f"Nothing is left to train: run {run.id} finished its {done:,} steps. {more}"
    if _with_epochs(now) == _with_epochs(before) and not new_inputs:
        raise NothingLeft(message)
    raise RankyardError(f"{message} To train or evaluate anew from its weights, use --model {run.id}.")


def _summary_if_finished(run: Run) -> dict[str, Any] | None:
    summary = read_json(run.read(SUMMARY) or b"", SUMMARY)[0]
    if not isinstance(summary, dict) or not isinstance(summary.get("steps"), int):
        return None
    # A run that went on in its own folder keeps the summary of its earlier end, so the state counts too.
    return summary if has_model(run) and run.status(explain=False).state == RunState.SUCCEEDED else None


def _with_epochs(settings: Settings) -> Settings:
    return settings if settings.max_steps else replace(settings, epochs=settings.epochs or DEFAULT_EPOCHS)


def _may_go_further(before: Settings, now: Settings, done: int, position: Position | None) -> bool:
    if now.max_steps:
        return now.max_steps > done
    epochs = now.epochs or DEFAULT_EPOCHS
    if position and epochs <= position.epochs:
        return False
    return bool(before.max_steps) or epochs > (before.epochs or DEFAULT_EPOCHS)
