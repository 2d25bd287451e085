"""Data sets over prepared shards: packed and masked text, or one example for each row of the files."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import RankyardError
from .labels import label_ids
from .rng import derive_seed, random_bits, uniform
from .shards import Shard
from .vocabulary import Vocabulary

IGNORE_INDEX = -100  # The label that cross-entropy skips.
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Examples:
    input_ids: Integers  # [rows, seq_len], padded
    lengths: Integers  # [rows]
    token_type_ids: Integers | None  # [rows, seq_len]: 1 in a pair's second text. None if there are no pairs.
    output_positions: Integers  # [rows, outputs]: the positions that the head reads
    labels: Integers  # [rows, outputs]: IGNORE_INDEX where a row has fewer outputs than the others


class PackedDataset:
    """All files' tokens as one stream, cut into rows of `max_length` with a start and an end token."""

    def __init__(
        self, shards: Sequence[Shard], vocabulary: Vocabulary, max_length: int, mask_probability: float
    ) -> None:
        self.shards = shards
        self.vocabulary = vocabulary
        self.max_length = max_length
        self.mask_probability = mask_probability
        self.text_length = max_length - 2  # A row without its start and end tokens.
        self.shard_starts = [0, *accumulate(shard.token_count for shard in shards)]
        self.token_count = self.shard_starts[-1] - 1  # The last row's end token stands for the last separator.

    def __len__(self) -> int:
        return math.ceil(self.token_count / self.text_length)

    def examples(self, rows: Integers, seed: int, pad_to_multiple_of: int = 1) -> Examples:
        """The given rows, masked. A row's masks depend only on `seed` and its number, not on the other rows."""
        input_ids = np.full((len(rows), self.max_length), self.vocabulary.pad_id)
        lengths = np.empty(len(rows), np.int64)
        for n, row in enumerate(rows.tolist()):
            start = row * self.text_length
            tokens = self._slice(start, min(start + self.text_length, self.token_count))
            input_ids[n, 1 : len(tokens) + 1] = tokens
            lengths[n] = len(tokens) + 2
        input_ids[:, 0] = self.vocabulary.cls_id
        input_ids[np.arange(len(rows)), lengths - 1] = self.vocabulary.sep_id
        output_positions, labels = self._mask_in_place(input_ids, rows, seed)
        return Examples(input_ids, lengths, None, output_positions, labels)

    def _mask_in_place(self, input_ids: Integers, rows: Integers, seed: int) -> tuple[Integers, Integers]:
        """Mask tokens of `input_ids`, and return their positions and original ids."""
        vocabulary = self.vocabulary
        each_row = np.arange(len(rows))[:, None]

        # Each row masks its share of tokens, rounded up or down at random, so all rows fit the same shape.
        maskable = ~vocabulary.is_special[input_ids]
        counts = np.floor(maskable.sum(1) * self.mask_probability + uniform(derive_seed(seed, "count"), rows))
        counters = rows[:, None] * self.max_length + np.arange(self.max_length)
        draws = np.where(maskable, uniform(derive_seed(seed, "place"), counters), 2)  # Special tokens sort last.
        most_masks = math.ceil(self.text_length * self.mask_probability)
        positions = np.argsort(draws, axis=1, kind="stable")[:, :most_masks]
        is_masked = np.arange(positions.shape[1]) < counts[:, None]
        counters = counters[each_row, positions]
        original_ids = input_ids[each_row, positions]

        # BERT's recipe: 80% become the mask token, 10% a random token, and 10% stay.
        action = uniform(derive_seed(seed, "action"), counters)
        picks = random_bits(derive_seed(seed, "token"), counters) % np.uint64(len(vocabulary.regular_ids))
        replacements = np.where(action < 0.9, vocabulary.regular_ids[picks], original_ids)
        replacements = np.where(action < 0.8, vocabulary.mask_id, replacements)
        input_ids[each_row, positions] = np.where(is_masked, replacements, original_ids)
        return np.where(is_masked, positions, 0), np.where(is_masked, original_ids, IGNORE_INDEX)

    def _slice(self, start: int, end: int) -> NDArray[Any]:
        """A range of the token stream, which may span several shards."""
        pieces = []
        while start < end:
            index = bisect_right(self.shard_starts, start) - 1
            offset = self.shard_starts[index]
            pieces.append(self.shards[index].tokens[start - offset : end - offset])
            start += len(pieces[-1])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


class SentenceDataset:
    """One example for each row of the files. The head reads its first token, or with `fills_mask` its mask token."""

    def __init__(
        self,
        shards: Sequence[Shard],
        vocabulary: Vocabulary,
        max_length: int,
        labels: Sequence[str] = (),
        fills_mask: bool = False,
    ) -> None:
        self.shards = shards
        self.vocabulary = vocabulary
        self.max_length = max_length
        self.fills_mask = fills_mask
        self.shard_starts = [0, *accumulate(shard.row_count for shard in shards)]
        # In reverse, so that the earliest file with a label is the one that an error names.
        locations = {name: (shard.name, line) for shard in reversed(shards) for name, line in shard.labels.items()}
        ids = label_ids(locations, labels)
        # For each shard, from its own numbering of labels to the model's. The rows of an unlabelled shard hold 0.
        self.shard_labels = [[ids[name] for name in shard.labels] or [IGNORE_INDEX] for shard in shards]

    def __len__(self) -> int:
        return self.shard_starts[-1]

    def examples(self, rows: Integers, seed: int = 0, pad_to_multiple_of: int = 1) -> Examples:
        """The given rows, padded to the longest of them. Nothing here is random, so `seed` is unused."""
        input_ids = np.full((len(rows), self.max_length), self.vocabulary.pad_id)
        lengths, first_lengths, output_positions, labels = np.zeros((4, len(rows)), np.int64)
        for n, row in enumerate(rows.tolist()):
            index = bisect_right(self.shard_starts, row) - 1
            shard = self.shards[index]
            row_in_shard = row - self.shard_starts[index]
            start, length, first_length, label = shard.rows[row_in_shard].item()
            input_ids[n, :length] = shard.tokens[start : start + length]
            lengths[n] = length
            first_lengths[n] = first_length
            labels[n] = self.shard_labels[index][label]
            if self.fills_mask:
                output_positions[n] = self._mask_position(input_ids[n], shard, row_in_shard)

        seq_len = min(self.max_length, math.ceil(lengths.max() / pad_to_multiple_of) * pad_to_multiple_of)
        positions = np.arange(seq_len)
        in_second_text = (positions >= first_lengths[:, None]) & (positions < lengths[:, None])
        return Examples(
            input_ids=np.ascontiguousarray(input_ids[:, :seq_len]),
            lengths=lengths,
            token_type_ids=in_second_text.astype(np.int64) if in_second_text.any() else None,
            output_positions=output_positions[:, None],
            labels=labels[:, None],
        )

    def _mask_position(self, input_ids: Integers, shard: Shard, row: int) -> int:
        found = np.flatnonzero(input_ids == self.vocabulary.mask_id)
        if len(found) != 1:
            line = next(text["line"] for n, text in enumerate(shard.texts()) if n == row)
            raise RankyardError(
                f"{shard.name}, line {line}: this row has {len(found)} of {self.vocabulary.tokenizer.mask_token} "
                "within --max-length, but a masked-LM model fills in exactly one. To label rows, use a classifier."
            )
        return int(found[0])


Dataset = PackedDataset | SentenceDataset
