"""Regression: a number for each text, or pair of texts."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...errors import RankyardError
from ..data.encoding import EncodedRow
from ..data.facts import InputFacts
from ..data.vocabulary import Vocabulary
from ..model.batch import Batch
from ..model_files import NOTES_KEY, Reader
from ..reading.report import Row
from ..sentence_files import cross_encoder_activation
from ..settings import Settings
from .figures import correlations
from .task import Answer, Figures, Outcome, Question, Task

_MODULES = {"Identity": "linear", "Sigmoid": "activation", "Tanh": "activation"}
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Identity": lambda logits: logits,
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
}
_LARGE_SCORE = 100


class Regress(Task):
    name = "regress"
    problem_type: ClassVar[str | None] = "regression"

    def __init__(self, read: Reader, settings: Settings) -> None:
        super().__init__(read, settings)
        # transformers puts a lone output through a sigmoid, unless the model says that it was trained by regression.
        is_raw = self.config.get("problem_type") == "regression" or self.own_task not in ("regress", "rerank")
        self._pipeline_activation = "Identity" if is_raw else "Sigmoid"
        # A reranker's own library goes by the activation that the model names.
        self._activation = cross_encoder_activation(read) or self._pipeline_activation
        if self._activation not in _ACTIVATIONS:
            raise RankyardError(
                f"The model puts its score through {self._activation}, which rankyard does not have. Choose another."
            )

    @property
    def needs_pairs(self) -> bool:
        layout = self.config.get(NOTES_KEY, {}).get("layout") or {}
        return self.settings.task == "predict" and "pair" in layout.get("columns", {})

    def encode(self, vocabulary: Vocabulary, rows: Sequence[Row], max_length: int) -> list[EncodedRow]:
        encoded = super().encode(vocabulary, rows, max_length)
        for row, result in zip(rows, encoded, strict=True):
            if row.pair is None and self.needs_pairs:
                result.problem = (
                    'is one text, but this model scores pairs. Give {"text": "a query", "text_pair": "a document"}, '
                    "or in a table --pair-column."
                )
        return encoded

    def adapt_to(self, facts: InputFacts) -> None:
        scores = facts.score_range or (0, 0)
        if self.own_task == "rerank":
            advice = (
                "The model is a reranker, which regression makes worse. To train it on relevance, use --task rerank."
            )
            if 0 <= scores[0] < scores[1] <= 1:
                raise RankyardError(advice)
            facts.notices.append(f"warning: {advice}")
        if min(scores) == max(scores):
            raise RankyardError(
                f"Every training row has the score {scores[0]:g}, so there is nothing to learn. "
                "Add rows, or choose another column with --label-column."
            )
        if max(map(abs, scores)) > _LARGE_SCORE and not self.kept_rows():
            raise RankyardError(
                f"The scores run from {scores[0]:g} to {scores[1]:g}, but a new model starts near 0, and would not "
                "get so far. Scale them to about 0 to 10, or take their logarithm."
            )
        self.set_labels(["score"])
        self.note_training_data(facts)

    def note_training_data(self, facts: InputFacts) -> None:
        self._activation = self._pipeline_activation = "Identity"

    def match_labels(self, facts: InputFacts) -> dict[str, str | None]:
        if len(self.labels) != 1:
            raise RankyardError(
                f"The model has {len(self.labels)} outputs, but --task regress has one number a row. Choose another."
            )
        return {}

    def targets(self, rows: Sequence[EncodedRow], seq_len: int) -> tuple[NDArray[Any], int]:
        return np.array([row.score for row in rows], np.float32), len(rows)

    def kept_rows(self) -> dict[int, int]:
        return {0: 0} if self.own_task in ("regress", "rerank") and len(self.known_labels) == 1 else {}

    def configure(self, config: Any) -> None:
        super().configure(config)
        # Or CrossEncoder would always apply a sigmoid.
        config.sentence_transformers = {
            "activation_fn": f"torch.nn.modules.{_MODULES[self._activation]}.{self._activation}"
        }
        vars(config).pop("sbert_ce_default_activation_function", None)

    def _predicted(self, logits: Tensor) -> Tensor:
        return _ACTIVATIONS[self._activation](logits[:, 0])

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        return (self._predicted(logits) - batch.labels).square()

    def outcomes(self, logits: Tensor, batch: Batch) -> list[Outcome]:
        rows = zip(batch.rows, self._predicted(logits).tolist(), strict=True)
        return [Outcome((predicted - row.score) ** 2, 1, row.score, predicted) for row, predicted in rows]

    def metrics(self, outcomes: Sequence[Outcome]) -> Figures:
        figures = correlations([each.truth for each in outcomes], [each.predicted for each in outcomes])
        return figures | {"mse": sum(each.loss for each in outcomes) / len(outcomes)}

    def as_good_guess(self, outcomes: Sequence[Outcome], figures: Figures) -> str | None:
        truths = np.array([each.truth for each in outcomes])
        mse = truths.var()
        return f"{truths.mean():.4g}, with mse {mse:.4f}" if np.ptp(truths) and mse <= figures["mse"] else None

    def scores(self, logits: Tensor, batch: Batch, top_k: int) -> list[Any]:
        as_in_pipeline = _ACTIVATIONS[self._pipeline_activation](logits)
        return list(zip(logits[:, 0].tolist(), self._predicted(logits).tolist(), as_in_pipeline.tolist(), strict=True))

    def answer(self, question: Question, row: EncodedRow, scores: Sequence[Any], vocabulary: Vocabulary) -> Answer:
        logit, score, as_in_pipeline = scores[0]
        labels = self.ranked(as_in_pipeline, question.top_k)
        return {"score": score, "logit": logit, "labels": labels} if len(self.labels) == 1 else {"labels": labels}
