# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Attention with dropout and padding, for rows short enough that one program holds all of a head's keys.

It reads queries, keys and values where their one matrix product left them, and writes their gradients the same way.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .dropout import dropout_factor, new_seed, threshold

_FORWARD = {"QUERIES": 64, "num_warps": 4}
_BACKWARD = {"QUERIES": 32, "num_warps": 4, "num_stages": 2}


def fits(width: int, head_size: int) -> bool:
    return width <= 128 and head_size in (16, 32, 64)


@triton.jit(do_not_specialize=["width"])
def _forward(
    qkv, lengths, seed, out, log_totals, width,
    HEADS: tl.constexpr, SIZE: tl.constexpr, KEYS: tl.constexpr, THRESHOLD: tl.constexpr, QUERIES: tl.constexpr,
):  # fmt: skip
    hidden: tl.constexpr = HEADS * SIZE
    scale: tl.constexpr = 1.4426950409 / SIZE**0.5  # In base 2.
    blocks = tl.cdiv(width, QUERIES)
    program = tl.program_id(0) // blocks
    row, head = (program // HEADS).to(tl.int64), program % HEADS
    queries, keys = tl.program_id(0) % blocks * QUERIES + tl.arange(0, QUERIES), tl.arange(0, KEYS)
    features = head * SIZE + tl.arange(0, SIZE)[None, :]
    start = qkv + row * width * 3 * hidden + features
    query = tl.load(start + queries[:, None] * 3 * hidden, queries[:, None] < width, 0)
    key = tl.load(start + keys[:, None] * 3 * hidden + hidden, keys[:, None] < width, 0)
    value = tl.load(start + keys[:, None] * 3 * hidden + 2 * hidden, keys[:, None] < width, 0)

    hiding = tl.where(keys < tl.load(lengths + row).to(tl.int32), 0, -float("inf"))
    scores = tl.dot(query, tl.trans(key)) * scale + hiding[None, :]
    best = tl.max(scores, 1)
    weights = tl.exp2(scores - best[:, None])
    total = tl.sum(weights, 1)
    if THRESHOLD > 0:
        weights *= dropout_factor(seed, program * KEYS + queries[:, None], keys[None, :], THRESHOLD)
    mixed = tl.dot(weights.to(value.dtype), value) * (1 / total)[:, None]
    tl.store(out + (row * width + queries[:, None]) * hidden + features, mixed, queries[:, None] < width)
    tl.store(log_totals + program * KEYS + queries, best + tl.log2(total), queries < width)


@triton.jit(do_not_specialize=["width"])
def _backward(
    qkv, lengths, seed, of_out, log_totals, of_qkv, width,
    HEADS: tl.constexpr, SIZE: tl.constexpr, KEYS: tl.constexpr, THRESHOLD: tl.constexpr, QUERIES: tl.constexpr,
):  # fmt: skip
    hidden: tl.constexpr = HEADS * SIZE
    scale: tl.constexpr = 1 / SIZE**0.5
    program = tl.program_id(0)
    row, head = (program // HEADS).to(tl.int64), program % HEADS
    keys = tl.arange(0, KEYS)[:, None]
    features = head * SIZE + tl.arange(0, SIZE)[None, :]
    qkv += row * width * 3 * hidden
    of_qkv += row * width * 3 * hidden
    of_out += row * width * hidden
    key = tl.load(qkv + keys * 3 * hidden + hidden + features, keys < width, 0)
    value = tl.load(qkv + keys * 3 * hidden + 2 * hidden + features, keys < width, 0)
    hiding = tl.where(keys < tl.load(lengths + row).to(tl.int32), 0, -float("inf"))
    of_key = tl.zeros((KEYS, SIZE), tl.float32)
    of_value = tl.zeros((KEYS, SIZE), tl.float32)

    for first in range(0, width, QUERIES):  # Scores are [keys, queries] here.
        queries = first + tl.arange(0, QUERIES)
        within = queries[:, None] < width
        query = tl.load(qkv + queries[:, None] * 3 * hidden + features, within, 0)
        gradient = tl.load(of_out + queries[:, None] * hidden + features, within, 0)
        log_total = tl.load(log_totals + program * KEYS + queries, queries < width, 0)
        weights = tl.exp2(tl.dot(key, tl.trans(query)) * (scale * 1.4426950409) + hiding - log_total[None, :])
        kept = weights
        if THRESHOLD > 0:
            kept = weights * dropout_factor(seed, program * KEYS + queries[None, :], keys, THRESHOLD)
        of_value = tl.dot(kept.to(value.dtype), gradient, of_value)
        pulls = kept * tl.dot(value, tl.trans(gradient))
        of_scores = (pulls - weights * tl.sum(pulls, 0)[None, :]).to(key.dtype)
        of_key = tl.dot(of_scores, query, of_key)
        of_query = tl.dot(tl.trans(of_scores), key) * scale
        tl.store(of_qkv + queries[:, None] * 3 * hidden + features, of_query, within)
    tl.store(of_qkv + keys * 3 * hidden + hidden + features, of_key * scale, keys < width)
    tl.store(of_qkv + keys * 3 * hidden + 2 * hidden + features, of_value, keys < width)


class ShortAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, lengths: Tensor, heads: int, dropout: float) -> Tensor:
        rows, hidden = len(lengths), qkv.shape[1] // 3
        width = len(qkv) // rows
        keys = 64 if width <= 64 else 128
        out, log_totals = qkv.new_empty(len(qkv), hidden), qkv.new_empty(rows * heads, keys, dtype=torch.float32)
        seed = new_seed(qkv, dropout)
        ctx.constants = width, heads, hidden // heads, keys, threshold(dropout)
        programs = rows * heads * triton.cdiv(width, _FORWARD["QUERIES"])
        _forward[(programs,)](qkv, lengths, seed, out, log_totals, *ctx.constants, **_FORWARD)
        ctx.save_for_backward(qkv, lengths, seed, log_totals)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        qkv, lengths, seed, log_totals = ctx.saved_tensors
        of_qkv = torch.empty_like(qkv)
        tensors = qkv, lengths, seed, gradient.contiguous(), log_totals, of_qkv
        _backward[(len(log_totals),)](*tensors, *ctx.constants, **_BACKWARD)
        return of_qkv, None, None, None
