"""Data sets over prepared shards: packed and masked text, or one example for each row of the files."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..reading.report import Row
from ..settings import Settings
from ..tasks.task import Task
from .cache import PreparedInput
from .encoding import EncodedRow
from .examples import Examples, Integers, count_labelled, pad
from .masking import mask_in_place
from .shards import Shard
from .vocabulary import Vocabulary


class PackedDataset:
    """All files' tokens as one stream, cut into rows of `max_length` with a start and an end token."""

    def __init__(self, shards: Sequence[Shard], vocabulary: Vocabulary, settings: Settings) -> None:
        self.shards = shards
        self.vocabulary = vocabulary
        self.settings = settings
        self.text_length = settings.max_length - 2  # A row without its start and end tokens.
        self.shard_starts = [0, *accumulate(shard.token_count for shard in shards)]
        self.token_count = self.shard_starts[-1] - 1  # The last row's end token stands for the last separator.

    def __len__(self) -> int:
        return math.ceil(self.token_count / self.text_length)

    def examples(self, rows: Integers, seed: int, pad_to_multiple_of: int = 1) -> Examples:
        """The given rows, masked. A row's masks depend only on `seed` and its number, not on the other rows."""
        vocabulary, settings = self.vocabulary, self.settings
        input_ids = np.full((len(rows), settings.max_length), vocabulary.pad_id)
        lengths = np.empty(len(rows), np.int64)
        for n, row in enumerate(rows.tolist()):
            start = row * self.text_length
            tokens = self._slice(start, min(start + self.text_length, self.token_count))
            input_ids[n, 1 : len(tokens) + 1] = tokens
            lengths[n] = len(tokens) + 2
        input_ids[:, 0] = vocabulary.cls_id
        input_ids[np.arange(len(rows)), lengths - 1] = vocabulary.sep_id
        output_positions, labels = mask_in_place(
            input_ids, rows, seed, vocabulary, settings.mask_probability, whole_words=settings.whole_word_masking
        )
        return Examples(input_ids, lengths, None, output_positions, labels, count_labelled(labels))

    def _slice(self, start: int, end: int) -> NDArray[Any]:
        """A range of the token stream, which may span several shards."""
        pieces = []
        while start < end:
            index = bisect_right(self.shard_starts, start) - 1
            offset = self.shard_starts[index]
            pieces.append(self.shards[index].tokens[start - offset : end - offset])
            start += len(pieces[-1])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


class RowDataset:
    """One example for each row of the files that has its target, with the labels under the model's names."""

    def __init__(self, data: PreparedInput, task: Task, vocabulary: Vocabulary, max_length: int) -> None:
        self.shards, self.task, self.vocabulary, self.max_length = data.shards, task, vocabulary, max_length
        self.matched, self._data = data.facts.matched, data
        self.label_counts = {label: use.rows for label, use in data.facts.labels.items()}
        self.shard_starts = [0, *accumulate(shard.facts.reading.rows for shard in data.shards)]
        self.labelled: Integers | None = None  # The rows' numbers in the files, if some have no label.
        if None in self.matched.values():
            self.labelled = np.flatnonzero(np.concatenate([self._has_label(shard) for shard in data.shards]))

    def _has_label(self, shard: Shard) -> NDArray[np.bool_]:
        """Only a classifier's rows can lack their label, and each of those has exactly one."""
        is_label = np.array([self.matched[name] is not None for name in shard.label_names])
        has_label: NDArray[np.bool_] = is_label[shard.label_numbers()[0]]
        return has_label

    def __len__(self) -> int:
        return self.shard_starts[-1] if self.labelled is None else len(self.labelled)

    def _locate(self, row: int) -> tuple[Shard, int]:
        if self.labelled is not None:
            row = int(self.labelled[row])
        index = bisect_right(self.shard_starts, row) - 1
        return self.shards[index], row - self.shard_starts[index]

    def _row(self, row: int) -> EncodedRow:
        shard, number = self._locate(row)
        encoded = shard.row(number)
        encoded.labels = [self.matched.get(label) or label for label in encoded.labels]
        return encoded

    def examples(self, rows: Integers, seed: int = 0, pad_to_multiple_of: int = 1) -> Examples:
        """The given rows, padded to the longest of them. Nothing here is random, so `seed` is unused."""
        encoded = [self._row(row) for row in rows.tolist()]
        padded = pad(self.task.sequences(encoded), self.vocabulary, self.max_length, pad_to_multiple_of)
        labels, num_targets = self.task.targets(encoded, padded.input_ids.shape[1])
        positions = self.task.output_positions(padded, self.vocabulary)
        return replace(padded, output_positions=positions, labels=labels, num_targets=num_targets, rows=encoded)

    def tokens_of(self, rows: Integers) -> list[NDArray[Any]]:
        """Each row's. This is far quicker than `examples`, so that a rank can look at the rows of all the others."""
        in_files = rows if self.labelled is None else self.labelled[rows]
        found: dict[int, NDArray[Any]] = {}
        shards = np.searchsorted(self.shard_starts, in_files, "right") - 1
        for index in set(shards.tolist()):
            own = np.flatnonzero(shards == index)
            tokens = self.shards[index].tokens_of(in_files[own] - self.shard_starts[index])
            found.update(zip(own.tolist(), tokens, strict=True))
        return [found[n] for n in range(len(rows))]

    def text_keys(self) -> NDArray[np.uint64]:
        return self._data.text_keys() if self.labelled is None else self._data.text_keys()[self.labelled]

    def strata(self) -> Integers | None:
        """A number for each row's rarest label, which for a classifier is its class. None if there are no labels."""
        if not self.label_counts:
            return None
        by_rarity = sorted(self.label_counts, key=lambda label: (self.label_counts[label], label))
        ranks: dict[str | None, int] = {}
        for label in by_rarity:
            ranks.setdefault(self.matched.get(label, label), len(ranks))
        parts = []
        for shard in self.shards:
            labels, starts = shard.label_numbers()
            own_ranks = np.array([ranks[self.matched.get(name, name)] for name in shard.label_names], np.int64)
            rarest = np.full(len(starts) - 1, len(ranks))
            np.minimum.at(rarest, np.repeat(np.arange(len(rarest)), np.diff(starts)), own_ranks[labels])
            parts.append(rarest)
        strata = np.concatenate(parts)
        return strata if self.labelled is None else strata[self.labelled]

    def text(self, row: int) -> Row:
        """Its file, line and texts."""
        shard, number = self._locate(row)
        return shard.parse_text_line(shard.texts[number])


def make_dataset(
    data: PreparedInput, task: Task, vocabulary: Vocabulary, settings: Settings
) -> PackedDataset | RowDataset:
    """Also matches the input's labels to the model's, and notes the result in its facts."""
    data.facts.matched = task.match_labels(data.facts)
    if data.facts.name == "data":
        data.facts.notices += task.guesses()
    if task.packs_text:
        return PackedDataset(data.shards, vocabulary, settings)
    return RowDataset(data, task, vocabulary, settings.max_length)
