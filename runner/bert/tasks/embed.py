"""Embedding: a vector for each text, such that texts that belong together lie close."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ...errors import RankyardError
from ..data.encoding import EncodedRow, encode_texts
from ..data.examples import Examples
from ..data.facts import InputFacts
from ..data.vocabulary import Vocabulary
from ..model.batch import Batch
from ..model_files import Reader, embedding_length
from ..reading.report import Row
from ..sentence_files import Pooling, pooling_files, read_pooling
from ..settings import Settings, flag
from .figures import correlations
from .retrieval import MAX_ROWS, SCALE, nearest_other_row, own_partner
from .task import Answer, Figures, Outcome, Question, Task

TEXTS_PER_ROW = 3  # The anchor, its partner, and perhaps a negative.
_METRICS = {
    "scored pairs": ("spearman", "pearson", "loss"),
    "labelled texts": ("accuracy", "loss"),
    "pairs or triplets": ("recall", "recall_at_10", "loss"),
}


class Embed(Task):
    name = "embed"
    columns = ("embedding",)
    ranking_column = None

    def __init__(self, read: Reader, settings: Settings) -> None:
        super().__init__(read, settings)
        own = read_pooling(read)
        self._is_pooling_guessed = not own and not settings.pooling
        self.pooling = own or Pooling(("mean",), normalize=True)
        if settings.pooling:
            self.pooling = self.pooling._replace(modes=(settings.pooling,))
        self._width = 0
        self.answering_length = max(settings.max_length, embedding_length(read) or 0)

    def encode(self, vocabulary: Vocabulary, rows: Sequence[Row], max_length: int) -> list[EncodedRow]:
        row_texts = [[text for text in (row.text, row.pair, row.negative) if text is not None] for row in rows]
        each_text = iter(encode_texts(vocabulary, [(text, None) for texts in row_texts for text in texts], max_length))
        encoded = []
        for row, texts in zip(rows, row_texts, strict=True):
            sequences, cuts = zip(*(next(each_text) for _ in texts), strict=True)
            score = math.nan if row.score is None else row.score
            encoded.append(EncodedRow(list(sequences), row.labels, score, is_cut=any(cuts)))
            if self.settings.task == "predict" and row.pair is not None:
                encoded[-1].problem = "is a pair, but this model embeds single texts. Give each by itself."
        return encoded

    def identity(self, row: Row) -> str:
        return row.text

    def adapt_to(self, facts: InputFacts) -> None:
        if (kind := _kind(facts)) != "pairs or triplets":
            other_task = "regress" if kind == "scored pairs" else "classify"
            raise RankyardError(
                f"--data holds {kind}, which serve as --eval-data, but --task embed trains on texts that belong "
                f"together. Give only such pairs, with no score or label, or use --task {other_task}."
            )
        if min(self.settings.batch_size, facts.rows) < 2 and "negative" not in facts.sources[0].reading.columns:
            raise RankyardError(
                "A pair learns from the other pairs in its batch. Give at least two, and --batch-size 2."
            )

    def guesses(self) -> list[str]:
        if self._is_pooling_guessed:
            return ["The model names no pooling, so a text is the mean of its tokens. See --pooling."]
        return []

    def metric_names(self, facts: InputFacts) -> Sequence[str]:
        kind, rows = _kind(facts), facts.held_out or facts.rows
        if kind != "scored pairs" and not 2 <= rows <= MAX_ROWS:
            raise RankyardError(
                f"There are {rows:,} rows of {kind} to evaluate on, each of which is compared with all the others. "
                f"Give 2 to {MAX_ROWS:,}."
            )
        return _METRICS[kind]

    def targets(self, rows: Sequence[EncodedRow], seq_len: int) -> tuple[NDArray[Any], int]:
        """Each sequence's slot among its batch's [rows, TEXTS_PER_ROW]."""
        slots = [TEXTS_PER_ROW * n + text for n, row in enumerate(rows) for text in range(len(row.sequences))]
        return np.array(slots, np.int64), len(rows)

    def output_positions(self, examples: Examples, vocabulary: Vocabulary) -> None:
        return None

    def configure(self, config: Any) -> None:
        self._width = config.hidden_size

    @property
    def dimensions(self) -> int:
        return self._width * len(self.pooling.modes)

    def extra_files(self) -> dict[str, bytes]:
        return pooling_files(self.pooling, self._width, self.answering_length)

    def _pooled(self, hidden: Tensor, batch: Batch) -> Tensor:
        hidden = hidden.view(*batch.input_ids.shape, -1)
        return torch.cat([_pool(mode, hidden, batch) for mode in self.pooling.modes], 1)

    def row_vectors(self, hidden: Tensor, batch: Batch) -> Tensor:
        """[rows, TEXTS_PER_ROW, dimensions]: each of length 1, or all zeros where a row has no such text."""
        vectors = functional.normalize(self._pooled(hidden, batch))
        slots = vectors.new_zeros(len(batch.rows) * TEXTS_PER_ROW, vectors.shape[1])
        return slots.index_copy(0, batch.labels, vectors).view(len(batch.rows), TEXTS_PER_ROW, -1)

    def contrastive_loss(self, vectors: Tensor, anchors: slice) -> Tensor:
        """The summed cross-entropy of each of these rows picking its partner from all rows' partners and negatives."""
        candidates = vectors[:, 1:].transpose(0, 1).flatten(0, 1)
        logits = (SCALE * vectors[anchors, 0] @ candidates.T).masked_fill(~candidates.any(1), -torch.inf)
        partners = torch.arange(anchors.start, anchors.stop, device=vectors.device)
        return functional.cross_entropy(logits, partners, reduction="sum")

    def outcomes(self, logits: Tensor, batch: Batch) -> list[Outcome]:
        """A scored pair gives its score and its cosine. Other rows give their labels and their vectors."""
        outcomes = []
        for row, vectors in zip(batch.rows, self.row_vectors(logits, batch).cpu().numpy(), strict=True):
            if math.isnan(row.score):
                outcomes.append(Outcome(0, 1, row.labels, vectors[: len(row.sequences)].copy()))
            else:
                outcomes.append(Outcome(0, 1, row.score, float(vectors[0] @ vectors[1])))
        return outcomes

    def metrics(self, outcomes: Sequence[Outcome]) -> Figures:
        if isinstance(outcomes[0].truth, float):
            scores, cosines = np.array([(each.truth, each.predicted) for each in outcomes]).T
            from_0_to_1 = (scores - scores.min()) / (np.ptp(scores) or 1)
            return {"loss": float(np.mean((cosines - from_0_to_1) ** 2))} | correlations(scores, cosines)
        firsts = torch.from_numpy(np.stack([each.predicted[0] for each in outcomes]))
        if outcomes[0].truth:
            return nearest_other_row(firsts, [each.truth[0] for each in outcomes])
        partners = [each.predicted[1] for each in outcomes]
        negatives = [vector for each in outcomes for vector in each.predicted[2:]]
        return own_partner(firsts, torch.from_numpy(np.stack(partners + negatives)))

    def is_mistake(self, outcome: Outcome) -> bool:
        return False  # A row is right or wrong only beside the others.

    def scores(self, logits: Tensor, batch: Batch, top_k: int) -> list[Any]:
        vectors = self._pooled(logits, batch)
        if self.pooling.normalize:
            vectors = functional.normalize(vectors)
        return vectors.double().round(decimals=8).tolist()  # More digits would only lengthen the JSON.

    def answer(self, question: Question, row: EncodedRow, scores: Sequence[Any], vocabulary: Vocabulary) -> Answer:
        return {"embedding": scores[0], "tokens": len(row.sequences[0].ids)}


def _kind(facts: InputFacts) -> str:
    kinds = {}
    for source in facts.sources:
        columns = source.reading.columns
        kind = "scored pairs" if "score" in columns else "pairs or triplets" if "pair" in columns else "labelled texts"
        kinds[kind] = source.name
    if len(kinds) > 1:
        found = ", and ".join(f"{name} holds {kind}" for kind, name in kinds.items())
        raise RankyardError(f"In {flag(facts.name)}, {found}. Give files of one kind.")
    return next(iter(kinds))


def _pool(mode: str, hidden: Tensor, batch: Batch) -> Tensor:
    """From [sequences, seq_len, hidden] to [sequences, hidden]. The modes have sentence-transformers' names."""
    is_token = batch.attention_mask()
    if mode == "cls":
        return hidden[:, 0]
    if mode == "lasttoken":
        return hidden[torch.arange(len(hidden), device=hidden.device), batch.lengths - 1]
    if mode == "max":
        return hidden.masked_fill(~is_token[..., None], -torch.inf).amax(1)
    weights = is_token.to(hidden.dtype)
    if mode == "weightedmean":
        weights = weights * torch.arange(1, weights.shape[1] + 1, device=weights.device)
    total = weights.sum(1, keepdim=True)
    return (weights[:, None] @ hidden)[:, 0] / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
