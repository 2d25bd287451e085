"""The figures of a search, as trec_eval defines them. Documents that tie count as the mean over all their orders."""

from collections.abc import Mapping, Sequence
from math import comb
from statistics import fmean

import numpy as np

from .collection import Query
from .searcher import Ranking

_TIE = 1e-6  # The same text in another batch gets a score within this.
_CUT = 10
_DISCOUNTS = 1 / np.log2(np.arange(2, _CUT + 2))


def search_figures(queries: Sequence[Query], rankings: Sequence[Ranking], scale: float = 1) -> dict[str, float]:
    """The means over the queries. `scale` makes logits of the scores."""
    rows = [_of_query(query.grades, ranking, scale) for query, ranking in zip(queries, rankings, strict=True)]
    return {name: fmean(row[name] for row in rows) for name in rows[0]}


def _of_query(grades: Mapping[int, int], ranking: Ranking, scale: float) -> dict[str, float]:
    gains, scores = np.array([grades.get(each, 0) for each in ranking.documents.tolist()]), ranking.scores.astype(float)
    ties = np.cumsum(np.diff(scores, prepend=scores[:1]) < -_TIE * np.maximum(np.abs(scores), 1))
    sizes = np.bincount(ties)
    mean_gains, shares_right = ((np.bincount(ties, each) / sizes)[ties] for each in (gains, gains > 0))
    ideal, answers = sorted(grades.values(), reverse=True)[:_CUT], sum(grade > 0 for grade in grades.values())
    # The cross-entropy of picking an answer from the list. One that is not in it is given the last score.
    logits = scale * scores
    right = logits[gains > 0] if gains.any() else logits[-1:]
    return {
        "loss": float(np.logaddexp.reduce(logits) - np.logaddexp.reduce(right)),
        "ndcg_at_10": float(mean_gains[:_CUT] @ _DISCOUNTS[: len(gains)] / (ideal @ _DISCOUNTS[: len(ideal)])),
        "mrr_at_10": _reciprocal_rank(ties, gains > 0),
        "recall": float(shares_right[0]),
        "recall_at_10": float(shares_right[:_CUT].sum() / answers),
        "recall_at_100": float(shares_right[:100].sum() / answers),
    }


def _reciprocal_rank(ties: np.typing.NDArray[np.int64], is_right: np.typing.NDArray[np.bool_]) -> float:
    if not is_right.any():
        return 0
    group = np.flatnonzero(ties == ties[is_right.argmax()])
    size, right = len(group), int(is_right[group].sum())
    # Of all the ways to place the group's answers, those that have the first at this offset.
    chances = (comb(size - offset - 1, right - 1) / comb(size, right) for offset in range(size))
    return sum(chance / rank for rank, chance in enumerate(chances, int(group[0]) + 1) if rank <= _CUT)
