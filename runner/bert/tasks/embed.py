"""Embedding: a vector for each text, such that texts that belong together lie close."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ...contract.metrics.tasks import SEARCH_METRICS
from ...errors import RankyardError
from ..data.encoding import EncodedRow, Tokens, encode_texts
from ..data.examples import Examples
from ..data.facts import InputFacts
from ..data.vocabulary import Vocabulary
from ..model.batch import Batch
from ..model_files import Reader, own_length
from ..reading.report import Row
from ..sentence_files import Pooling, as_trained, pooling_files, read_pooling, read_similarity
from ..settings import Settings, flag
from .embed_losses import Texts, margin_loss, order_loss, ranking_loss
from .figures import correlations
from .neighbours import MAX_ROWS, nearest_other_row
from .task import Answer, Figures, Outcome, Question, Task

_MATCHES, _TAUGHT = "queries and their answers", "a teacher's scores"
_SCORED, _LABELLED = "scored pairs", "labelled texts"
_LOSSES = {_MATCHES: ranking_loss, _TAUGHT: margin_loss, _SCORED: order_loss}
_METRICS = {_SCORED: ("spearman", "pearson", "loss"), _LABELLED: ("accuracy", "loss")}


class Embed(Task):
    """A row's first text is a query, and its others are documents."""

    name = "embed"
    searches = True
    columns = ("embedding",)
    ranking_column = None

    def __init__(self, read: Reader, settings: Settings) -> None:
        super().__init__(read, settings)
        own = read_pooling(read)
        self._is_pooling_guessed = not own and not settings.pooling
        self.pooling = own or Pooling(("mean",), normalize=True)
        if settings.pooling:
            self.pooling = self.pooling._replace(modes=(settings.pooling,))
        self.similarity = read_similarity(read)
        self.prefixes = {"query": settings.query_prefix or "", "document": settings.document_prefix or ""}
        self.answering_length = max(settings.max_length, own_length(read) or 0)
        self.loss, self.slots, self._width = ranking_loss, 2, 0

    def encode(self, vocabulary: Vocabulary, rows: Sequence[Row], max_length: int) -> list[EncodedRow]:
        is_asked, before = self.settings.task == "predict", self.prefixes
        side = self.settings.as_ or "document" if is_asked else "query"
        row_texts = [
            [before[row.side or side] + row.text]
            + [before["document"] + text for text in (row.pair, *row.negatives) if text is not None]
            for row in rows
        ]
        each_text = iter(encode_texts(vocabulary, [(text, None) for texts in row_texts for text in texts], max_length))
        encoded = []
        for row, texts in zip(rows, row_texts, strict=True):
            sequences, cuts = zip(*(next(each_text) for _ in texts), strict=True)
            score = math.nan if row.score is None else row.score
            encoded.append(EncodedRow(list(sequences), row.labels, score, row.teacher, is_cut=any(cuts)))
            if is_asked and row.pair is not None:
                encoded[-1].problem = "is a pair, but this model embeds single texts. Give each by itself."
        return encoded

    def adapt_to(self, facts: InputFacts) -> None:
        kind, scores = _kind(facts), facts.score_range
        if kind == _LABELLED:
            raise RankyardError(
                f"--data holds {kind}, which serve as --eval-data, but --task embed trains on pairs of texts. "
                "Give such pairs, or use --task classify."
            )
        if scores and scores[0] == scores[1]:
            raise RankyardError(f"Every pair has the score {scores[0]:g}. If all are matches, remove that column.")
        if min(self.settings.batch_size, facts.rows) < 2 and all(each.most_texts < 3 for each in facts.sources):
            raise RankyardError(
                "A pair learns from the other pairs in its batch. Give at least two, and --batch-size 2."
            )

    def note_training_data(self, facts: InputFacts) -> None:
        self.loss, self.similarity = _LOSSES[_kind(facts)], "cosine"
        self.slots = max(source.most_texts for source in facts.sources)

    def guesses(self) -> list[str]:
        said = [f"Each {side} is read after {text!r:.80}." for side, text in self.prefixes.items() if text]
        if self.settings.task == "predict" and not self.settings.as_ and len(set(self.prefixes.values())) > 1:
            said.append("A text is taken for a document, unless it is given as a query.")
        if self._is_pooling_guessed:
            said.append("The model names no pooling, so a text is the mean of its tokens. See --pooling.")
        return said

    def metric_names(self, facts: InputFacts) -> Sequence[str]:
        kinds, rows = _kinds(facts), facts.held_out or facts.rows
        if kinds.keys() <= {_MATCHES, _TAUGHT}:
            return (*SEARCH_METRICS, "loss")
        if (kind := _kind(facts)) == _LABELLED and not 2 <= rows <= MAX_ROWS:
            raise RankyardError(
                f"There are {rows:,} rows of {kind} to evaluate on, each of which is compared with all the others. "
                f"Give 2 to {MAX_ROWS:,}."
            )
        return _METRICS[kind]

    def sequences(self, rows: Sequence[EncodedRow]) -> list[Tokens]:
        """Rows often share a document or a query, which is then encoded once."""
        return list({key: each for row in rows for key, each in _keyed(row)}.values())

    def targets(self, rows: Sequence[EncodedRow], seq_len: int) -> tuple[NDArray[Any], int]:
        """For each of the batch's [rows, slots], the number of its sequence from 1, or 0 if it is not filled."""
        numbers: dict[tuple[bool, bytes], int] = {}
        slots = np.zeros((len(rows), self.slots), np.int64)
        for own, row in zip(slots, rows, strict=True):
            own[: len(row.sequences)] = [numbers.setdefault(key, len(numbers) + 1) for key, _ in _keyed(row)]
        return slots, len(rows)

    def output_positions(self, examples: Examples, vocabulary: Vocabulary) -> None:
        return None

    def configure(self, config: Any) -> None:
        self._width = config.hidden_size

    @property
    def dimensions(self) -> int:
        return self._width * len(self.pooling.modes)

    def extra_files(self) -> dict[str, bytes]:
        return pooling_files(as_trained(self.pooling, *self.prefixes.values()), self._width, self.answering_length)

    def vectors(self, hidden: Tensor, batch: Batch) -> Tensor:
        """One for each sequence, as the model's library gives them."""
        return self.pooled(hidden.view(*batch.input_ids.shape, -1), batch.attention_mask())

    def pooled(self, hidden: Tensor, is_token: Tensor) -> Tensor:
        pooled = torch.cat([_pool(mode, hidden, is_token) for mode in self.pooling.modes], 1)
        return functional.normalize(pooled) if self.pooling.normalize else pooled

    def row_vectors(self, hidden: Tensor, batch: Batch) -> Tensor:
        """As in `Texts`."""
        vectors = functional.pad(functional.normalize(self.vectors(hidden, batch)), (0, 0, 1, 0))
        return functional.embedding(batch.labels.view(len(batch.rows), self.slots), vectors)

    def keys_and_scores(self, rows: Sequence[EncodedRow]) -> NDArray[np.int64]:
        """Those of `Texts`, as [rows, 2, slots]. The scores are the bits of floats, so that both travel together."""
        keys, scores = np.zeros((len(rows), self.slots), np.int64), np.zeros((len(rows), self.slots))
        for n, row in enumerate(rows):
            digests = (hashlib.blake2b(text, digest_size=8) for (_, text), _ in _keyed(row))
            keys[n, : len(row.sequences)] = np.frombuffer(b"".join(each.digest() for each in digests), np.int64)
            scores[n, 1 : len(row.sequences)] = row.teacher or row.score
        return np.stack([keys, scores.view(np.int64)], 1)

    def summed_loss(self, vectors: Tensor, keys_and_scores: Tensor, own: slice) -> Tensor:
        keys, bits = keys_and_scores.unbind(1)
        return self.loss(Texts(vectors, keys, bits.contiguous().view(torch.float64).float()), own)

    def outcomes(self, logits: Tensor, batch: Batch) -> list[Outcome]:
        """A scored pair gives its score and its cosine, and a labelled text its label and its vector."""
        outcomes = []
        for row, vectors in zip(batch.rows, self.row_vectors(logits, batch).cpu().numpy(), strict=True):
            if row.labels:
                outcomes.append(Outcome(0, 1, row.labels[0], vectors[0].copy()))
            else:
                outcomes.append(Outcome(0, 1, row.score, float(vectors[0] @ vectors[1])))
        return outcomes

    def metrics(self, outcomes: Sequence[Outcome]) -> Figures:
        truths, predicted = [each.truth for each in outcomes], np.stack([each.predicted for each in outcomes])
        if isinstance(truths[0], str):
            return nearest_other_row(torch.from_numpy(predicted), truths)
        from_0_to_1 = (np.array(truths) - min(truths)) / (np.ptp(truths) or 1)
        return {"loss": float(np.mean((predicted - from_0_to_1) ** 2))} | correlations(truths, predicted)

    def is_mistake(self, outcome: Outcome) -> bool:
        return False  # A row is right or wrong only beside the others.

    def scores(self, logits: Tensor, batch: Batch, top_k: int) -> list[Any]:
        return list(self.vectors(logits, batch).cpu().numpy())

    def answer(self, question: Question, row: EncodedRow, scores: Sequence[Any], vocabulary: Vocabulary) -> Answer:
        vector = scores[0].astype(np.float64).round(8).tolist()  # More digits would only lengthen the JSON.
        return {"embedding": vector, "tokens": len(row.sequences[0].ids)}


def require_matches(facts: InputFacts) -> None:
    for kind, name in _kinds(facts).items():
        if kind not in (_MATCHES, _TAUGHT):
            raise RankyardError(f"{name} holds {kind}, but mining needs {_MATCHES}. Give only the pairs that match.")


def _keyed(row: EncodedRow) -> list[tuple[tuple[bool, bytes], Tokens]]:
    """A query never counts as a document: a text that is its own answer learns from two dropouts (SimCSE)."""
    return [((n > 0, np.asarray(each.ids, np.int32).tobytes()), each) for n, each in enumerate(row.sequences)]


def _kinds(facts: InputFacts) -> dict[str, str]:
    """Each kind of rows, with a source that has it."""
    by_role = {"score": _SCORED, "teacher": _TAUGHT, "pair": _MATCHES, "label": _LABELLED}
    return {next(by_role[role] for role in by_role if role in it.reading.columns): it.name for it in facts.sources}


def _kind(facts: InputFacts) -> str:
    if len(kinds := _kinds(facts)) > 1:
        found = ", and ".join(f"{name} holds {kind}" for kind, name in kinds.items())
        raise RankyardError(f"In {flag(facts.name)}, {found}. Give files of one kind.")
    return next(iter(kinds))


def _pool(mode: str, hidden: Tensor, is_token: Tensor) -> Tensor:
    """From [sequences, seq_len, hidden] to [sequences, hidden]. The modes have sentence-transformers' names."""
    if mode == "cls":
        return hidden[:, 0]
    if mode == "lasttoken":
        return hidden[torch.arange(hidden.shape[0], device=hidden.device), is_token.sum(1) - 1]
    if mode == "max":
        return hidden.masked_fill(~is_token[..., None], -torch.inf).amax(1)
    weights = is_token.to(hidden.dtype)
    if mode == "weightedmean":
        weights = weights * torch.arange(1, weights.shape[1] + 1, device=weights.device)
    total = weights.sum(1, keepdim=True)
    return (weights[:, None] @ hidden)[:, 0] / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
