"""What AWS leaves to chance. Each account draws the same numbers for each kind of event; EMULATOR_SEED gives others."""

import functools
import os
import random


@functools.cache
def of(kind: str) -> random.Random:
    return random.Random(f"{os.environ.get('EMULATOR_SEED', 0)} {kind}")


def reset() -> None:
    of.cache_clear()
