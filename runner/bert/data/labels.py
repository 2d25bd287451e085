"""Labels' names, and their numbers in a model."""

import difflib
from collections.abc import Iterable, Mapping, Sequence

from ...errors import RankyardError

Sightings = Mapping[str, tuple[str, int]]  # For each label, the file and line where it first appears.

MOST_LABELS = 100_000


def training_labels(found: Iterable[str], known: Sequence[str] = ()) -> list[str]:
    """In sorted order, unless the model is a classifier that knows them all already."""
    names = set(found)
    if names <= set(known):
        return list(known)
    if len(names) < 2:
        raise RankyardError(
            f"Every training row has the label {min(names)!r}, but a classifier needs two or more. "
            "Add rows, or choose another column with --label-column."
        )
    numeric = all(name.removeprefix("-").isdecimal() for name in names)
    return sorted(names, key=lambda name: (int(name) if numeric else 0, name))


def label_numbers(found: Sightings, known: Sequence[str]) -> dict[str, int]:
    """Refuses a label that the model does not have. Data whose labels are all numbers may use the model's own."""
    numbers = {name: n for n, name in enumerate(known)}
    if not any(name.removeprefix("-").isdecimal() for name in known) and all(name.isdecimal() for name in found):
        numbers = {str(n): n for n in range(len(known))}
    for name, (file, line) in found.items():
        if name not in numbers:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else "Correct it, or train on rows that have it."
            raise RankyardError(f"{file}, line {line}: the label {name!r} was never seen in training. {hint}")
    return numbers
