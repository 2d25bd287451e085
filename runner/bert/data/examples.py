"""The arrays of one forward pass, before they become tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .encoding import NO_PAIR, EncodedRow, Tokens
from .vocabulary import Vocabulary

IGNORE_INDEX = -100  # The label that cross-entropy skips.
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Examples:
    input_ids: Integers  # [sequences, seq_len], padded
    lengths: Integers  # [sequences]
    token_type_ids: Integers | None  # [sequences, seq_len]. None if all are 0.
    output_positions: Integers | None  # [sequences, outputs]: the positions that the head reads. None for all of them.
    labels: NDArray[Any]  # The task's targets. Class ids are IGNORE_INDEX where an output has none.
    num_targets: int  # What the summed loss is divided by.
    rows: Sequence[EncodedRow] = ()


class Dataset(Protocol):
    def __len__(self) -> int: ...

    def examples(self, rows: Integers, seed: int, pad_to_multiple_of: int = 1) -> Examples: ...


def count_labelled(labels: Integers) -> int:
    return int((labels != IGNORE_INDEX).sum())


def pad(sequences: Sequence[Tokens], vocabulary: Vocabulary, max_length: int, multiple: int) -> Examples:
    """The sequences, padded to the longest and then to a multiple. The head reads the first token, with no targets."""
    lengths = np.array([len(sequence.ids) for sequence in sequences], np.int64)
    seq_len = min(max_length, math.ceil(lengths.max() / multiple) * multiple)
    input_ids = np.full((len(sequences), seq_len), vocabulary.pad_id)
    type_ids = np.zeros_like(input_ids)
    single, pair = vocabulary.single, vocabulary.pair
    for n, (ids, first) in enumerate(sequences):
        input_ids[n, : len(ids)] = ids
        if first != NO_PAIR:
            type_ids[n, : len(ids)] = pair.type_ids(first, len(ids) - pair.special_count - first)
        elif single.has_types:
            type_ids[n, : len(ids)] = single.type_ids(len(ids) - single.special_count)
    first_tokens = np.zeros((len(sequences), 1), np.int64)
    has_types = vocabulary.sends_types and type_ids.any()
    return Examples(input_ids, lengths, type_ids if has_types else None, first_tokens, np.empty(0, np.int64), 0)
