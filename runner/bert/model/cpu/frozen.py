"""Answers on a CPU with weights that no longer change, so that oneDNN can hold them in its own layout, or as int8."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...hardware import has_bf16
from ..operations import Operations, is_gelu, joined

_SCORES_IN_BLOCK = 2**19  # So many of attention's stay in the cache.
_ZERO = 128  # oneDNN's fast kernels take inputs with no sign.
_mkldnn, _onednn = torch.ops.mkldnn, torch.ops.onednn


class FrozenOperations(Operations):
    """A head's layers stay as they are, as they are little work and decide much."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        named = model.base_model.named_modules()
        self._layers = {each for name, each in named if type(each) is nn.Linear and not name.startswith("pooler")}
        self._attends_in = dtype
        # Without AVX-512, torch's usual fp32 product is a sixth faster than oneDNN's, and more so with GELU.
        self._is_plain = dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() != "AVX512"
        self._packed: dict[Sequence[nn.Linear], Any] = {}

    def linear(self, x: Tensor, *layers: nn.Linear) -> Tensor:
        return self._linear(x, layers, "none") if layers[0] in self._layers else super().linear(x, *layers)

    def _linear(self, x: Tensor, layers: Sequence[nn.Linear], activation: str) -> Tensor:
        if layers not in self._packed:
            weight, bias = (None if each is None else each.detach().to(self.dtype) for each in joined(layers))
            self._packed[layers] = weight if self._is_plain else _mkldnn._reorder_linear_weight(weight, 1024), bias
        if self._is_plain:
            out = functional.linear(x.float(), *self._packed[layers])
            return torch.ops.aten.gelu_(out) if activation == "gelu" else out
        result: Tensor = _mkldnn._linear_pointwise(x.to(self.dtype), *self._packed[layers], activation, [], "none")
        return result

    def ffn_up(self, x: Tensor, layer: nn.Linear, activation: nn.Module) -> tuple[Tensor, Tensor]:
        if is_gelu(activation):
            return self._linear(x, (layer,), "gelu"), x
        return super().ffn_up(x, layer, activation)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
        (rows, length, heads, width), keys = query.shape, key.shape[1]
        if self._attends_in == torch.float32 or heads * length * keys > 16 * _SCORES_IN_BLOCK:
            return super()._attend(query, key, value, mask, dropout)
        # In bf16, plain products are twice as fast as torch's fused attention.
        seen_by_all = keys if mask is None else int(mask.flatten(0, 2).all(0).cumprod(0).sum())
        bias = None if mask is None else torch.where(mask[..., seen_by_all:], 0, -torch.inf).bfloat16()
        out, size = query.new_empty(query.shape, dtype=self.dtype), max(_SCORES_IN_BLOCK // (heads * length * keys), 1)
        for block in (slice(first, first + size) for first in range(0, rows, size)):
            queries, their_keys, values = (_by_head(each[block]) for each in (query, key, value))
            scores = queries.new_empty(len(queries), length, keys).baddbmm_(
                queries, their_keys.mT, beta=0, alpha=width**-0.5
            )
            if bias is not None:
                scores.unflatten(0, (-1, heads))[..., seen_by_all:].add_(bias.expand(rows, -1, -1, -1)[block])
            out[block].transpose(1, 2).copy_(torch.bmm(scores.softmax(2), values).unflatten(0, (-1, heads)))
        return out

    def take_over(self) -> None:
        """For a model that runs its own forward pass: do the work of its encoder's linear layers."""

        def forward(layer: nn.Linear, x: Tensor) -> Tensor:
            return self.linear(x.flatten(0, -2), layer).view(*x.shape[:-1], -1).to(x.dtype)

        for layer in self._layers:
            layer.forward = partial(forward, layer)  # type: ignore[method-assign]


class Int8Operations(FrozenOperations):
    """Each token and each output has a scale of its own, so that no text's answer depends on the others in its pass."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, torch.float32)
        self.precision = "int8"
        self._attends_in = torch.bfloat16 if has_bf16() else torch.float32
        # Without VNNI, two products are added in 16 bits, which weights of 8 bits would overflow.
        has_vnni = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_vnni_supported()
        self._largest_weight = 127 if has_vnni else 63

    def _linear(self, x: Tensor, layers: Sequence[nn.Linear], activation: str) -> Tensor:
        if layers not in self._packed:
            weight, bias = joined(layers)
            scales = weight.abs().amax(1).clamp(min=1e-12) / self._largest_weight
            packed = _onednn.qlinear_prepack((weight / scales[:, None]).round().to(torch.int8), None)
            bias = torch.zeros_like(scales) if bias is None else bias.detach()
            self._packed[layers] = packed, scales, torch.zeros(len(scales), dtype=torch.int64), bias
        *weight_parts, bias = self._packed[layers]
        x = x.float()
        scales = torch.maximum(x.amax(1, keepdim=True), -x.amin(1, keepdim=True)).clamp_(min=1e-12).div_(_ZERO - 1)
        # Flipping the top bit adds that zero. It is several times as fast as a conversion to uint8.
        whole = (x * scales.reciprocal()).round_().to(torch.int8).view(torch.uint8).bitwise_xor_(_ZERO)
        dtype = self._attends_in if len(layers) > 1 else torch.float32  # Several are the queries, keys and values.
        out: Tensor = _onednn.qlinear_pointwise(whole, 1.0, _ZERO, *weight_parts, None, 1.0, 0, dtype, "none", [], "")
        torch.addcmul(bias.to(dtype), out, scales.to(dtype), out=out)
        return torch.ops.aten.gelu_(out) if activation == "gelu" else out


def _by_head(x: Tensor) -> Tensor:
    return x.transpose(1, 2).to(torch.bfloat16, memory_format=torch.contiguous_format).flatten(0, 1)
