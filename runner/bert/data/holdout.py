"""--eval-split: divides a data set into rows to train on and rows to evaluate on, by their texts alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import RankyardError
from .datasets import PackedDataset, RowDataset
from .examples import Examples, Integers
from .rng import derive_seed, shuffled, uniform


@dataclass(frozen=True)
class Subset:
    whole: PackedDataset | RowDataset
    size: int
    rows_in_whole: Callable[[Integers], Integers]

    @classmethod
    def of_all(cls, whole: PackedDataset | RowDataset) -> "Subset":
        return cls(whole, len(whole), lambda rows: rows)

    def __len__(self) -> int:
        return self.size

    def examples(self, rows: Integers, seed: int, pad_to_multiple_of: int = 1) -> Examples:
        return self.whole.examples(self.rows_in_whole(rows), seed, pad_to_multiple_of)

    def tokens_of(self, rows: Integers) -> list[NDArray[Any]] | None:
        """None for packed text, whose rows are all as long, and whose tokens masking changes."""
        return self.whole.tokens_of(self.rows_in_whole(rows)) if isinstance(self.whole, RowDataset) else None


def hold_out(dataset: PackedDataset | RowDataset, share: float, old_seed: int | None = None) -> tuple[Subset, Subset]:
    """The rows to train on, and those held out. Rows with the same text stay together. See `Settings.split_seed`."""
    seed, total = derive_seed(old_seed or 0, "held out"), len(dataset)
    strata = dataset.strata() if isinstance(dataset, RowDataset) else None
    if isinstance(dataset, PackedDataset) or (strata is None and old_seed is not None):
        count = round(total * share)  # A corpus may have too many rows to list.
        kept = Subset(dataset, total - count, lambda rows: shuffled(seed, rows + count, total))
        held = Subset(dataset, count, lambda rows: shuffled(seed, rows, total))
    else:
        keys = dataset.text_keys() if old_seed is None else np.arange(total)
        _, firsts, texts = np.unique(keys, return_index=True, return_inverse=True)
        is_held = _stratified(np.zeros_like(firsts) if strata is None else strata[firsts], share, seed)[texts]
        kept_rows, held_rows = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        kept = Subset(dataset, len(kept_rows), kept_rows.take)
        held = Subset(dataset, len(held_rows), held_rows.take)
    if not kept or not held:
        purpose = "train" if held else "evaluate"
        raise RankyardError(
            f"--eval-split is {share}, which leaves none of the {total:,} rows to {purpose} on. "
            "Change it, or add other texts."
        )
    return kept, held


def _stratified(strata: Integers, share: float, seed: int) -> np.typing.NDArray[np.bool_]:
    """Take evenly spaced rows from the strata laid end to end, each shuffled. So each gives its share, within a row."""
    order = np.lexsort((uniform(seed, np.arange(len(strata))), strata))
    is_taken = np.diff(np.floor(np.arange(len(strata) + 1) * share + 0.5)) > 0
    _, firsts = np.unique(strata[order], return_index=True)
    is_taken[firsts[np.logical_and.reduceat(is_taken, firsts)]] = False  # Every class keeps a row to train on.
    is_held = np.zeros(len(strata), bool)
    is_held[order] = is_taken
    return is_held
