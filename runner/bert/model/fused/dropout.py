# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Dropout masks as a hash of a seed and a place, so that two kernels can make the same one."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def threshold(probability: float) -> int:
    """An element is dropped when its 24 random bits are below this."""
    return min(round(probability * 2**24), 2**24 - 1)


def new_seed(like: Tensor, probability: float) -> Tensor:
    """On the GPU, so that each replay of a CUDA graph draws another."""
    seed = torch.empty(1, dtype=torch.int32, device=like.device)
    return seed.random_() if probability else seed


@triton.jit
def _mix(bits):
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD
    bits = (bits ^ (bits >> 15)) * 0x735A2D97
    return bits ^ (bits >> 15)


@triton.jit
def dropout_factor(seed, rows, columns, THRESHOLD: tl.constexpr):
    """0 where an element is dropped, and the scale that makes up for those where it is kept."""
    stream = _mix(_mix(rows.to(tl.uint32)) ^ tl.load(seed).to(tl.uint32))
    draws = (_mix(stream + columns.to(tl.uint32) * 0x61C88647) >> 8).to(tl.int32)
    return tl.where(draws >= THRESHOLD, 16777216 / (16777216 - THRESHOLD), 0.0)
