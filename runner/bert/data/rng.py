"""Stateless random numbers: each one is a pure function of a seed and a counter.

Any rank can work out any row's place in the shuffle, and its masks, with no generator to share, advance or save.
"""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FEISTEL_ROUNDS = 6


def derive_seed(*parts: int | str) -> int:
    """Hash the parts into a 64-bit seed. A resumed run needs the same seeds, so never change a caller's parts."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def random_bits(seed: int, counters: NDArray[Any]) -> NDArray[np.uint64]:
    """The SplitMix64 sequence that starts at `seed`, read at the given positions."""
    bits: NDArray[np.uint64] = counters.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def uniform(seed: int, counters: NDArray[Any]) -> NDArray[np.float64]:
    """A number in [0, 1) for each counter."""
    return (random_bits(seed, counters) >> np.uint64(11)) * 2.0**-53


def shuffled(seed: int, positions: NDArray[Any], count: int) -> NDArray[np.int64]:
    """What a shuffle of range(count) holds at `positions`. It takes no memory, even for a billion rows.

    A Feistel network permutes the next power of four; a result that is too large goes through it again.
    """
    half_bits = np.uint64(max(1, ((count - 1).bit_length() + 1) // 2))
    low_mask = (np.uint64(1) << half_bits) - np.uint64(1)
    round_seeds = [derive_seed(seed, number) for number in range(_FEISTEL_ROUNDS)]
    values = positions.astype(np.uint64)
    pending = np.arange(len(positions))
    while len(pending):
        left, right = values[pending] >> half_bits, values[pending] & low_mask
        for round_seed in round_seeds:
            left, right = right, left ^ (random_bits(round_seed, right) & low_mask)
        values[pending] = (left << half_bits) | right
        pending = pending[values[pending] >= count]
    return values.astype(np.int64)
