"""Masked language modelling: predict the tokens that were hidden."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..data.encoding import EncodedRow
from ..data.examples import IGNORE_INDEX, Examples, Integers
from ..data.vocabulary import Vocabulary
from ..model.batch import Batch
from ..model_files import Reader, library_length
from ..reading.report import Row
from ..sentence_files import pooling_files, read_pooling
from ..settings import Settings
from .task import Answer, Figures, Outcome, Question, Task

MAX_MASKS = 16


class MaskedLM(Task):
    name = "mlm"
    packs_text = True
    ranking_column = "masks"

    def __init__(self, read: Reader, settings: Settings) -> None:
        super().__init__(read, settings)
        self._read, self.answering_length = read, library_length(read)

    def extra_files(self) -> dict[str, bytes]:
        """An embedding model that is adapted to a corpus is still one."""
        pooling = read_pooling(self._read)
        return pooling_files(pooling, self._width, self.answering_length) if pooling else {}

    def configure(self, config: Any) -> None:
        self._width = getattr(config, "hidden_size", 0)

    def encode(self, vocabulary: Vocabulary, rows: Sequence[Row], max_length: int) -> list[EncodedRow]:
        """Only rows to answer come here. They have their masks written in."""
        encoded = super().encode(vocabulary, rows, max_length)
        mask_id, mask = vocabulary.mask_id, vocabulary.tokenizer.mask_token
        for row, result in zip(rows, encoded, strict=True):
            written = row.text.count(mask) + (row.pair or "").count(mask)
            if not 1 <= written <= MAX_MASKS:
                result.problem = (
                    f"holds {written} {mask}, but needs 1 to {MAX_MASKS} for a masked-LM model to fill in. "
                    "To label rows, use a classifier."
                )
            elif result.sequences[0].ids.count(mask_id) < written:
                result.problem = f"has a {mask} past the model's {max_length} tokens. Shorten it."
        return encoded

    def output_positions(self, examples: Examples, vocabulary: Vocabulary) -> Integers:
        """Each row's masks come first. A row with fewer than the others is filled up with other positions."""
        is_mask = examples.input_ids == vocabulary.mask_id
        positions = np.argsort(~is_mask, axis=1, kind="stable")[:, : is_mask.sum(1).max()]
        return np.where(np.take_along_axis(is_mask, positions, 1), positions, 0)

    def outcomes(self, logits: Tensor, batch: Batch) -> list[Outcome]:
        """`truth` counts a row's masked tokens, and `predicted` those that were found."""
        parts = (self.losses(logits, batch), batch.labels != IGNORE_INDEX, logits.argmax(1) == batch.labels)
        losses, targets, found = (part.view(len(batch.input_ids), -1).sum(1).tolist() for part in parts)
        return [Outcome(*row) for row in zip(losses, targets, targets, found, strict=True)]

    def metrics(self, outcomes: Sequence[Outcome]) -> Figures:
        return {"accuracy": sum(each.predicted for each in outcomes) / max(sum(each.truth for each in outcomes), 1)}

    def scores(self, logits: Tensor, batch: Batch, top_k: int) -> list[Any]:
        best = logits.softmax(1).topk(min(top_k, logits.shape[1]))
        shape = (len(batch.input_ids), -1, best.indices.shape[1])
        return list(zip(best.indices.view(shape).tolist(), best.values.view(shape).tolist(), strict=True))

    def answer(self, question: Question, row: EncodedRow, scores: Sequence[Any], vocabulary: Vocabulary) -> Answer:
        ids, probabilities = scores[0]
        masks = []
        for n in range(row.sequences[0].ids.count(vocabulary.mask_id)):
            tokens = [vocabulary.backend.decode([each], skip_special_tokens=False) for each in ids[n][: question.top_k]]
            masks.append([{"token": token, "score": p} for token, p in zip(tokens, probabilities[n], strict=False)])
        return {"masks": masks}

    def best(self, answer: Answer) -> Answer:
        """With several masks, their tokens are joined by spaces, and the score is the lowest of theirs."""
        tops = [tokens[0] for tokens in answer["masks"]]
        return {"label": " ".join(top["token"].strip() for top in tops), "score": min(top["score"] for top in tops)}
