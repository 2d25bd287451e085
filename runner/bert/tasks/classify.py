"""Classification: one label for each text, or pair of texts."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ...errors import RankyardError
from ..data.encoding import EncodedRow
from ..data.examples import IGNORE_INDEX
from ..data.facts import InputFacts
from ..data.labels import as_number, match_labels, training_labels
from ..data.vocabulary import Vocabulary
from ..model.batch import Batch
from .classifier import Classifier
from .figures import Tally, macro_f1
from .task import Answer, Figures, Outcome, Question

_NO_LABEL = ("-", "-1", "-1.0")  # How SNLI, GLUE and others mark a row whose label is disputed or hidden.
_SPELLINGS_OF_NOTHING = ("nan", "na", "n/a", "#n/a", "<na>", "null", "\\n")
_AS_WRITTEN = "If these really are the names of classes, pass --labels-as-written."


class Classify(Classifier):
    name = "classify"
    problem_type = "single_label_classification"

    def adapt_to(self, facts: InputFacts) -> None:
        known, found = self.known_labels, list(facts.labels)
        if not self.settings.labels_as_written and not set(found) <= set(known):
            found = [label for label in found if not _marks_no_label(label, facts.labels)]
            _require_labels(facts, found)
            _refuse_scores(facts, found)
            _refuse_lists(facts, found)
            for label in (label for label in found if label.casefold() in _SPELLINGS_OF_NOTHING):
                facts.notices.append(f"{label!r} is taken for a class. If it marks rows with no label, remove those.")
        labels = training_labels(found, facts.label_names, known, self.settings.labels_as_written)
        if len(labels) < 2 or (len(found) < 2 and labels != known):
            raise RankyardError(
                f"Every training row has the label {found[0]!r:.80}, but a classifier needs two or more. "
                "Add rows, or choose another column with --label-column."
            )
        self.set_labels(labels)

    def match_labels(self, facts: InputFacts) -> dict[str, str | None]:
        numbers = {as_number(label) for label in self.labels} - {None}
        missing = [
            label
            for label in facts.labels
            if label in _NO_LABEL and label not in self.label_ids and as_number(label) not in numbers
        ]
        found = [label for label in facts.labels if label not in missing]
        _require_labels(facts, found)
        if -1 in numbers and numbers <= {-1, 0, 1} and not self.settings.labels_as_written:
            facts.notices.append("The label -1 is taken for a class. If it marks rows with no label, remove those.")
        return {**match_labels(facts, found, self.labels, self.listed_labels), **dict.fromkeys(missing)}

    def targets(self, rows: Sequence[EncodedRow], seq_len: int) -> tuple[NDArray[Any], int]:
        return np.array([self.label_ids.get(row.labels[0], IGNORE_INDEX) for row in rows], np.int64), len(rows)

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        return super().losses(self.row_logits(logits, batch), batch)

    def training_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        if self.settings.class_weights == "none":
            return super().training_loss(logits, batch)
        # As in scikit-learn: every class weighs the same in all, and the mean weight of a row is 1.
        even_share = self.label_counts.total() / len(self.label_counts)
        weights = logits.new_tensor([even_share / self.label_counts[row.labels[0]] for row in batch.rows])
        return self.losses(logits, batch) @ weights

    def outcomes(self, logits: Tensor, batch: Batch) -> list[Outcome]:
        best = self.row_logits(logits, batch).argmax(1).tolist()
        return [
            Outcome(loss, int(row.labels[0] in self.label_ids), row.labels[0], self.labels[predicted])
            for loss, row, predicted in zip(self.losses(logits, batch).tolist(), batch.rows, best, strict=True)
        ]

    def metrics(self, outcomes: Sequence[Outcome]) -> Figures:
        tally = Tally()
        for each in outcomes:
            tally.add([(each.truth, None)], [(each.predicted, None)])
        seen = tally.seen
        classes = tally.each(label for label in (*self.labels, *sorted(seen - set(self.labels))) if label in seen)
        # By the true label, then the predicted one. Empty cells are left out, as there may be thousands of classes.
        confusion: dict[str, dict[str, int]] = {label: {} for label in classes if tally.true[label]}
        for (truth, predicted), count in Counter((each.truth, each.predicted) for each in outcomes).most_common():
            confusion[truth][predicted] = count
        accuracy = tally.right.total() / len(outcomes)
        return {"accuracy": accuracy, "macro_f1": macro_f1(classes), "classes": classes, "confusion": confusion}

    def as_good_guess(self, outcomes: Sequence[Outcome], figures: Figures) -> str | None:
        label, count = Counter(each.truth for each in outcomes).most_common(1)[0]
        accuracy = count / len(outcomes)
        return f"{label!r:.80}, with accuracy {accuracy:.4f}" if figures["accuracy"] <= accuracy < 1 else None

    def answer(self, question: Question, row: EncodedRow, scores: Sequence[Any], vocabulary: Vocabulary) -> Answer:
        logits = self.answer_logits(scores)
        exponentials = np.exp(logits - logits.max())
        return {"labels": self.ranked(exponentials / exponentials.sum(), question.top_k)}


def _marks_no_label(label: str, found: Collection[str]) -> bool:
    """-1 is a class in -1 and 1, in -1, 0 and 1, and beside other negative numbers."""
    if label not in _NO_LABEL:
        return False
    others = {as_number(other) for other in found if other not in _NO_LABEL}
    is_scale = others in ({1}, {0, 1}) or any(other is not None and other < 0 for other in others)
    return label == "-" or not is_scale


def _require_labels(facts: InputFacts, found: Sequence[str]) -> None:
    if not found:
        label, use = next(iter(facts.labels.items()))
        raise RankyardError(
            f"{use.where}: no row has a label, since {label!r} marks one as hidden. "
            "To label these rows, use `rankyard predict`."
        )


def _refuse_scores(facts: InputFacts, found: Sequence[str]) -> None:
    numbers = {label: number for label in found if (number := as_number(label)) is not None}
    fractions = [label for label, number in numbers.items() if number != int(number)]
    if fractions and len(numbers) > len(found) / 2:
        raise RankyardError(
            f"{facts.labels[fractions[0]].where}: the label {fractions[0]!r} looks like a score, and each score would "
            f"become a class of its own. To predict a number, use --task regress. {_AS_WRITTEN}"
        )


def _refuse_lists(facts: InputFacts, found: Sequence[str]) -> None:
    """A label is taken for a list if one of its parts also occurs in another label, or alone."""
    parts = {label: {part.strip(" '\"") for part in re.split("[,;|]", label.strip("[]"))} - {""} for label in found}
    uses = Counter(part for each in parts.values() for part in each)
    lists = [label for label in found if len(parts[label]) > 1]
    for label in lists:
        if any(uses[part] > 1 for part in parts[label]):
            or_scores = " For numbers with a decimal comma, use --task regress." if _has_decimal_commas(lists) else ""
            raise RankyardError(
                f"{facts.labels[label].where}: the label {label!r:.80} looks like several, and each combination would "
                f"become a class of its own. For several labels a row, use --task multilabel.{or_scores} {_AS_WRITTEN}"
            )
    if lists:
        facts.notices.append(f"{lists[0]!r:.80} is taken for one class. If it is several, use --task multilabel.")


def _has_decimal_commas(labels: Sequence[str]) -> bool:
    return all(re.fullmatch(r"-?\d+,\d+", label) for label in labels)
