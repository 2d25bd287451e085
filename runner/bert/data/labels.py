"""Chooses a model's labels from its training data, and matches the labels in a file to a model's."""

import difflib
import re
import unicodedata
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
        return with_known([*listed, *sorted(names, key=lambda name: (int(name), name))], known)
    return with_known([*listed, *sorted(names)], known)


def with_known(labels: list[str], known: Sequence[str]) -> list[str]:
    """Data whose labels are mostly the model's adds to those, so that a class which it lacks is not forgotten."""
    new = [label for label in labels if label not in known]
    return [*known, *new] if 2 * len(new) <= len(labels) else labels


def same_labels(labels: Sequence[str], known: Sequence[str]) -> dict[int, int]:
    """For each label that the model knows, in any spelling, its number here and there."""
    by_name, alike = {name: n for n, name in enumerate(known)}, _unique_by(_folded, known)
    names = {n: label if label in by_name else alike.get(_folded(label)) for n, label in enumerate(labels)}
    return {n: by_name[name] for n, name in names.items() if name is not None}


def match_labels(
    facts: InputFacts, found: Collection[str], known: Sequence[str], listed: Sequence[str]
) -> dict[str, str]:
    """The model's name for each label found. One that it lacks keeps its own. `listed` are its training data's."""
    known_set = set(known)
    matched = {label: label for label in found if label in known_set}
    for key, how in ((_value, "Equal numbers are one label"), (_folded, "Labels were matched in another spelling")):
        alike = _unique_by(key, known)
        guessed = {label: alike[key(label)] for label in found if label not in matched and key(label) in alike}
        if guessed:
            facts.notices.append(f"{how}: {_pairs(guessed)}.")
        matched |= guessed
    if found and not matched:
        matched = _by_number(facts, found, known, listed)
    report_unknown(facts, [label for label in found if label not in matched], known, has_known=bool(matched))
    _warn_of_twins(facts, set(matched.values()))
    return {label: matched.get(label, label) for label in found}


def report_unknown(facts: InputFacts, unknown: Sequence[str], known: Sequence[str], *, has_known: bool) -> None:
    """A few labels that the model lacks count as wrong. If it has none of them, the figures would say nothing."""
    if not unknown:
        return
    where, names = facts.labels[unknown[0]].where, some_of([f"{label!r:.80}" for label in unknown], _MOST_SHOWN)
    if not has_known:
        raise RankyardError(
            f"{where}: the model has none of the labels {names}. Its own are {some_of(list(map(repr, known)))}. "
            "If the file has numbers, give the model's name for each, from 0 up, with --label-names."
        )
    nearest = difflib.get_close_matches(unknown[0][:200], known, n=1, cutoff=0.8)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    facts.notices.append(
        f"warning: the model lacks these labels, so they count as wrong: {names}, first at {where}.{hint}"
    )


def _by_number(
    facts: InputFacts, found: Collection[str], known: Sequence[str], listed: Sequence[str]
) -> dict[str, str]:
    """Only on evidence: the model's labels are numbers themselves, or its training data had names for its numbers."""
    numbers = {name: n for n, name in enumerate(facts.label_names)}
    bare = {label: int(value) for label in found if (value := as_number(label)) is not None and value == int(value)}
    names = {int(digits): name for name in known if _is_integer(digits := name.removeprefix("LABEL_"))}
    numbers, names = (bare | numbers, names) if names else (bare, dict(enumerate(listed)))
    matched = {label: names[numbers[label]] for label in found if numbers.get(label) in names}
    if matched:
        in_order = dict(sorted(matched.items(), key=lambda pair: numbers[pair[0]]))
        facts.notices.append(f"Labels were matched by their numbers: {_pairs(in_order)}.")
    return matched


def _warn_of_twins(facts: InputFacts, labels: Iterable[str]) -> None:
    groups = grouped((_folded(label), label) for label in sorted(labels))
    twins = [" and ".join(repr(label) for label in group) for group in groups.values() if len(group) > 1]
    if twins:
        facts.notices.append(
            f"warning: these labels differ only in spelling, and count as separate: "
            f"{some_of(twins, _MOST_SHOWN, '; ')}. If they are one, spell them alike."
        )


def _unique_by(key: Callable[[str], object], names: Iterable[str]) -> dict[object, str]:
    groups = grouped((key(name), name) for name in names)
    return {shared: group[0] for shared, group in groups.items() if len(group) == 1}


def _value(label: str) -> Decimal | str:
    number = as_number(label)
    return label if number is None else number


def _folded(label: str) -> str:
    """Without case, the width of letters, the kind of gap between words, or a closing mark."""
    plain = unicodedata.normalize("NFKC", label).casefold()
    return " ".join(re.sub(r"(?<=[^\W_])[-_]+(?=[^\W_])|(?<=[^\W_])[.:;,\u3002]+\s*$", " ", plain).split())


def _pairs(matched: dict[str, str]) -> str:
    return some_of([f"{label!r} is {name!r}" for label, name in matched.items()], _MOST_SHOWN)


def _is_integer(name: str) -> bool:
    return len(name) < 100 and name.removeprefix("-").isdecimal()
