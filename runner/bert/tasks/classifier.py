"""What the two classifiers share: long texts in windows, and weights for rare classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..data.encoding import EncodedRow
from ..data.vocabulary import Vocabulary
from ..data.windows import MAX_CHARACTERS, TOO_LONG, in_windows
from ..model.batch import Batch
from ..model_files import NOTES_KEY
from ..reading.report import Row
from .task import Task


class Classifier(Task):
    """A text in windows has the log of the mean of their exponentials as its logits, so one window can decide."""

    @property
    def listed_labels(self) -> list[str]:
        """What the numbers in the model's training data stood for."""
        return list((self.config.get(NOTES_KEY, {}).get("layout") or {}).get("label_names", []))

    @property
    def has_usual_loss(self) -> bool:
        return self.settings.long_texts != "windows" and self.settings.class_weights == "none"

    def encode(self, vocabulary: Vocabulary, rows: Sequence[Row], max_length: int) -> list[EncodedRow]:
        encoded = super().encode(vocabulary, rows, max_length)
        for row, result in zip(rows, encoded, strict=True):
            if not result.is_cut or self.settings.long_texts != "windows":
                continue
            if row.pair is not None:
                result.problem = "is a long pair, but only a single text is read in windows. Use --long-texts cut."
            elif len(row.text) > MAX_CHARACTERS:
                result.problem = TOO_LONG
            else:
                ids = vocabulary.tokenize([row.text])[0].ids
                result.sequences, _ = in_windows(vocabulary, ids, max_length)
                result.is_cut, result.token_count = False, len(ids)
        return encoded

    def notes(self) -> dict[str, Any]:
        return {"long_texts": self.settings.long_texts} if self.settings.long_texts else {}

    def row_logits(self, logits: Tensor, batch: Batch) -> Tensor:
        if self.settings.long_texts != "windows":
            return logits
        windows = logits.split([len(row.sequences) for row in batch.rows])
        return torch.stack([each.logsumexp(0) - float(np.log(len(each))) for each in windows])

    def scores(self, logits: Tensor, batch: Batch, top_k: int) -> list[Any]:
        return list(logits.double().cpu().numpy())

    @staticmethod
    def answer_logits(scores: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
        """The same as `row_logits`, for one row whose windows may have been in different batches."""
        return scores[0] if len(scores) == 1 else np.logaddexp.reduce(scores) - np.log(len(scores))
