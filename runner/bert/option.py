"""What there is to say about one of the trainer's options. Its flag, its help and its checks are derived from that."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, TypeVar

from ..contract.text import either

ACTIONS = ("train", "evaluate", "predict", "prepare", "mine")
_Value = TypeVar("_Value")


class Group(Enum):
    """A section of --help, and the commands that have it."""

    TEXT = "How the data's text is read", ACTIONS
    LABELS = "Where its labels are", ("train", "evaluate", "prepare", "mine")
    TRAINING = "How it trains", ("train",)
    MASKS = "What masked LM hides", ("train", "evaluate")
    MODEL = "How the model is made and run", ("train", "evaluate", "predict", "mine")
    ANSWERS = "What `predict` writes", ("predict",)
    RERANKING = "How a reranker is measured", ("train", "evaluate")
    MINING = "What `mine` writes", ("mine",)

    def __init__(self, title: str, actions: tuple[str, ...]) -> None:
        self.title, self.actions = title, actions


class Rule(NamedTuple):
    allows: Callable[[Any], object]
    wording: str  # What follows "it must be".


@dataclass(frozen=True)
class Option:
    """The defaults are the safe ones: a change means a new check of the data, and a resume refuses it."""

    group: Group
    help: str  # The default is added, unless this has its own "Default:".
    rule: Rule | None = None
    metavar: str | None = None
    tasks: tuple[str, ...] = ()  # If any are named, the other tasks refuse it.
    decides_rows: bool = False  # It is then part of the key of prepared data, and `prepare` takes it.
    affects_check: bool = True  # If not, the data need not be checked again when only this changes.
    resume_may_change: bool = False  # Only if a checkpoint's weights, moments and position mean the same afterwards.
    sweepable: bool = True  # Not if trials that differ in it could not be compared.

    def is_for(self, action: str) -> bool:
        return action in self.group.actions or (action == "prepare" and self.decides_rows)


def option(default: _Value, group: Group, help: str, rule: Rule | None = None, **more: Any) -> _Value:
    """A field of `Settings`."""
    return field(default=default, metadata={"option": Option(group, help, rule, **more)})


def one_of(*choices: str) -> Rule:
    return Rule(lambda value: value in choices, either(choices))


def whole(least: int) -> Rule:
    return Rule(lambda value: isinstance(value, int) and least <= value < 2**63, f"a whole number, {least} or more")


def _is_text_encoding(name: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        return False
    return True


def _are_names(names: Sequence[object]) -> bool:
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        return False
    return 0 < len(set(names)) == len(names)


POSITIVE = Rule(lambda value: 0 < value < math.inf, "a number above 0")
NOT_NEGATIVE = Rule(lambda value: 0 <= value < math.inf, "a number, 0 or more")
NAMES = Rule(_are_names, "a list of different names")
ENCODING = Rule(_is_text_encoding, "the name of an encoding, such as cp1252 or utf-16")
