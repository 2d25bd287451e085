# mypy: disable-error-code="no-untyped-call"
"""An encoder layer for recent NVIDIA GPUs, in which each tensor crosses memory as few times as it can.

Everything between two matrix products is one Triton kernel, which computes in fp32. Dropout masks are never stored:
the backward pass makes them again from the same seed.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..operations import Operations
from . import attention
from .add_norm import AddNorm
from .cross_entropy import losses_and_gradient
from .gelu import BiasGelu


class FusedOperations(Operations):
    def project(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        result: tuple[Tensor, Tensor] = _Linear.apply(x.to(self.dtype), weight, bias)
        return result

    def expand(self, x: Tensor, layer: nn.Linear, activation: nn.Module) -> tuple[Tensor, Tensor]:
        if type(activation).__name__ != "GELUActivation":
            return super().expand(x, layer, activation)
        wide, residual = self.project(x, layer.weight, None)
        return BiasGelu.apply(wide, layer.bias), residual

    def add_norm(self, x: Tensor, layer: nn.Linear, dropout: float, residual: Tensor, norm: nn.LayerNorm) -> Tensor:
        x = self.project(x, layer.weight, None)[0]
        result: Tensor = AddNorm.apply(x, layer.bias, residual, norm.weight, norm.bias, norm.eps, dropout)
        return result

    def attend(self, qkv: Tensor, batch: Batch, heads: int, dropout: float, only_chosen: bool) -> Tensor:
        if not attention.fits(batch.ids.shape[1], qkv.shape[1] // 3 // heads):
            return super().attend(qkv, batch, heads, dropout, only_chosen)
        result: Tensor = attention.ShortAttention.apply(qkv, batch.lengths, heads, dropout)
        return result.index_select(0, batch.chosen) if only_chosen else result

    def losses_and_gradient(self, logits: Tensor, labels: Tensor) -> Tensor:
        return losses_and_gradient(logits, labels)


class _Linear(torch.autograd.Function):
    """Also returns its input, so that the residual's gradient is added within the backward matrix product."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        weight = weight.to(x.dtype)
        ctx.save_for_backward(x, weight)
        ctx.set_materialize_grads(False)
        return nn.functional.linear(x, weight, None if bias is None else bias.to(x.dtype)), x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, of_residual: Tensor | None) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        of_x = gradient @ weight if of_residual is None else of_residual.addmm_(gradient, weight)
        of_bias = gradient.sum(0, dtype=torch.float32) if ctx.needs_input_grad[2] else None
        return of_x, torch.mm(gradient.T, x, out_dtype=torch.float32), of_bias
