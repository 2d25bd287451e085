"""Random choices as pure functions of a key and a position.

Any rank can work out any row's place and masks by itself, with no generator to share, advance or save.
"""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 6


def key_for(*parts: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


def random_bits(key: int, counters: NDArray[Any]) -> NDArray[np.uint64]:
    """The SplitMix64 sequence that starts at `key`, read at the given positions."""
    bits: NDArray[np.uint64] = counters.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def uniform(key: int, counters: NDArray[Any]) -> NDArray[np.float64]:
    return (random_bits(key, counters) >> np.uint64(11)) * 2.0**-53


def shuffled(key: int, places: NDArray[Any], count: int) -> NDArray[np.int64]:
    """What a shuffle of range(count) holds at `places`. It takes no memory, even for a billion rows.

    A Feistel network permutes the next power of four; a result that is too large goes through it again.
    """
    half = np.uint64(max(1, ((count - 1).bit_length() + 1) // 2))
    low = (np.uint64(1) << half) - np.uint64(1)
    keys = [key_for(key, turn) for turn in range(_ROUNDS)]
    values, unsettled = places.astype(np.uint64), np.arange(len(places))
    while len(unsettled):
        left, right = values[unsettled] >> half, values[unsettled] & low
        for turn_key in keys:
            left, right = right, left ^ (random_bits(turn_key, right) & low)
        values[unsettled] = (left << half) | right
        unsettled = unsettled[values[unsettled] >= count]
    return values.astype(np.int64)
