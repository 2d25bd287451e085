"""The steps of an encoder layer in plain PyTorch. `fused` replaces some of them with GPU kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..data.datasets import IGNORED
from .batch import Batch

_ROWS_IN_CACHE = 8


class Operations:
    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.reseed(0)

    def reseed(self, key: int) -> None:
        self._bits = np.random.SFC64(key)

    def linear(self, x: Tensor, layer: nn.Linear) -> Tensor:
        return functional.linear(x.to(self.dtype), layer.weight.to(self.dtype), layer.bias.to(self.dtype))

    def norm(self, x: Tensor, layer: nn.LayerNorm) -> Tensor:
        return layer.forward(x.float())

    def dropout(self, x: Tensor, probability: float) -> Tensor:
        if x.is_cuda or probability in (0, 1):
            return functional.dropout(x, probability)
        # Sixteen random bits for each element cost a fraction of torch's Bernoulli sampling.
        draws = self._bits.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
        kept = torch.from_numpy((draws >= int(probability * 2**16)).view(np.uint8))
        return (x * kept.view(x.shape).to(x.dtype)).mul_(1 / (1 - probability))

    def project(self, x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """A linear map of x, and x for the residual connection."""
        return functional.linear(x.to(self.dtype), weight.to(self.dtype), bias.to(self.dtype)), x

    def expand(self, x: Tensor, layer: nn.Linear, activation: nn.Module) -> tuple[Tensor, Tensor]:
        wide, residual = self.project(x, layer.weight, layer.bias)
        return activation(wide), residual

    def add_norm(self, x: Tensor, layer: nn.Linear, dropout: float, residual: Tensor, norm: nn.LayerNorm) -> Tensor:
        return self.norm(residual + self.dropout(self.linear(x, layer), dropout), norm)

    def attend(self, qkv: Tensor, batch: Batch, heads: int, dropout: float, only_chosen: bool) -> Tensor:
        """From [rows * width, 3 * hidden] to [rows * width, hidden], or to just the batch's chosen places."""
        rows, width = batch.ids.shape
        query, key, value = qkv.view(rows * width, 3, heads, -1).unbind(1)
        if only_chosen:
            query = query.index_select(0, batch.chosen)
        query, key, value = (part.unflatten(0, (rows, -1)).transpose(1, 2) for part in (query, key, value))
        visible = batch.is_real()[:, None, None, :] if batch.padded else None
        if qkv.is_cuda or not dropout:
            mixed = functional.scaled_dot_product_attention(query, key, value, visible, dropout)
        else:  # With dropout, torch has no fused attention for a CPU.
            scores = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)
            if visible is not None:
                scores = scores + torch.where(visible, 0, -torch.inf).to(scores.dtype)
            mixed = self.dropout(scores.softmax(-1), dropout) @ value
        return mixed.transpose(1, 2).reshape(-1, qkv.shape[1] // 3)

    def vocabulary_loss(self, x: Tensor, layer: nn.Linear, labels: Tensor) -> Tensor:
        """The summed cross-entropy of `layer(x)`."""
        if x.is_cuda and self.dtype != torch.bfloat16:  # fp16 cannot hold small probabilities until they are scaled.
            return functional.cross_entropy(self.linear(x, layer).float(), labels, reduction="sum")
        weight: Tensor = layer.weight
        bias: Tensor = layer.bias
        if x.is_cuda and (extra := -len(bias) % 64):  # Tensor cores need aligned sizes, which 30,522 is not.
            weight, bias = functional.pad(weight, (0, 0, 0, extra)), functional.pad(bias, (0, extra), value=-1e30)
        loss: Tensor = _VocabularyLoss.apply(x.to(self.dtype), weight, bias, labels, self)  # type: ignore[no-untyped-call]
        return loss

    def losses_and_gradient(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each row's cross-entropy. The logits are overwritten with its gradient."""
        known, used = labels.clamp(min=0)[:, None], (labels != IGNORED)[:, None]
        right, best = logits.gather(1, known).float(), logits.amax(1, keepdim=True).float()
        totals = torch.empty_like(best)
        step = len(logits) if logits.is_cuda else _ROWS_IN_CACHE
        for block, top, total, weight in zip(*(t.split(step) for t in (logits, best, totals, used)), strict=True):
            powers = block.float().sub_(top).exp_()
            torch.sum(powers, 1, keepdim=True, out=total)
            block.copy_(powers.mul_(weight / total))
        losses = totals.log() + best - right
        logits.scatter_(1, known, (torch.expm1(-losses) * used).to(logits.dtype))
        return losses * used


class _VocabularyLoss(torch.autograd.Function):
    """The vocabulary's logits are by far the largest tensor of a step. This makes one, where autograd makes four."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, operations: Operations) -> Tensor:
        weight = weight.to(x.dtype)
        logits = functional.linear(x, weight, bias.to(x.dtype))
        losses = operations.losses_and_gradient(logits, labels)
        ctx.save_for_backward(x, weight, logits)
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, gradient = ctx.saved_tensors
        of_bias = (x.new_ones(1, len(x)) @ gradient)[0].float()
        return (gradient @ weight) * scale, (gradient.T @ (x * scale)).float(), of_bias * scale, None, None
