# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Cross-entropy over the vocabulary, with its gradient written over the logits."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _row(logits, labels, losses, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    row = logits + tl.program_id(0).to(tl.int64) * SIZE
    label = tl.load(labels + tl.program_id(0))
    right = tl.load(row + tl.maximum(label, 0)).to(tl.float32)
    best = right
    total = 0.0
    for first in range(0, SIZE, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        values = tl.load(row + columns, columns < SIZE, -float("inf")).to(tl.float32)
        better = tl.maximum(best, tl.max(values))
        total = total * tl.exp(best - better) + tl.sum(tl.exp(values - better))
        best = better
    log_total = best + tl.log(total)
    tl.store(losses + tl.program_id(0), tl.where(label >= 0, log_total - right, 0))
    for first in range(0, SIZE, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        values = tl.load(row + columns, columns < SIZE, 0).to(tl.float32)
        gradient = tl.exp(values - log_total) - tl.where(columns == label, 1.0, 0.0)
        tl.store(row + columns, tl.where(label >= 0, gradient, 0), columns < SIZE)


def losses_and_gradient(logits: Tensor, labels: Tensor) -> Tensor:
    losses = torch.empty(len(logits), device=logits.device)
    _row[(len(logits),)](logits, labels, losses, logits.shape[1], 8192, num_warps=16)
    return losses
