"""From prepared inputs to the rows that a job uses. The client's check and the ranks both come here."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from ...contract.metrics.tasks import SEARCH_METRICS
from ...errors import RankyardError
from ..search.collection import Collection
from ..settings import Settings
from ..tasks.task import Task
from .cache import PreparedInput
from .datasets import RowDataset, make_dataset
from .holdout import Subset, hold_out
from .vocabulary import Vocabulary


@dataclass(frozen=True)
class EvalData:
    rows: Subset
    metric: str  # The figure that says which step is best.
    fingerprint: str  # Figures can be compared only while this stays the same.
    collection: Collection | None  # If each query is looked for among documents, instead of each row being answered.


def training_rows(
    data: PreparedInput, task: Task, vocabulary: Vocabulary, settings: Settings
) -> tuple[Subset, EvalData | None]:
    """The rows to train on, and any that --eval-split holds out."""
    dataset = make_dataset(data, task, vocabulary, settings)
    task.note_training_data(data.facts)
    if not settings.eval_split:
        return Subset.of_all(dataset), None
    kept, held = hold_out(dataset, settings.eval_split, settings.split_seed)
    data.facts.held_out = len(held)
    return kept, _to_evaluate(held, data, task, settings)


def eval_rows(
    data: PreparedInput, task: Task, vocabulary: Vocabulary, settings: Settings, trained_on: PreparedInput | None = None
) -> EvalData:
    dataset = make_dataset(data, task, vocabulary, settings)
    if trained_on and isinstance(dataset, RowDataset):
        data.facts.also_in_data = int(np.isin(dataset.text_keys(), trained_on.text_keys()).sum())
    return _to_evaluate(Subset.of_all(dataset), data, task, settings)


def _to_evaluate(rows: Subset, data: PreparedInput, task: Task, settings: Settings) -> EvalData:
    names = task.metric_names(data.facts)
    if settings.best and settings.best not in names:
        raise RankyardError(
            f"--best is {settings.best}, but the rows to evaluate on give only {', '.join(names)}. Choose one of those."
        )
    data.facts.metric = settings.best or names[0]
    decisive = (
        "eval_split",
        "max_length",
        "mask_probability",
        "whole_word_masking",
        "threshold",
        "pooling",
        "candidates",
    )
    key = json.dumps([data.fingerprint(), *(getattr(settings, name) for name in decisive)])
    fingerprint = f"sha256:{hashlib.sha256(key.encode()).hexdigest()}"
    collect = Collection.to_rerank if task.name == "rerank" and not settings.has_retriever else Collection.of
    return EvalData(rows, data.facts.metric, fingerprint, collect(rows) if SEARCH_METRICS[0] in names else None)
