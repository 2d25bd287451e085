"""One or more linear layers side by side, whose gradients go straight to their sums."""

import contextlib
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..operations import Operations


@cache
def _is_mkl_slow() -> bool:
    """torch multiplies fp32 with Intel's MKL, which leaves AVX-512 unused on AMD. oneDNN is twice as fast there."""
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as file:
        return torch.backends.cpu.get_cpu_capability() == "AVX512" and "AuthenticAMD" in file.read(1000)
    return False


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    if left.dtype == torch.float32 and _is_mkl_slow():
        result: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
        return result
    return left @ right if bias is None else torch.addmm(bias, left, right)


def add_weight_gradients(weights: list[Tensor], grad_out: Tensor, x: Tensor) -> None:
    sums = []
    for weight in weights:
        weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        sums.append(weight.grad)
    if x.dtype == torch.float32 and not _is_mkl_slow():
        for total, part in zip(sums, grad_out.chunk(len(sums), 1), strict=True):
            total.addmm_(part.T, x)
        return
    # oneDNN copies its left side into rows, so in fp32 that is the narrower one.
    is_turned = x.dtype == torch.float32 and x.shape[1] < grad_out.shape[1]
    grads = product(x.T, grad_out).T if is_turned else product(grad_out.T, x)
    for total, grad in zip(sums, grads.chunk(len(sums)), strict=True):
        total.add_(grad)


class Linear(torch.autograd.Function):
    """Also returns its input, so that the residual's gradient is added in place."""

    @staticmethod
    def forward(ctx: Any, operations: Operations, x: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        ctx.weights, ctx.has_bias, dtype = list(tensors[::2]), tensors[1] is not None, operations.dtype
        ctx.set_materialize_grads(False)
        cast, weight = x.to(dtype), _joined(tensors[::2], dtype)
        ctx.save_for_backward(cast, weight)
        return product(cast, weight.T, _joined(tensors[1::2], dtype) if ctx.has_bias else None), x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor, grad_x: Tensor | None) -> tuple[Tensor | None, ...]:
        (x, weight), count = ctx.saved_tensors, len(ctx.weights)
        grad_x = product(grad_out, weight) if grad_x is None else grad_x.add_(product(grad_out, weight))
        add_weight_gradients(ctx.weights, grad_out, x)
        # That is quicker than a sum.
        biases = (grad_out.new_ones(len(x)) @ grad_out).chunk(count) if ctx.has_bias else [None] * count
        return None, grad_x, *(grad for bias in biases for grad in (None, bias))


def _joined(tensors: tuple[Tensor, ...], dtype: torch.dtype) -> Tensor:
    if len(tensors) == 1:
        return tensors[0].to(dtype)
    joined = tensors[0].new_empty(len(tensors), *tensors[0].shape, dtype=dtype)
    for place, tensor in zip(joined, tensors, strict=True):
        place.copy_(tensor)
    return joined.flatten(0, 1)
