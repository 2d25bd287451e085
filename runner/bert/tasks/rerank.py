"""Reranking: a score for a query and a document that the model reads together."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional

from ...contract.metrics.tasks import SEARCH_METRICS, TASK_METRICS
from ...errors import RankyardError
from ..data.facts import InputFacts
from ..model.batch import Batch
from ..model_files import Reader, own_length
from ..sentence_files import cross_encoder_activation
from ..settings import Settings, flag
from .regress import Regress
from .task import Figures, Outcome


class Rerank(Regress):
    """Targets from 0 to 1 are probabilities. Any others are a teacher's logits."""

    name = "rerank"
    problem_type = None
    searches = True
    needs_pairs = True
    has_usual_loss = False

    def __init__(self, read: Reader, settings: Settings) -> None:
        super().__init__(read, settings)
        self._activation = cross_encoder_activation(read) or "Sigmoid"  # As in CrossEncoder.
        self._has_logits = False
        self.answering_length = max(settings.max_length, own_length(read) or 0)

    def adapt_to(self, facts: InputFacts) -> None:
        least, most = facts.score_range or (0, 0)
        if least == most:
            raise RankyardError(
                "A reranker learns from right and wrong answers, but --data has only one kind. "
                "Add hard negatives with `rankyard mine`, and train on its negatives.jsonl."
            )
        are_grades = (least >= 0 and most > 1) or (least, most) == (-1, 1)
        if are_grades and any("score" in source.reading.columns for source in facts.sources):
            raise RankyardError(
                f"The scores run from {least:g} to {most:g}, like grades, but a reranker learns from probabilities or "
                "from a teacher's logits. Scale them to run from 0 to 1."
            )
        self.set_labels(self.known_labels if self.kept_rows() else ["score"])

    def note_training_data(self, facts: InputFacts) -> None:
        least, most = facts.score_range or (0, 0)
        self._has_logits = least < 0 or most > 1

    def configure(self, config: Any) -> None:
        super().configure(config)
        config.problem_type = None

    def metric_names(self, facts: InputFacts) -> Sequence[str]:
        if not any(source.ungraded for source in facts.sources):
            return (*SEARCH_METRICS, "loss")
        if self.settings.has_retriever:
            raise RankyardError(
                f"{flag(facts.name)} has scores, and not right answers for --retriever to find. "
                "Leave that out, or give whole numbers, with 0 for a wrong answer."
            )
        return TASK_METRICS["regress"]

    def as_good_guess(self, outcomes: Sequence[Outcome], figures: Figures) -> None:
        """Only the order counts, and the model's scale need not be the file's."""

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        loss = functional.mse_loss if self._has_logits else functional.binary_cross_entropy_with_logits
        return loss(logits[:, 0], batch.labels, reduction="none")
