"""The curves that Hugging Face's Trainer keeps in trainer_state.json, wherever in a run's folder that is."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..run.checkpoint_formats import TRAINER_STATE
from ..run.layout import EARLIER
from ..storage.stores import ReadOnlyStore
from ..text import some_of
from .curves import Metrics, metrics_of, number

# Trainer's output folder, and the step if the file is in one of its checkpoints.
_STATE = re.compile(rf"(.*?/)??(?:checkpoint-(\d{{1,18}})/)?{re.escape(TRAINER_STATE)}", re.DOTALL)
_GROUPED = re.compile(r"^(eval|test|train)_")


@dataclass(frozen=True)
class _TrainerState:
    name: str
    step: float
    history: list[Any]
    in_checkpoint: bool


def read_trainer_metrics(store: ReadOnlyStore) -> Metrics:
    """From the state that got furthest. Each holds the whole history up to its step."""
    notes: list[str] = []
    states = sorted(_furthest_states(store, notes), key=lambda state: (-state.step, state.in_checkpoint, state.name))
    if not states:
        return Metrics(notes=notes)
    chosen = states[0]
    metrics = metrics_of(map(_renamed, chosen.history), chosen.name, "entry")
    if chosen.in_checkpoint:
        notes.append(
            f"Trainer's curves stop at its last checkpoint, step {chosen.step:,.0f} ({chosen.name}). "
            "For what it logs after that, call trainer.save_state() at the end."
        )
    if len(states) > 1:
        others = some_of([state.name for state in states[1:]])
        notes.append(f"There are {len(states)} trainings. The curves are those of {chosen.name}, and not of {others}.")
    metrics.notes += notes
    return metrics


def _furthest_states(store: ReadOnlyStore, notes: list[str]) -> Iterator[_TrainerState]:
    """Each output folder's newest state that can be read. No older one is fetched."""
    folders: dict[str, dict[int | None, str]] = defaultdict(dict)
    for name in store.list():
        if name.endswith(TRAINER_STATE) and not name.startswith(f"{EARLIER}/") and (found := _STATE.fullmatch(name)):
            folders[found[1] or ""][int(found[2]) if found[2] else None] = name
    for names in folders.values():
        best = _read(store, names[None], notes, in_checkpoint=False) if None in names else None
        for step in sorted((step for step in names if step is not None), reverse=True):
            if best and best.step >= step:
                break
            best = _read(store, names[step], notes, in_checkpoint=True) or best
        if best:
            yield best


def _read(store: ReadOnlyStore, name: str, notes: list[str], *, in_checkpoint: bool) -> _TrainerState | None:
    content = store.read(name)
    try:
        values = json.loads(content or b"")
        step, history = number(values["global_step"]), values["log_history"]
    except (ValueError, TypeError, KeyError, RecursionError):
        step = history = None
    if step is None or not isinstance(history, list):
        notes.append(f"{name} cannot be read as Trainer's state, so it was left out.")
        return None
    return _TrainerState(name, step, history, in_checkpoint)


def grouped_name(name: str) -> str:
    """Trainer's eval_loss is our eval/loss."""
    return _GROUPED.sub(r"\1/", name)


def _renamed(entry: Any) -> dict[str, Any]:
    return {grouped_name(name): value for name, value in entry.items()} if isinstance(entry, dict) else {}
