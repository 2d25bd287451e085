"""Takes the padding out of a batch. Only attention needs rows, and it gets them in groups of like length."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.examples import Examples, Integers


class Grouping(NamedTuple):
    """When a row starts a new group."""

    share: float  # It has at most this share of the length of the group's first.
    saving: int  # The new group saves at least so many tokens of padding.


# A group costs less where no backward pass follows.
TO_TRAIN, TO_ANSWER = Grouping(0.5, 256), Grouping(0.85, 48)


@dataclass(frozen=True)
class RowGroup:
    """Rows that are padded to one length."""

    lengths: Tensor
    seq_len: int
    has_padding: bool

    @property
    def size(self) -> int:
        return len(self.lengths) * self.seq_len


@dataclass(frozen=True)
class Unpadded:
    """Each of the first two has an index for every token that is computed."""

    indices: Tensor  # Into the batch's padded rows, laid end to end.
    slots: Tensor  # Into the groups' rows, laid end to end.
    outputs: Tensor | None  # Which of these tokens the head reads.
    groups: list[RowGroup]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Unpadded":
        groups = [replace(group, lengths=change(group.lengths)) for group in self.groups]
        outputs = None if self.outputs is None else change(self.outputs)
        return Unpadded(change(self.indices), change(self.slots), outputs, groups)


def unpad(examples: Examples, tokens_multiple: int, seq_len_multiple: int, grouping: Grouping = TO_TRAIN) -> Unpadded:
    """To round up the number of tokens, some padding stays. It makes up one more row, which nothing reads."""
    lengths, (_, seq_len) = examples.lengths, examples.input_ids.shape
    tokens_then_padding = np.argsort((np.arange(seq_len) >= lengths[:, None]).ravel(), kind="stable")
    indices = tokens_then_padding[: math.ceil(lengths.sum() / tokens_multiple) * tokens_multiple]
    outputs = None
    if examples.output_positions is not None:
        outputs = torch.from_numpy((examples.output_positions + _starts(lengths)[:, None]).ravel())
    if spare := len(indices) - lengths.sum():
        lengths = np.append(lengths, spare)
    groups, first_slots, taken = [], np.empty_like(lengths), 0
    for rows in _rows_of_like_length(lengths, grouping):
        width = math.ceil(lengths[rows[0]] / seq_len_multiple) * seq_len_multiple
        groups.append(RowGroup(torch.from_numpy(lengths[rows]), width, bool(lengths[rows[-1]] < width)))
        first_slots[rows] = taken + width * np.arange(len(rows))
        taken += groups[-1].size
    slots = np.arange(len(indices)) + np.repeat(first_slots - _starts(lengths), lengths)
    return Unpadded(torch.from_numpy(indices), torch.from_numpy(slots), outputs, groups)


def _starts(lengths: Integers) -> Integers:
    return np.cumsum(lengths) - lengths


def _rows_of_like_length(lengths: Integers, grouping: Grouping) -> list[Integers]:
    """Longest first."""
    order, cuts = np.argsort(-lengths, kind="stable"), []
    longest = lengths[order[0]]
    for place, length in enumerate(lengths[order].tolist()):
        if length <= grouping.share * longest and (longest - length) * (len(order) - place) >= grouping.saving:
            cuts.append(place)
            longest = length
    return np.split(order, cuts)
