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
def _normal_cdf_and_pdf(x):
    """Uses Abramowitz and Stegun's formula 26.2.17, which is right to within 1e-7."""
    pdf = 0.3989422804 * tl.exp2(x * x * -0.7213475204)
    t = tl.fdiv(1.0, 1 + 0.2316419 * tl.abs(x))
    tail = pdf * t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    return tl.where(x < 0, tail, 1 - tail), pdf


@triton.jit(do_not_specialize=["num_rows"])
def _forward(x, bias, out, num_rows, SIZE: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr):
    column_blocks: tl.constexpr = (SIZE + BLOCK - 1) // BLOCK
    rows = (tl.program_id(0) // column_blocks * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(0) % column_blocks * BLOCK + tl.arange(0, BLOCK))[None, :]
    mask = (rows < num_rows) & (columns < SIZE)
    offsets = rows.to(tl.int64) * SIZE + columns
    value = tl.load(x + offsets, mask, 0).to(tl.float32) + tl.load(bias + columns, columns < SIZE, 0)
    cdf, _ = _normal_cdf_and_pdf(value)
    tl.store(out + offsets, value * cdf, mask)


@triton.jit(do_not_specialize=["num_rows"])
def _backward(
    grad_out, x, bias, grad_x, partial_grads, num_rows,
    SIZE: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    columns = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[None, :]
    biases = tl.load(bias + columns, columns < SIZE, 0)
    grad_bias = tl.zeros((TILE, BLOCK), tl.float32)
    for first in range(0, ROWS, TILE):
        rows = (tl.program_id(1) * ROWS + first + tl.arange(0, TILE))[:, None]
        mask = (rows < num_rows) & (columns < SIZE)
        offsets = rows.to(tl.int64) * SIZE + columns
        value = tl.load(x + offsets, mask, 0).to(tl.float32) + biases
        cdf, pdf = _normal_cdf_and_pdf(value)
        grad = tl.load(grad_out + offsets, mask, 0).to(tl.float32) * (cdf + value * pdf)
        tl.store(grad_x + offsets, grad, mask)
        grad_bias += grad
    tl.store(partial_grads + tl.program_id(1) * SIZE + columns, tl.sum(grad_bias, 0, keep_dims=True), columns < SIZE)


class BiasGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor) -> Tensor:
        num_rows, size = x.shape
        out = torch.empty_like(x)
        programs = triton.cdiv(num_rows, _FORWARD["TILE"]) * triton.cdiv(size, _FORWARD["BLOCK"])
        _forward[(programs,)](x, bias, out, num_rows, size, **_FORWARD)
        ctx.save_for_backward(x, bias)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, Tensor]:
        x, bias = ctx.saved_tensors
        num_rows, size = x.shape
        grad_x = torch.empty_like(x)
        partial_grads = bias.new_empty(triton.cdiv(num_rows, _BACKWARD_ROWS), size)
        grid = triton.cdiv(size, _BACKWARD["BLOCK"]), len(partial_grads)
        tensors = grad_out.contiguous(), x, bias, grad_x, partial_grads
        _backward[grid](*tensors, num_rows, size, _BACKWARD_ROWS, **_BACKWARD)
        return grad_x, partial_grads.sum(0)
