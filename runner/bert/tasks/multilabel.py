"""Multi-label classification: any number of labels for each text, each with a probability of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ...errors import RankyardError
from ..data.encoding import EncodedRow
from ..data.facts import InputFacts
from ..data.labels import match_labels, training_labels
from ..data.vocabulary import Vocabulary
from ..model.batch import Batch
from ..model_files import NOTES_KEY
from .classifier import Classifier
from .figures import Tally, macro_f1
from .task import Answer, Figures, Outcome, Question

_DEFAULT_THRESHOLD = 0.5


class Multilabel(Classifier):
    name = "multilabel"
    problem_type = "multi_label_classification"
    columns = ("label", "score", "chosen")

    @property
    def threshold(self) -> float:
        """A label is chosen from this probability up."""
        if self.settings.threshold is not None:
            return self.settings.threshold
        return float(self.config.get(NOTES_KEY, {}).get("threshold", _DEFAULT_THRESHOLD))

    def adapt_to(self, facts: InputFacts) -> None:
        if not facts.labels:
            raise RankyardError("No training row has a label. Choose the labels' columns with --label-column.")
        as_written = self.settings.labels_as_written
        self.set_labels(training_labels(facts.labels, facts.label_names, self.known_labels, as_written))

    def match_labels(self, facts: InputFacts) -> dict[str, str | None]:
        return dict(match_labels(facts, facts.labels, self.labels, self.listed_labels))

    def targets(self, rows: Sequence[EncodedRow], seq_len: int) -> tuple[NDArray[Any], int]:
        labels = np.zeros((len(rows), len(self.labels)), np.float32)
        for n, row in enumerate(rows):
            labels[n, [self.label_ids[label] for label in row.labels if label in self.label_ids]] = 1
        return labels, len(rows)

    def notes(self) -> dict[str, Any]:
        return super().notes() | {"threshold": self.threshold}

    def losses(self, logits: Tensor, batch: Batch, positive_weights: Tensor | None = None) -> Tensor:
        logits = self.row_logits(logits, batch)
        return functional.binary_cross_entropy_with_logits(
            logits, batch.labels.view_as(logits), reduction="none", pos_weight=positive_weights
        ).mean(1)

    def note_training_data(self, facts: InputFacts) -> None:
        super().note_training_data(facts)
        self._rows = facts.rows

    def training_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        if self.settings.class_weights == "none":
            return super().training_loss(logits, batch)
        # The rows that have a label then weigh as much in all as those that lack it.
        counts = logits.new_tensor([self.label_counts[label] for label in self.labels])
        return self.losses(logits, batch, (self._rows - counts).clamp(min=1) / counts.clamp(min=1)).sum()

    def outcomes(self, logits: Tensor, batch: Batch) -> list[Outcome]:
        is_chosen = (self.row_logits(logits, batch).sigmoid() >= self.threshold).cpu().numpy()
        rows = zip(self.losses(logits, batch).tolist(), batch.rows, is_chosen, strict=True)
        return [Outcome(loss, 1, self._in_order(row.labels), self._names(chosen)) for loss, row, chosen in rows]

    def _in_order(self, labels: Sequence[str]) -> list[str]:
        return sorted(set(labels), key=lambda label: (self.label_ids.get(label, len(self.labels)), label))

    def _names(self, is_present: NDArray[Any]) -> list[str]:
        return [self.labels[n] for n in np.flatnonzero(is_present)]

    def metrics(self, outcomes: Sequence[Outcome]) -> Figures:
        tally = Tally()
        for each in outcomes:
            tally.add(((label, None) for label in each.truth), ((label, None) for label in each.predicted))
        classes = tally.each(self._in_order([*self.labels, *tally.seen]))
        return {
            "micro_f1": tally.micro()["f1"],
            "macro_f1": macro_f1(classes),
            "threshold": self.threshold,
            "classes": classes,
        }

    def as_good_guess(self, outcomes: Sequence[Outcome], figures: Figures) -> str | None:
        true, chosen = sum(len(each.truth) for each in outcomes), len(outcomes) * len(self.labels)
        f1 = 2 * true / (true + chosen)
        return f"all labels, with micro_f1 {f1:.4f}" if 0 < f1 < 1 and figures["micro_f1"] <= f1 + 1e-9 else None

    def answer(self, question: Question, row: EncodedRow, scores: Sequence[Any], vocabulary: Vocabulary) -> Answer:
        threshold = self.threshold if question.threshold is None else question.threshold
        probabilities = np.exp(-np.logaddexp(0, -self.answer_logits(scores)))
        count = int((probabilities >= threshold).sum())
        ranked = self.ranked(probabilities, max(count, question.top_k))
        return {"labels": ranked[: question.top_k], "chosen": [each["label"] for each in ranked[:count]]}
