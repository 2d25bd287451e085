"""The one search routine, and reranking. Every rank calls them, does its share, and gets the whole result."""

import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...errors import RankyardError
from ..data.rng import derive_seed, shuffled
from ..predictor import NotFinite, Predictor
from ..tasks.embed import Embed
from ..tasks.task import Question
from ..world import World
from .collection import Collection

_TEXTS_AT_ONCE = 512
_QUERIES_AT_ONCE = 4096
_PROGRESS_SECONDS = 15


class Ranking(NamedTuple):
    """One query's documents, best first."""

    documents: NDArray[np.int64]
    scores: NDArray[np.float32]


class Stopped(Exception):
    """A signal came. All ranks raise it together."""


class Searcher:
    def __init__(self, collection: Collection, world: World, stopping: threading.Event) -> None:
        self._collection, self._world, self._stopping = collection, world, stopping

    def search(self, embedder: Predictor, depth: int) -> list[Ranking]:
        """The ranks divide the corpus, and keep only each query's best documents so far."""
        collection, device = self._collection, self._world.device
        parts = [
            _vectors(embedder, [Question(collection.queries[n].text, side="query") for n in numbers])
            for numbers in self._own_parts("embedding queries", len(collection.queries), _TEXTS_AT_ONCE)
        ]
        blocks = torch.cat([part for own in self._from_all(parts) for part in own]).to(device).split(_QUERIES_AT_ONCE)
        best = [(block.new_empty(len(block), 0), block.new_empty(len(block), 0, dtype=torch.int64)) for block in blocks]
        for places in self._own_parts("searching", collection.size, _TEXTS_AT_ONCE):
            # In a shuffled order, so that of documents that tie, the corpus's first ones have no advantage.
            numbers = shuffled(derive_seed("corpus"), np.array(places), collection.size)
            vectors = _vectors(embedder, [Question(collection.document(n), side="document") for n in numbers])
            vectors, found = vectors.to(device), torch.from_numpy(numbers).to(device)
            for n, block in enumerate(blocks):
                best[n] = _best_of([best[n], (block @ vectors.T, found.expand(len(block), -1))], depth + 1)
        merged = (_best_of(self._from_all((scores.cpu(), found.cpu())), depth + 1) for scores, found in best)
        lists = (each for scores, found in merged for each in zip(found.numpy(), scores.numpy(), strict=True))
        rankings = []
        for query, (documents, values) in zip(collection.queries, lists, strict=True):
            is_other = documents != (-1 if query.itself is None or query.grades.get(query.itself) else query.itself)
            rankings.append(Ranking(documents[is_other][:depth], values[is_other][:depth]))
        return rankings

    def rerank(self, reranker: Predictor, candidates: Sequence[Sequence[int]]) -> list[Ranking]:
        """Each query's candidates by their logits. The ranks divide the queries."""
        collection, rankings = self._collection, []
        at_once = max(_TEXTS_AT_ONCE // max(1, *map(len, candidates)), 1)
        for numbers in self._own_parts("reranking", len(candidates), at_once):
            pairs = [
                Question(collection.queries[n].text, collection.document(each))
                for n in numbers
                for each in candidates[n]
            ]
            logits = (logit for logit, *_ in _raw_scores(reranker, pairs))
            for n in numbers:
                scores = np.fromiter(logits, np.float32, len(candidates[n]))
                order = np.argsort(-scores, kind="stable")
                rankings.append(Ranking(np.array(candidates[n], np.int64)[order], scores[order]))
        return [ranking for own in self._from_all(rankings) for ranking in own]

    def _own_parts(self, doing: str, count: int, size: int) -> Iterator[range]:
        own, said_at = range(count)[self._world.local_slice(count)], time.monotonic()
        for start in range(0, len(own), size):
            if self._stopping.is_set():
                return
            if time.monotonic() - said_at > _PROGRESS_SECONDS:
                said_at = time.monotonic()
                self._world.log(f"{doing}: {start / len(own):.0%}")
            yield own[start : start + size]

    def _from_all(self, value: Any) -> list[Any]:
        values, have_stopped = zip(*self._world.all_gather((value, self._stopping.is_set())), strict=True)
        if any(have_stopped):
            raise Stopped
        return list(values)


def _raw_scores(predictor: Predictor, questions: Sequence[Question]) -> list[Any]:
    try:
        return predictor.raw_scores(questions)
    except NotFinite:
        raise RankyardError("The model's scores are not finite. Try --precision fp32.") from None


def _vectors(embedder: Predictor, questions: Sequence[Question]) -> Tensor:
    """Such that their products are the model's own similarity, or in the same order as that."""
    task = embedder.task
    assert isinstance(task, Embed)
    if task.similarity not in ("cosine", "dot") and not (task.similarity == "euclidean" and task.pooling.normalize):
        raise RankyardError(f"The model compares by {task.similarity!r:.40}, which rankyard does not. Choose another.")
    vectors = torch.from_numpy(np.stack(_raw_scores(embedder, questions)))
    return vectors if task.similarity == "dot" else torch.nn.functional.normalize(vectors)


def _best_of(parts: Sequence[tuple[Tensor, Tensor]], count: int) -> tuple[Tensor, Tensor]:
    scores, documents = (torch.cat(each, 1) for each in zip(*parts, strict=True))
    top = scores.topk(min(count, scores.shape[1]))
    return top.values, documents.gather(1, top.indices)
