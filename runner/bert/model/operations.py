"""The operations of an encoder layer in plain PyTorch. Subclasses replace some of them, for one kind of hardware."""

import functools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..data.examples import IGNORE_INDEX
from ..hardware import dtype_name
from .local_attention import local_attention, needs_blocks, visible_keys
from .unpadding import RowGroup

_ROWS_IN_CACHE = 8  # How many rows of vocabulary logits a CPU works on at a time.
_MASK_STARTS = 2**20


class Operations:
    """Computes matrix products in `dtype`, and layer norms in fp32."""

    name = "torch"  # As --kernels has it.

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype, self.precision = dtype, dtype_name(dtype)
        self._masks: dict[tuple[float, torch.dtype], Tensor] = {}
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> None:
        self._rng = random.Random(seed)

    def linear(self, x: Tensor, *layers: nn.Linear) -> Tensor:
        """The outputs of one or more layers, side by side."""
        weight, bias = joined(layers)
        return functional.linear(x.to(self.dtype), weight.to(self.dtype), None if bias is None else bias.to(self.dtype))

    def layer_norm(self, x: Tensor, layer: nn.Module) -> Tensor:
        result: Tensor = layer.forward(x.float())
        return result

    def dropout(self, x: Tensor, probability: float) -> Tensor:
        if x.is_cuda or probability in (0, 1) or torch.compiler.is_compiling():
            return functional.dropout(x, probability)
        mask = self._keep_mask(x.numel(), probability, x.dtype).view(x.shape)
        result: Tensor = _Masked.apply(x, mask, 1 / (1 - probability))  # type: ignore[no-untyped-call]
        return result

    def _keep_mask(self, size: int, probability: float, dtype: torch.dtype) -> Tensor:
        """A random window on one long mask, which spares a CPU a draw for each element and the memory to keep it."""
        key, start = (probability, dtype), self._rng.randrange(_MASK_STARTS)
        if len(self._masks.get(key, ())) < _MASK_STARTS + size:
            # A longer mask begins as the shorter did, so a resumed run drops the same units.
            draws = np.random.default_rng(0).random(_MASK_STARTS + size + size // 4, np.float32)
            self._masks[key] = torch.from_numpy(draws >= probability).to(dtype)
        return self._masks[key][start : start + size]

    def linear_with_residual(self, x: Tensor, *layers: nn.Linear) -> tuple[Tensor, Tensor]:
        """A linear map of x, and x for the residual connection."""
        return self.linear(x, *layers), x

    def ffn_up(self, x: Tensor, layer: nn.Linear, activation: nn.Module) -> tuple[Tensor, Tensor]:
        """activation(layer(x)), and x for the residual connection."""
        intermediate, residual = self.linear_with_residual(x, layer)
        return activation(intermediate), residual

    def add_norm(self, x: Tensor, layer: nn.Linear, dropout: float, residual: Tensor, norm: nn.LayerNorm) -> Tensor:
        """norm(residual + dropout(layer(x)))."""
        return self.layer_norm(residual + self.dropout(self.linear(x, layer), dropout), norm)

    def gate(self, x: Tensor, activation: nn.Module) -> Tensor:
        """The activation of the first half of x, times the second."""
        first, second = x.chunk(2, 1)
        result: Tensor = activation(first) * second
        return result

    def rotate(self, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """Gives queries and keys their rotary positions. `cos` and `sin` are [tokens, head_dim / 2]."""
        query_and_key, value = qkv.view(len(qkv), 3, -1, 2, cos.shape[1]).split([2, 1], 1)
        (first, second), cos, sin = query_and_key.unbind(3), cos[:, None, None], sin[:, None, None]
        rotated = torch.stack([first * cos - second * sin, second * cos + first * sin], 3)
        return torch.cat([rotated.to(qkv.dtype), value], 1).flatten(1)

    def attention(
        self,
        qkv: Tensor,
        group: RowGroup,
        num_heads: int,
        dropout: float,
        outputs: Tensor | None = None,
        window: int | None = None,
    ) -> Tensor:
        """From [rows * seq_len, 3 * hidden] to [rows * seq_len, hidden], or to those tokens that are in `outputs`.

        Every row has as many of those. With `window`, a token sees only that many others on either side.
        """
        rows, hidden = len(group.lengths), qkv.shape[1] // 3
        query, key, value = qkv.view(rows, group.seq_len, 3, num_heads, -1).unbind(2)
        if window and needs_blocks(group, window):
            attend = functools.partial(self._attend, dropout=dropout)
            context = local_attention(query, key, value, group, window, attend).reshape(-1, hidden)
            return context if outputs is None else context.index_select(0, outputs)
        mask = visible_keys(group, window)
        if outputs is not None:
            query = query.flatten(0, 1).index_select(0, outputs).unflatten(0, (rows, -1))
            if mask is not None and mask.shape[2] > 1:
                mask = mask.expand(rows, -1, -1, -1).flatten(0, 2)[outputs].unflatten(0, (rows, 1, -1))
        return self._attend(query, key, value, mask, dropout).reshape(-1, hidden)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
        """All but the mask are [rows, seq_len, heads, head_dim]."""
        query, key, value = (part.transpose(1, 2) for part in (query, key, value))
        if query.is_cuda or not dropout:
            return functional.scaled_dot_product_attention(query, key, value, mask, dropout).transpose(1, 2)
        # With dropout, torch has no fused attention for a CPU.
        scores = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)
        if mask is not None:
            scores = scores + torch.where(mask, 0, -torch.inf).to(scores.dtype)
        return (self.dropout(scores.softmax(-1), dropout) @ value).transpose(1, 2)

    def linear_cross_entropy(self, x: Tensor, layer: nn.Linear, labels: Tensor) -> Tensor:
        """The summed cross-entropy of `layer(x)`, for a layer as wide as the vocabulary."""
        weight, bias = self.vocabulary_weights(layer)
        x = x.to(self.dtype)
        if self.dtype == torch.float16:  # It cannot hold small probabilities until they are scaled.
            return plain_cross_entropy(x, weight, bias, labels)
        loss: Tensor = _LinearCrossEntropy.apply(x, weight, bias, labels, self)  # type: ignore[no-untyped-call]
        return loss

    def vocabulary_weights(self, layer: nn.Linear) -> tuple[Tensor, Tensor]:
        """Tensor cores need aligned sizes, which 30,522 is not, so a GPU gets more words that are never chosen."""
        weight, bias = joined([layer])
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        if weight.is_cuda and (padding := -len(bias) % 64):
            return functional.pad(weight, (0, 0, 0, padding)), functional.pad(bias, (0, padding), value=-1e4)
        return weight, bias

    def weight_gradient(self, weight: Tensor, grad_out: Tensor, x: Tensor) -> Tensor | None:
        """That of a linear layer, or None if it has been added to `weight.grad` already."""
        return (grad_out.T @ x).float()

    def cross_entropy_with_grad_(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return each row's cross-entropy, and overwrite the logits with its gradient."""
        label_columns = labels.clamp(min=0)[:, None]
        has_label = (labels != IGNORE_INDEX)[:, None]
        label_logits = logits.gather(1, label_columns).float()
        max_logits = logits.amax(1, keepdim=True).float()
        exp_sums = torch.empty_like(max_logits)
        block_rows = len(logits) if logits.is_cuda else _ROWS_IN_CACHE
        blocks = [tensor.split(block_rows) for tensor in (logits, max_logits, exp_sums, has_label)]
        for block, block_max, block_sum, block_has_label in zip(*blocks, strict=True):
            exps = block.float().sub_(block_max).exp_()
            torch.sum(exps, 1, keepdim=True, out=block_sum)
            block.copy_(exps.mul_(block_has_label / block_sum))
        losses = exp_sums.log() + max_logits - label_logits
        # The gradient is the softmax, less one in the label's column.
        logits.scatter_(1, label_columns, (torch.expm1(-losses) * has_label).to(logits.dtype))
        return losses * has_label


def is_gelu(activation: nn.Module) -> bool:
    return type(activation).__name__ == "GELUActivation"


def joined(layers: Sequence[nn.Linear]) -> tuple[Tensor, Tensor | None]:
    """The weight and the bias of one layer that does the work of these."""
    if len(layers) == 1:
        return layers[0].weight, layers[0].bias
    return torch.cat([layer.weight for layer in layers]), torch.cat([layer.bias for layer in layers])


def plain_cross_entropy(x: Tensor, weight: Tensor, bias: Tensor, labels: Tensor) -> Tensor:
    logits = functional.linear(x, weight.to(x.dtype), bias.to(x.dtype))
    return functional.cross_entropy(logits.float(), labels, reduction="sum")


class _Masked(torch.autograd.Function):
    """x * mask * scale, in one pass each way."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(mask)
        ctx.scale = scale
        return torch.addcmul(x.new_zeros(()), x, mask, value=scale)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        return torch.addcmul(grad_out.new_zeros(()), grad_out, *ctx.saved_tensors, value=ctx.scale), None, None


class _LinearCrossEntropy(torch.autograd.Function):
    """The vocabulary's logits are by far the largest tensor of a step. This makes one, where autograd makes four."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, operations: Operations) -> Tensor:
        ctx.operations, ctx.weight, cast = operations, weight, weight.to(x.dtype)
        logits = functional.linear(x, cast, bias.to(x.dtype))
        losses = operations.cross_entropy_with_grad_(logits, labels)
        ctx.save_for_backward(x, cast, logits)
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        x, cast, grad_logits = ctx.saved_tensors
        grad_bias = (x.new_ones(1, len(x)) @ grad_logits)[0].float() * grad_loss
        grad_x = (grad_logits @ cast) * grad_loss
        return grad_x, ctx.operations.weight_gradient(ctx.weight, grad_logits, x * grad_loss), grad_bias, None, None
