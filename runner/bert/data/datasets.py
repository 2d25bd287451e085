"""Rows of prepared data as batches: packed and masked text, or one example a row."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import RankyardError
from .chance import key_for, random_bits, uniform
from .labels import label_numbers
from .shards import Shard
from .vocabulary import Vocabulary

IGNORED = -100
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Examples:
    ids: Integers  # [rows, width], padded
    lengths: Integers  # [rows]
    types: Integers | None  # [rows, width]: 1 in a pair's second text. None if there are no pairs.
    chosen: Integers  # [rows, outputs]: the positions that the head reads
    labels: Integers  # [rows, outputs]: IGNORED where a row has fewer outputs than the others


class PackedText:
    """All files' tokens as one stream, cut into rows of `max_length` with a start and an end token."""

    def __init__(self, shards: Sequence[Shard], vocabulary: Vocabulary, max_length: int, probability: float) -> None:
        self.shards, self.vocabulary, self.width, self.probability = shards, vocabulary, max_length, probability
        self.starts = [0, *accumulate(shard.token_count for shard in shards)]
        self.token_count = self.starts[-1] - 1  # The last row's end token stands for the last separator.

    def __len__(self) -> int:
        return math.ceil(self.token_count / (self.width - 2))

    def examples(self, rows: Integers, key: int, multiple: int = 1) -> Examples:
        """Masks depend on `key` and the row alone, so it does not matter which rows are asked for together."""
        words = self.vocabulary
        ids = np.full((len(rows), self.width), words.padding)
        lengths = np.empty(len(rows), np.int64)
        for n, row in enumerate(rows.tolist()):
            start = row * (self.width - 2)
            tokens = self._slice(start, min(start + self.width - 2, self.token_count))
            ids[n, 1 : len(tokens) + 1], lengths[n] = tokens, len(tokens) + 2
        each = np.arange(len(rows))
        ids[:, 0], ids[each, lengths - 1] = words.start, words.separator

        # Each row masks its share of tokens, rounded up or down by chance, so all rows fit the same shape.
        maskable = ~words.is_special[ids]
        counts = np.floor(maskable.sum(1) * self.probability + uniform(key_for(key, "count"), rows))
        places = rows[:, None] * self.width + np.arange(self.width)
        draws = np.where(maskable, uniform(key_for(key, "place"), places), 2)
        chosen = np.argsort(draws, axis=1, kind="stable")[:, : math.ceil((self.width - 2) * self.probability)]
        used = np.arange(chosen.shape[1]) < counts[:, None]
        places, originals = places[each[:, None], chosen], ids[each[:, None], chosen]

        # BERT's recipe: 80% become the mask token, 10% a random token, and 10% stay.
        action = uniform(key_for(key, "action"), places)
        others = words.ordinary[random_bits(key_for(key, "token"), places) % np.uint64(len(words.ordinary))]
        shown = np.where(action < 0.8, words.mask, np.where(action < 0.9, others, originals))
        ids[each[:, None], chosen] = np.where(used, shown, originals)
        return Examples(ids, lengths, None, np.where(used, chosen, 0), np.where(used, originals, IGNORED))

    def _slice(self, start: int, end: int) -> NDArray[Any]:
        pieces = []
        while start < end:
            n = bisect_right(self.starts, start) - 1
            pieces.append(self.shards[n].tokens[start - self.starts[n] : end - self.starts[n]])
            start += len(pieces[-1])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


class Sentences:
    """One row for each row of the files. The head reads its first token, or with `fills_mask` its mask token."""

    def __init__(
        self,
        shards: Sequence[Shard],
        vocabulary: Vocabulary,
        max_length: int,
        labels: Sequence[str] = (),
        fills_mask: bool = False,
    ) -> None:
        self.shards, self.vocabulary, self.width, self.fills_mask = shards, vocabulary, max_length, fills_mask
        self.starts = [0, *accumulate(shard.row_count for shard in shards)]
        found = {name: (shard.name, line) for shard in reversed(shards) for name, line in shard.labels.items()}
        numbers = label_numbers(found, labels)
        self.labels = [[numbers[name] for name in shard.labels] or [IGNORED] for shard in shards]

    def __len__(self) -> int:
        return self.starts[-1]

    def examples(self, rows: Integers, key: int = 0, multiple: int = 1) -> Examples:
        """As wide as the longest row, rounded up to `multiple`."""
        ids = np.full((len(rows), self.width), self.vocabulary.padding)
        lengths, firsts, chosen, labels = np.zeros((4, len(rows)), np.int64)
        for n, row in enumerate(rows.tolist()):
            index = bisect_right(self.starts, row) - 1
            shard = self.shards[index]
            start, length, firsts[n], label = shard.rows[row - self.starts[index]].item()
            ids[n, :length], lengths[n] = shard.tokens[start : start + length], length
            labels[n] = self.labels[index][label]
            if self.fills_mask:
                chosen[n] = self._mask_position(ids[n], shard, row - self.starts[index])
        width = min(self.width, math.ceil(lengths.max() / multiple) * multiple)
        second = (np.arange(width) >= firsts[:, None]) & (np.arange(width) < lengths[:, None])
        types = second.astype(np.int64) if second.any() else None
        return Examples(np.ascontiguousarray(ids[:, :width]), lengths, types, chosen[:, None], labels[:, None])

    def _mask_position(self, ids: Integers, shard: Shard, row: int) -> int:
        found = np.flatnonzero(ids == self.vocabulary.mask)
        if len(found) != 1:
            line = next(text["line"] for n, text in enumerate(shard.texts()) if n == row)
            raise RankyardError(
                f"{shard.name}, line {line}: this row has {len(found)} of {self.vocabulary.tokenizer.mask_token} "
                "within --max-length, but a masked-LM model fills in exactly one. To label rows, use a classifier."
            )
        return int(found[0])


Dataset = PackedText | Sentences
