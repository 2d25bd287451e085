# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""LayerNorm(residual + dropout(x + bias)), and its gradients. `gamma` and `beta` are the norm's weight and bias.

Each program of the backward kernel sums its own rows' gradients of bias, gamma and beta into `partial_grads`.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .dropout import drop_threshold, dropout_factor, new_seed

_FORWARD = {"TILE": 2, "num_warps": 4}
_BACKWARD = {"TILE": 2, "num_warps": 4}
_BACKWARD_PROGRAMS = 528


@triton.jit(do_not_specialize=["num_rows"])
def _forward(
    x, bias, residual, gamma, beta, seed, normalized, out, rstds, num_rows, epsilon,
    SIZE: tl.constexpr, BLOCK: tl.constexpr, DROP_THRESHOLD: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = tl.arange(0, BLOCK)[None, :]
    column_mask = columns < SIZE
    mask = (rows < num_rows) & column_mask
    offsets = rows.to(tl.int64) * SIZE + columns
    summed = tl.load(x + offsets, mask, 0).to(tl.float32) + tl.load(bias + columns, column_mask, 0)
    if DROP_THRESHOLD > 0:
        summed *= dropout_factor(seed, rows, columns, DROP_THRESHOLD)
    summed += tl.load(residual + offsets, mask, 0).to(tl.float32)
    mean = tl.sum(summed, 1, keep_dims=True) / SIZE
    centred = tl.where(column_mask, summed - mean, 0)
    rstd = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / SIZE + epsilon)
    x_hat = centred * rstd
    tl.store(normalized + offsets, x_hat, mask)
    tl.store(rstds + rows, rstd, rows < num_rows)
    result = x_hat * tl.load(gamma + columns, column_mask, 0) + tl.load(beta + columns, column_mask, 0)
    tl.store(out + offsets, result, mask)


@triton.jit(do_not_specialize=["num_rows"])
def _backward(
    grad_out, normalized, rstds, gamma, seed, grad_x, grad_residual, partial_grads, num_rows,
    SIZE: tl.constexpr, BLOCK: tl.constexpr, DROP_THRESHOLD: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    columns = tl.arange(0, BLOCK)[None, :]
    column_mask = columns < SIZE
    gamma_row = tl.load(gamma + columns, column_mask, 0)
    grad_bias = tl.zeros((TILE, BLOCK), tl.float32)
    grad_gamma = tl.zeros((TILE, BLOCK), tl.float32)
    grad_beta = tl.zeros((TILE, BLOCK), tl.float32)
    for first in tl.range(tl.program_id(0) * TILE, num_rows, tl.num_programs(0) * TILE, num_stages=3):
        rows = (first + tl.arange(0, TILE))[:, None]
        mask = (rows < num_rows) & column_mask
        offsets = rows.to(tl.int64) * SIZE + columns
        grad = tl.load(grad_out + offsets, mask, 0).to(tl.float32)
        x_hat = tl.load(normalized + offsets, mask, 0).to(tl.float32)
        rstd = tl.load(rstds + rows, rows < num_rows, 0)
        grad_gamma += grad * x_hat
        grad_beta += grad
        grad *= gamma_row
        grad_dot_x_hat = tl.sum(grad * x_hat, 1, keep_dims=True)
        grad = (grad - (x_hat * grad_dot_x_hat + tl.sum(grad, 1, keep_dims=True)) / SIZE) * rstd
        tl.store(grad_residual + offsets, grad, mask)
        if DROP_THRESHOLD > 0:
            grad *= dropout_factor(seed, rows, columns, DROP_THRESHOLD)
        tl.store(grad_x + offsets, grad, mask)
        grad_bias += grad
    partial_row = partial_grads + tl.program_id(0) * 3 * SIZE + columns
    tl.store(partial_row, tl.sum(grad_bias, 0, keep_dims=True), column_mask)
    tl.store(partial_row + SIZE, tl.sum(grad_gamma, 0, keep_dims=True), column_mask)
    tl.store(partial_row + 2 * SIZE, tl.sum(grad_beta, 0, keep_dims=True), column_mask)


class AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, bias: Tensor, residual: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, dropout: float
    ) -> Tensor:
        num_rows, size = x.shape
        normalized = torch.empty_like(x)
        out = torch.empty_like(x)
        rstds = gamma.new_empty(num_rows)
        seed = new_seed(x, dropout)
        ctx.constants = size, triton.next_power_of_2(size), drop_threshold(dropout)
        tensors = x, bias, residual.contiguous(), gamma, beta, seed, normalized, out, rstds
        programs = triton.cdiv(num_rows, _FORWARD["TILE"])
        _forward[(programs,)](*tensors, num_rows, epsilon, *ctx.constants, **_FORWARD)
        ctx.save_for_backward(normalized, rstds, gamma, seed)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        normalized, rstds, gamma, seed = ctx.saved_tensors
        num_rows, size = normalized.shape
        programs = min(_BACKWARD_PROGRAMS, triton.cdiv(num_rows, _BACKWARD["TILE"]))
        grad_x = torch.empty_like(normalized)
        grad_residual = torch.empty_like(normalized)
        partial_grads = gamma.new_empty(programs, 3, size)
        tensors = grad_out.contiguous(), normalized, rstds, gamma, seed, grad_x, grad_residual, partial_grads
        _backward[(programs,)](*tensors, num_rows, *ctx.constants, **_BACKWARD)
        grad_bias, grad_gamma, grad_beta = partial_grads.sum(0)
        return grad_x, grad_bias, grad_residual, grad_gamma, grad_beta, None, None
