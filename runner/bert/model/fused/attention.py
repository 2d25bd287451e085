# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Attention with dropout and padding, for rows short enough that one program holds all of a head's keys.

It reads queries, keys and values where their one matrix product left them, and writes their gradients the same way.
`lse` is each query's log-sum-exp of its scores, in base 2, from which the backward pass recomputes the softmax.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .dropout import drop_threshold, dropout_factor, new_seed

_FORWARD = {"QUERIES": 64, "num_warps": 4}
_BACKWARD = {"QUERIES": 32, "num_warps": 4, "num_stages": 2}


def supports_shape(seq_len: int, head_dim: int) -> bool:
    return seq_len <= 128 and head_dim in (16, 32, 64)


@triton.jit(do_not_specialize=["seq_len"])
def _forward(
    qkv, lengths, seed, out, lse, seq_len,
    HEADS: tl.constexpr, HEAD_DIM: tl.constexpr, KEYS: tl.constexpr,
    DROP_THRESHOLD: tl.constexpr, QUERIES: tl.constexpr,
):  # fmt: skip
    hidden: tl.constexpr = HEADS * HEAD_DIM
    scale: tl.constexpr = 1.4426950409 / HEAD_DIM**0.5  # In base 2.
    blocks = tl.cdiv(seq_len, QUERIES)
    program = tl.program_id(0) // blocks
    row = (program // HEADS).to(tl.int64)
    head = program % HEADS
    queries = tl.program_id(0) % blocks * QUERIES + tl.arange(0, QUERIES)
    keys = tl.arange(0, KEYS)
    features = head * HEAD_DIM + tl.arange(0, HEAD_DIM)[None, :]
    start = qkv + row * seq_len * 3 * hidden + features
    query = tl.load(start + queries[:, None] * 3 * hidden, queries[:, None] < seq_len, 0)
    key = tl.load(start + keys[:, None] * 3 * hidden + hidden, keys[:, None] < seq_len, 0)
    value = tl.load(start + keys[:, None] * 3 * hidden + 2 * hidden, keys[:, None] < seq_len, 0)

    padding_bias = tl.where(keys < tl.load(lengths + row).to(tl.int32), 0, -float("inf"))
    scores = tl.dot(query, tl.trans(key)) * scale + padding_bias[None, :]
    max_score = tl.max(scores, 1)
    probs = tl.exp2(scores - max_score[:, None])
    exp_sum = tl.sum(probs, 1)
    if DROP_THRESHOLD > 0:
        probs *= dropout_factor(seed, program * KEYS + queries[:, None], keys[None, :], DROP_THRESHOLD)
    context = tl.dot(probs.to(value.dtype), value) * (1 / exp_sum)[:, None]
    tl.store(out + (row * seq_len + queries[:, None]) * hidden + features, context, queries[:, None] < seq_len)
    tl.store(lse + program * KEYS + queries, max_score + tl.log2(exp_sum), queries < seq_len)


@triton.jit(do_not_specialize=["seq_len"])
def _backward(
    qkv, lengths, seed, grad_out, lse, grad_qkv, seq_len,
    HEADS: tl.constexpr, HEAD_DIM: tl.constexpr, KEYS: tl.constexpr,
    DROP_THRESHOLD: tl.constexpr, QUERIES: tl.constexpr,
):  # fmt: skip
    hidden: tl.constexpr = HEADS * HEAD_DIM
    scale: tl.constexpr = 1 / HEAD_DIM**0.5
    program = tl.program_id(0)
    row = (program // HEADS).to(tl.int64)
    head = program % HEADS
    keys = tl.arange(0, KEYS)[:, None]
    features = head * HEAD_DIM + tl.arange(0, HEAD_DIM)[None, :]
    qkv += row * seq_len * 3 * hidden
    grad_qkv += row * seq_len * 3 * hidden
    grad_out += row * seq_len * hidden
    key = tl.load(qkv + keys * 3 * hidden + hidden + features, keys < seq_len, 0)
    value = tl.load(qkv + keys * 3 * hidden + 2 * hidden + features, keys < seq_len, 0)
    padding_bias = tl.where(keys < tl.load(lengths + row).to(tl.int32), 0, -float("inf"))
    grad_key = tl.zeros((KEYS, HEAD_DIM), tl.float32)
    grad_value = tl.zeros((KEYS, HEAD_DIM), tl.float32)

    for first in range(0, seq_len, QUERIES):  # Scores are [keys, queries] here.
        queries = first + tl.arange(0, QUERIES)
        query_mask = queries[:, None] < seq_len
        query = tl.load(qkv + queries[:, None] * 3 * hidden + features, query_mask, 0)
        grad_context = tl.load(grad_out + queries[:, None] * hidden + features, query_mask, 0)
        query_lse = tl.load(lse + program * KEYS + queries, queries < seq_len, 0)
        probs = tl.exp2(tl.dot(key, tl.trans(query)) * (scale * 1.4426950409) + padding_bias - query_lse[None, :])
        dropped_probs = probs
        if DROP_THRESHOLD > 0:
            dropped_probs = probs * dropout_factor(seed, program * KEYS + queries[None, :], keys, DROP_THRESHOLD)
        grad_value = tl.dot(dropped_probs.to(value.dtype), grad_context, grad_value)
        probs_times_grad = dropped_probs * tl.dot(value, tl.trans(grad_context))
        grad_scores = (probs_times_grad - probs * tl.sum(probs_times_grad, 0)[None, :]).to(key.dtype)
        grad_key = tl.dot(grad_scores, query, grad_key)
        grad_query = tl.dot(tl.trans(grad_scores), key) * scale
        tl.store(grad_qkv + queries[:, None] * 3 * hidden + features, grad_query, query_mask)
    tl.store(grad_qkv + keys * 3 * hidden + hidden + features, grad_key * scale, keys < seq_len)
    tl.store(grad_qkv + keys * 3 * hidden + 2 * hidden + features, grad_value, keys < seq_len)


class ShortAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, lengths: Tensor, num_heads: int, dropout: float) -> Tensor:
        rows, hidden = len(lengths), qkv.shape[1] // 3
        seq_len = len(qkv) // rows
        keys = 64 if seq_len <= 64 else 128
        out = qkv.new_empty(len(qkv), hidden)
        lse = qkv.new_empty(rows * num_heads, keys, dtype=torch.float32)
        seed = new_seed(qkv, dropout)
        ctx.constants = seq_len, num_heads, hidden // num_heads, keys, drop_threshold(dropout)
        programs = rows * num_heads * triton.cdiv(seq_len, _FORWARD["QUERIES"])
        _forward[(programs,)](qkv, lengths, seed, out, lse, *ctx.constants, **_FORWARD)
        ctx.save_for_backward(qkv, lengths, seed, lse)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        qkv, lengths, seed, lse = ctx.saved_tensors
        grad_qkv = torch.empty_like(qkv)
        tensors = qkv, lengths, seed, grad_out.contiguous(), lse, grad_qkv
        _backward[(len(lse),)](*tensors, *ctx.constants, **_BACKWARD)
        return grad_qkv, None, None, None
