"""An embedder's losses, as sentence-transformers defines them. Each is summed over some rows of a global batch."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

SCALE = 20  # Cosines are multiplied by this, as in sentence-transformers.


class Texts(NamedTuple):
    """Each row has a slot for its query, its right answer and each wrong one. A slot that is not filled is all 0."""

    vectors: Tensor  # [rows, slots, dimensions], each of length 1.
    keys: Tensor  # [rows, slots]: a hash of the text.
    scores: Tensor  # [rows, slots]: the score that the data gives to the query and this text.


def ranking_loss(texts: Texts, own: slice) -> Tensor:
    """MultipleNegativesRankingLoss: each query picks its answer from all rows' documents.

    No other right answer of that query competes, nor a copy of one, nor the query itself.
    """
    vectors, keys, _ = texts
    documents = vectors[:, 1:].transpose(0, 1).flatten(0, 1)
    _, numbers = torch.cat([keys.new_zeros(1), keys.T.flatten()]).unique(return_inverse=True)
    nothing, (queries, answers), candidates = numbers[0], numbers[1:].view(-1, len(keys))[:2], numbers[1 + len(keys) :]
    is_right = torch.zeros(len(queries[own]), len(numbers), device=keys.device)
    is_right.index_add_(1, answers, (queries[own, None] == queries).float())
    is_left_out = (is_right[:, candidates] > 0) | (candidates == queries[own, None]) | (candidates == nothing)
    targets = torch.arange(own.start, own.stop, device=keys.device)
    logits = (SCALE * vectors[own, 0] @ documents.T).masked_fill(
        is_left_out.scatter(1, targets[:, None], False), -torch.inf
    )
    return functional.cross_entropy(logits, targets, reduction="sum")


def margin_loss(texts: Texts, own: slice) -> Tensor:
    """MarginMSELoss, on scaled cosines: the right answer leads each wrong one by as much as it does for the teacher."""
    vectors, keys, scores = (each[own] for each in texts)
    errors = SCALE * (vectors[:, :1] * vectors[:, 1:]).sum(2) - scores[:, 1:]
    is_filled = keys[:, 2:] != 0
    return (((errors[:, :1] - errors[:, 1:]).square() * is_filled).sum(1) / is_filled.sum(1).clamp(min=1)).sum()


def order_loss(texts: Texts, own: slice) -> Tensor:
    """CoSENTLoss: a pair with a higher score has a higher cosine. It is the whole batch's, and each row has as much."""
    vectors, keys, scores = texts
    cosines, is_row = SCALE * (vectors[:, 0] * vectors[:, 1]).sum(1), keys[:, 0] != 0
    is_lower = (scores[:, 1, None] < scores[:, 1]) & is_row[:, None] & is_row
    excess = (cosines[:, None] - cosines).masked_fill(~is_lower, -torch.inf)
    return torch.cat([excess.new_zeros(1), excess.flatten()]).logsumexp(0) * len(cosines[own])
