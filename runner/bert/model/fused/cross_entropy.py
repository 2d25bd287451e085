# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Cross-entropy over the vocabulary, with its gradient written over the logits."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _cross_entropy_row(logits, labels, losses, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    row = logits + tl.program_id(0).to(tl.int64) * SIZE
    label = tl.load(labels + tl.program_id(0))
    label_logit = tl.load(row + tl.maximum(label, 0)).to(tl.float32)
    running_max = label_logit
    exp_sum = 0.0
    for first in range(0, SIZE, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        values = tl.load(row + columns, columns < SIZE, -float("inf")).to(tl.float32)
        new_max = tl.maximum(running_max, tl.max(values))
        exp_sum = exp_sum * tl.exp(running_max - new_max) + tl.sum(tl.exp(values - new_max))
        running_max = new_max
    lse = running_max + tl.log(exp_sum)
    tl.store(losses + tl.program_id(0), tl.where(label >= 0, lse - label_logit, 0))
    for first in range(0, SIZE, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        values = tl.load(row + columns, columns < SIZE, 0).to(tl.float32)
        grad = tl.exp(values - lse) - tl.where(columns == label, 1.0, 0.0)
        tl.store(row + columns, tl.where(label >= 0, grad, 0), columns < SIZE)


def cross_entropy_with_grad_(logits: Tensor, labels: Tensor) -> Tensor:
    """Return each row's cross-entropy, and overwrite the logits with its gradient."""
    losses = torch.empty(len(logits), device=logits.device)
    _cross_entropy_row[(len(logits),)](logits, labels, losses, logits.shape[1], 8192, num_warps=16)
    return losses
