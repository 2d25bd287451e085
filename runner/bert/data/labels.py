"""Chooses a model's labels from its training data, and matches the labels in a file to a model's."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal

from ...contract.text import some_of
from ...errors import RankyardError
from .facts import InputFacts
from .grouping import grouped

_NUMBER = re.compile(r"[-+]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][-+]?\d{1,2})?", re.ASCII)
_MOST_SHOWN = 10


def as_number(label: str) -> Decimal | None:
    return Decimal(label) if _NUMBER.fullmatch(label) else None


def training_labels(found: Collection[str], listed: Sequence[str], known: Sequence[str], as_written: bool) -> list[str]:
    """The model's `known` labels if they cover those found; else those `listed` in the files, and the rest sorted."""
    if set(found) <= set(known):
        return list(known)
    names = set(found) - set(listed)
    if not as_written:  # Of equal numbers, such as 1 and 1.0, the shortest spelling is the label.
        spellings = {_value(name): name for name in sorted(names, key=lambda name: (len(name), name), reverse=True)}
        names = set(spellings.values())
    if all(_is_integer(name) for name in names):
        return [*listed, *sorted(names, key=lambda name: (int(name), name))]
    return [*listed, *sorted(names)]


def match_labels(facts: InputFacts, found: Collection[str], known: Sequence[str]) -> dict[str, str]:
    """The model's name for each label found. Every guess becomes a notice, and a label that it lacks is an error."""
    known_set = set(known)
    matched = {label: label for label in found if label in known_set}
    for key, how in ((_value, "Equal numbers are one label"), (_folded, "Labels were matched ignoring case")):
        alike = _unique_by(key, known)
        guessed = {label: alike[key(label)] for label in found if label not in matched and key(label) in alike}
        if guessed:
            facts.notices.append(f"{how}: {_pairs(guessed)}.")
        matched |= guessed
    if found and not matched:
        matched = _by_number(facts, found, known)
    for label in found:
        if label not in matched:
            raise unknown_label(facts, label, known)
    _warn_of_twins(facts, set(matched.values()))
    return matched


def unknown_label(facts: InputFacts, label: str, known: Sequence[str]) -> RankyardError:
    nearest = difflib.get_close_matches(label[:200], known, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else "Correct it, or train on rows that have it."
    return RankyardError(f"{facts.labels[label].where}: the label {label!r:.80} was never seen in training. {hint}")


def _by_number(facts: InputFacts, found: Collection[str], known: Sequence[str]) -> dict[str, str]:
    """Where no name fits, the labels' numbers may: those in the file, or those for which the file gives names."""
    numbers = {name: n for n, name in enumerate(facts.label_names)}
    for label in found:
        value = as_number(label)
        if label not in numbers and value is not None and value >= 0 and value == int(value):
            numbers[label] = int(value)
    if not all(label in numbers for label in found):
        return {}
    if any(_is_integer(name) for name in known):  # The model was trained on the bare numbers.
        names = {int(name): name for name in known if _is_integer(name)}
    else:
        names = dict(enumerate(known))
    matched = {
        label: names[numbers[label]] for label in sorted(found, key=numbers.__getitem__) if numbers[label] in names
    }
    if matched:
        facts.notices.append(
            f"The file does not have the model's names for its labels, so they were matched by number: "
            f"{_pairs(matched)}. If that is wrong, give the names in the file's order with --label-names."
        )
    return matched


def _warn_of_twins(facts: InputFacts, labels: Iterable[str]) -> None:
    groups = grouped((_folded(label), label) for label in sorted(labels))
    twins = [" and ".join(repr(label) for label in group) for group in groups.values() if len(group) > 1]
    if twins:
        facts.notices.append(
            f"warning: these labels differ only in case or spaces, and count as separate: "
            f"{some_of(twins, _MOST_SHOWN, '; ')}. If they are one, spell them alike."
        )


def _unique_by(key: Callable[[str], object], names: Iterable[str]) -> dict[object, str]:
    groups = grouped((key(name), name) for name in names)
    return {shared: group[0] for shared, group in groups.items() if len(group) == 1}


def _value(label: str) -> Decimal | str:
    number = as_number(label)
    return label if number is None else number


def _folded(label: str) -> str:
    return " ".join(label.casefold().split())


def _pairs(matched: dict[str, str]) -> str:
    return some_of([f"{label!r} is {name!r}" for label, name in matched.items()], _MOST_SHOWN)


def _is_integer(name: str) -> bool:
    return len(name) < 100 and name.removeprefix("-").isdecimal()
