"""Maps the names of labels to their ids in a model."""

import difflib
from collections.abc import Iterable, Mapping, Sequence

from ...errors import RankyardError

LabelLocations = Mapping[str, tuple[str, int]]  # For each label, the file and line where it first appears.

MAX_LABELS = 100_000


def training_labels(found: Iterable[str], known: Sequence[str] = ()) -> list[str]:
    """The labels to train with: the model's own if it knows all that were found, and otherwise those, sorted."""
    names = set(found)
    if names <= set(known):
        return list(known)
    if len(names) < 2:
        raise RankyardError(
            f"Every training row has the label {min(names)!r}, but a classifier needs two or more. "
            "Add rows, or choose another column with --label-column."
        )
    if all(_is_integer(name) for name in names):
        return sorted(names, key=lambda name: (int(name), name))
    return sorted(names)


def label_ids(found: LabelLocations, known: Sequence[str]) -> dict[str, int]:
    """The model's id for each label's name. Raises for a label that the model does not have."""
    ids = {name: n for n, name in enumerate(known)}
    # Data whose labels are all numbers gives the ids themselves, unless the model has numbers as names.
    if all(name.isdecimal() for name in found) and not any(_is_integer(name) for name in known):
        ids = {str(n): n for n in range(len(known))}
    for name, (file, line) in found.items():
        if name not in ids:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else "Correct it, or train on rows that have it."
            raise RankyardError(f"{file}, line {line}: the label {name!r} was never seen in training. {hint}")
    return ids


def _is_integer(name: str) -> bool:
    return name.removeprefix("-").isdecimal()
