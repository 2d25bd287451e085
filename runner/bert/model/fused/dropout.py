# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Dropout masks as a hash of a seed and a position, so that two kernels can make the same one."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def drop_threshold(probability: float) -> int:
    """An element is dropped when its 24 random bits are below this."""
    return min(round(probability * 2**24), 2**24 - 1)


def new_seed(like: Tensor, probability: float) -> Tensor:
    """Draw a seed on the GPU itself, so that each replay of a CUDA graph gets another."""
    seed = torch.empty(1, dtype=torch.int32, device=like.device)
    return seed.random_() if probability else seed


@triton.jit
def _hash(bits):
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD
    bits = (bits ^ (bits >> 15)) * 0x735A2D97
    return bits ^ (bits >> 15)


@triton.jit
def dropout_factor(seed, rows, columns, DROP_THRESHOLD: tl.constexpr):
    """What to multiply each element by: 0 if it is dropped, and 1 / (1 - probability) if it is kept."""
    stream = _hash(_hash(rows.to(tl.uint32)) ^ tl.load(seed).to(tl.uint32))
    draws = (_hash(stream + columns.to(tl.uint32) * 0x61C88647) >> 8).to(tl.int32)
    return tl.where(draws >= DROP_THRESHOLD, 16777216 / (16777216 - DROP_THRESHOLD), 0.0)
