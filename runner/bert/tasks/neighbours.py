"""Measures the embeddings of labelled texts by comparing every row with every other, a block of rows at a time."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .embed_losses import SCALE

MAX_ROWS = 100_000
_BLOCK_CELLS = 2**24


def _blocks(rows: int, columns: int) -> Iterator[Tensor]:
    yield from torch.arange(rows).split(max(_BLOCK_CELLS // columns, 1))


def nearest_other_row(vectors: Tensor, labels: Sequence[str]) -> dict[str, float]:
    """How often a row's nearest other row has its label, and the cross-entropy of picking a row that has it."""
    ids = {label: n for n, label in enumerate(dict.fromkeys(labels))}
    classes = torch.tensor([ids[label] for label in labels])
    right, losses = 0, []
    for block in _blocks(len(vectors), len(vectors)):
        logits = SCALE * vectors[block] @ vectors.T
        logits[torch.arange(len(block)), block] = -torch.inf
        right += int((classes[logits.argmax(1)] == classes[block]).sum())
        is_alike = classes[block, None] == classes
        losses.append(logits.logsumexp(1) - logits.where(is_alike, -torch.inf).logsumexp(1))
    every_loss = torch.cat(losses).double()
    counted = every_loss[~every_loss.isposinf()]  # A row that is alone in its class has nothing to pick.
    return {"loss": float(counted.sum()) / max(len(counted), 1), "accuracy": right / len(vectors)}
