"""A task's metrics over a data set, each row of which is counted exactly once on any number of ranks."""

import heapq
import math
import threading
import time
from typing import Any, NamedTuple

import numpy as np
import torch

from ..contract.run.layout import MOST_MISTAKES
from ..errors import RankyardError
from .data.cache import prepare_input
from .data.datasets import RowDataset
from .data.holdout import Subset
from .data.inputs import EvalData, eval_rows
from .data.rng import derive_seed
from .model.batch import make_batch
from .model.forward import ForwardPass
from .search.evaluation import SearchEvaluation
from .search.searcher import Stopped
from .session import Session
from .settings import Settings
from .tasks.task import Figures, Outcome, Task
from .world import World

_MASK_SEED = derive_seed("evaluation")  # The same for every run and step, so that their scores can be compared.
_PROGRESS_SECONDS = 15


class Evaluation(NamedTuple):
    figures: Figures
    mistakes: list[dict[str, Any]]  # The wrong rows with the highest loss, worst first.


def evaluate(settings: Settings, world: World) -> int:
    session = Session(settings, world)
    model, task = session.open_trained(settings.task)
    data = prepare_input("data", task, session.vocabulary, settings)
    eval_data = eval_rows(data, task, session.vocabulary, settings)
    session.say_what_was_read([data.facts])
    evaluation = Evaluator(session, session.forward_pass(model, task), eval_data).run(threading.Event())
    assert evaluation is not None  # Nothing sets that event.
    session.write_mistakes(evaluation.mistakes)
    session.write_summary(session.summary(task=task.name, eval=evaluation.figures))
    world.log(format_figures(evaluation.figures))
    return 0


class Evaluator:
    def __init__(self, session: Session, forward: ForwardPass, data: EvalData) -> None:
        self._session, self._forward, self._rows = session, forward, data.rows
        self._search = SearchEvaluation(session, forward, data.collection) if data.collection else None

    def run(self, stopping: threading.Event) -> Evaluation | None:
        """None if `stopping` cut any rank short. Every rank must call it, and gets the same result."""
        session, model = self._session, self._forward.model
        was_training = model.training
        model.eval()
        try:
            if self._search:
                return Evaluation(self._search.figures(stopping), [])
            return _evaluate_rows(self._forward, self._rows, session.world, session.micro_batch_size, stopping)
        except Stopped:
            return None
        finally:
            model.train(was_training)


def _evaluate_rows(
    forward: ForwardPass, dataset: Subset, world: World, batch_size: int, stopping: threading.Event
) -> Evaluation | None:
    by_rank = world.gather(_local_outcomes(forward, dataset, world, batch_size, stopping))
    outcomes = [outcome for part in by_rank for outcome in part]
    found = None
    if len(outcomes) == len(dataset):  # Only on rank 0.
        found = Evaluation(_figures(forward.task, outcomes), _worst_mistakes(forward.task, dataset, outcomes))
    evaluation: Evaluation | None = world.broadcast(found)
    if evaluation and not math.isfinite(loss := evaluation.figures["loss"]):
        raise RankyardError(f"The evaluation loss is {loss}, which is not finite. Try --precision fp32.")
    if found and (guess := forward.task.as_good_guess(outcomes, found.figures)):
        world.log(f"On these rows the model is no better than always answering {guess}.")
    return evaluation


@torch.no_grad()
def _local_outcomes(
    forward: ForwardPass, dataset: Subset, world: World, batch_size: int, stopping: threading.Event
) -> list[Outcome]:
    local_rows = range(len(dataset))[world.local_slice(len(dataset))]
    outcomes: list[Outcome] = []
    reported_at = time.monotonic()
    for start in local_rows[::batch_size]:
        if stopping.is_set():
            break
        rows = np.arange(start, min(start + batch_size, local_rows.stop))
        batch = make_batch(dataset, rows, _MASK_SEED, world.device).to(world.device)
        outcomes += forward.task.outcomes(forward.logits(batch), batch)
        if time.monotonic() - reported_at > _PROGRESS_SECONDS:
            reported_at = time.monotonic()
            world.log(f"evaluating: {len(outcomes) / len(local_rows):.0%}")
    return outcomes


def _figures(task: Task, outcomes: list[Outcome]) -> Figures:
    loss = sum(each.loss for each in outcomes) / max(sum(each.targets for each in outcomes), 1)
    return {"loss": loss} | task.metrics(outcomes) | {"examples": len(outcomes)}


def _worst_mistakes(task: Task, dataset: Subset, outcomes: list[Outcome]) -> list[dict[str, Any]]:
    if not isinstance(dataset.whole, RowDataset):  # A packed row is no text of the user's.
        return []
    wrong = (n for n, outcome in enumerate(outcomes) if task.is_mistake(outcome))
    worst = heapq.nlargest(MOST_MISTAKES, wrong, key=lambda n: outcomes[n].loss)
    rows = map(dataset.whole.text, dataset.rows_in_whole(np.array(worst, np.int64)).tolist())
    mistakes = []
    for n, row in zip(worst, rows, strict=True):
        truth, predicted = task.mistake(outcomes[n], row.text)
        mistakes.append(row.located() | {"truth": truth, "predicted": predicted, "loss": outcomes[n].loss})
    return mistakes


def single_figures(figures: Figures) -> Figures:
    """Without the tables for each class."""
    return {name: value for name, value in figures.items() if not isinstance(value, dict)}


def format_figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"


def format_figures(figures: Figures) -> str:
    shown = [f"{name} {format_figure(value)}" for name, value in single_figures(figures).items() if name != "examples"]
    return f"eval {'  '.join(shown)}  on {figures['examples']:,} examples"
