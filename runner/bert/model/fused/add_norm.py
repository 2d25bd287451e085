# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""LayerNorm(residual + dropout(x + bias)), and its gradients."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .dropout import dropout_factor, new_seed, threshold

_FORWARD = {"TILE": 2, "num_warps": 4}
_BACKWARD = {"TILE": 2, "num_warps": 4}
_BACKWARD_PROGRAMS = 528


@triton.jit(do_not_specialize=["count"])
def _forward(
    x, bias, residual, gain, shift, seed, normals, out, scales, count, epsilon,
    SIZE: tl.constexpr, BLOCK: tl.constexpr, THRESHOLD: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = tl.arange(0, BLOCK)[None, :]
    within = columns < SIZE
    mask, places = (rows < count) & within, rows.to(tl.int64) * SIZE + columns
    total = tl.load(x + places, mask, 0).to(tl.float32) + tl.load(bias + columns, within, 0)
    if THRESHOLD > 0:
        total *= dropout_factor(seed, rows, columns, THRESHOLD)
    total += tl.load(residual + places, mask, 0).to(tl.float32)
    mean = tl.sum(total, 1, keep_dims=True) / SIZE
    centred = tl.where(within, total - mean, 0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / SIZE + epsilon)
    normal = centred * scale
    tl.store(normals + places, normal, mask)
    tl.store(scales + rows, scale, rows < count)
    tl.store(out + places, normal * tl.load(gain + columns, within, 0) + tl.load(shift + columns, within, 0), mask)


@triton.jit(do_not_specialize=["count"])
def _backward(
    of_out, normals, scales, gain, seed, of_x, of_residual, sums, count,
    SIZE: tl.constexpr, BLOCK: tl.constexpr, THRESHOLD: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    columns = tl.arange(0, BLOCK)[None, :]
    within = columns < SIZE
    gains = tl.load(gain + columns, within, 0)
    of_bias = tl.zeros((TILE, BLOCK), tl.float32)
    of_gain = tl.zeros((TILE, BLOCK), tl.float32)
    of_shift = tl.zeros((TILE, BLOCK), tl.float32)
    for first in tl.range(tl.program_id(0) * TILE, count, tl.num_programs(0) * TILE, num_stages=3):
        rows = (first + tl.arange(0, TILE))[:, None]
        mask, places = (rows < count) & within, rows.to(tl.int64) * SIZE + columns
        gradient = tl.load(of_out + places, mask, 0).to(tl.float32)
        normal = tl.load(normals + places, mask, 0).to(tl.float32)
        scale = tl.load(scales + rows, rows < count, 0)
        of_gain += gradient * normal
        of_shift += gradient
        gradient *= gains
        along = tl.sum(gradient * normal, 1, keep_dims=True)
        gradient = (gradient - (normal * along + tl.sum(gradient, 1, keep_dims=True)) / SIZE) * scale
        tl.store(of_residual + places, gradient, mask)
        if THRESHOLD > 0:
            gradient *= dropout_factor(seed, rows, columns, THRESHOLD)
        tl.store(of_x + places, gradient, mask)
        of_bias += gradient
    mine = sums + tl.program_id(0) * 3 * SIZE + columns
    tl.store(mine, tl.sum(of_bias, 0, keep_dims=True), within)
    tl.store(mine + SIZE, tl.sum(of_gain, 0, keep_dims=True), within)
    tl.store(mine + 2 * SIZE, tl.sum(of_shift, 0, keep_dims=True), within)


class AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, bias: Tensor, residual: Tensor, gain: Tensor, shift: Tensor, epsilon: float, dropout: float
    ) -> Tensor:
        count, size = x.shape
        normals, out, scales = torch.empty_like(x), torch.empty_like(x), gain.new_empty(count)
        seed = new_seed(x, dropout)
        ctx.constants = size, triton.next_power_of_2(size), threshold(dropout)
        tensors = x, bias, residual.contiguous(), gain, shift, seed, normals, out, scales
        _forward[(triton.cdiv(count, _FORWARD["TILE"]),)](*tensors, count, epsilon, *ctx.constants, **_FORWARD)
        ctx.save_for_backward(normals, scales, gain, seed)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        normals, scales, gain, seed = ctx.saved_tensors
        count, size = normals.shape
        programs = min(_BACKWARD_PROGRAMS, triton.cdiv(count, _BACKWARD["TILE"]))
        of_x, of_residual, sums = (
            torch.empty_like(normals),
            torch.empty_like(normals),
            gain.new_empty(programs, 3, size),
        )
        tensors = gradient.contiguous(), normals, scales, gain, seed, of_x, of_residual, sums
        _backward[(programs,)](*tensors, count, *ctx.constants, **_BACKWARD)
        of_bias, of_gain, of_shift = sums.sum(0)
        return of_x, of_bias, of_residual, of_gain, of_shift, None, None
