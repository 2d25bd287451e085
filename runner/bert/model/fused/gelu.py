# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""GELU(x + bias), and its gradients."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_FORWARD = {"TILE": 4, "BLOCK": 512, "num_warps": 4}
_BACKWARD = {"TILE": 4, "BLOCK": 512, "num_warps": 4}
_BACKWARD_ROWS = 64


@triton.jit
def _normal_curve(x):
    """The normal distribution's function and density. Abramowitz and Stegun's 26.2.17 is right to within 1e-7."""
    density = 0.3989422804 * tl.exp2(x * x * -0.7213475204)
    t = tl.fdiv(1.0, 1 + 0.2316419 * tl.abs(x))
    tail = density * t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    return tl.where(x < 0, tail, 1 - tail), density


@triton.jit(do_not_specialize=["count"])
def _forward(x, bias, out, count, SIZE: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr):
    across: tl.constexpr = (SIZE + BLOCK - 1) // BLOCK
    rows = (tl.program_id(0) // across * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(0) % across * BLOCK + tl.arange(0, BLOCK))[None, :]
    mask, places = (rows < count) & (columns < SIZE), rows.to(tl.int64) * SIZE + columns
    value = tl.load(x + places, mask, 0).to(tl.float32) + tl.load(bias + columns, columns < SIZE, 0)
    below, _ = _normal_curve(value)
    tl.store(out + places, value * below, mask)


@triton.jit(do_not_specialize=["count"])
def _backward(
    of_out, x, bias, of_x, sums, count, SIZE: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr
):
    columns = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[None, :]
    biases = tl.load(bias + columns, columns < SIZE, 0)
    of_bias = tl.zeros((TILE, BLOCK), tl.float32)
    for offset in range(0, ROWS, TILE):
        rows = (tl.program_id(1) * ROWS + offset + tl.arange(0, TILE))[:, None]
        mask, places = (rows < count) & (columns < SIZE), rows.to(tl.int64) * SIZE + columns
        value = tl.load(x + places, mask, 0).to(tl.float32) + biases
        below, density = _normal_curve(value)
        gradient = tl.load(of_out + places, mask, 0).to(tl.float32) * (below + value * density)
        tl.store(of_x + places, gradient, mask)
        of_bias += gradient
    tl.store(sums + tl.program_id(1) * SIZE + columns, tl.sum(of_bias, 0, keep_dims=True), columns < SIZE)


class BiasGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor) -> Tensor:
        count, size = x.shape
        out = torch.empty_like(x)
        programs = triton.cdiv(count, _FORWARD["TILE"]) * triton.cdiv(size, _FORWARD["BLOCK"])
        _forward[(programs,)](x, bias, out, count, size, **_FORWARD)
        ctx.save_for_backward(x, bias)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, bias = ctx.saved_tensors
        count, size = x.shape
        of_x, sums = torch.empty_like(x), bias.new_empty(triton.cdiv(count, _BACKWARD_ROWS), size)
        grid = triton.cdiv(size, _BACKWARD["BLOCK"]), len(sums)
        _backward[grid](gradient.contiguous(), x, bias, of_x, sums, count, size, _BACKWARD_ROWS, **_BACKWARD)
        return of_x, sums.sum(0)
