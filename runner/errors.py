"""The one kind of error that users see: a message with the value, the rule and the way out."""

import difflib
from collections.abc import Iterable


class RankyardError(Exception):
    """Something that the user can put right. The message says how, and the command prints it without a traceback."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists them all when none is near."""
    names = sorted(choices)
    if nearest := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"The choices are {', '.join(names)}." if names else "There are none to choose from."


def missing_extra(extra: str, purpose: str) -> RankyardError:
    return RankyardError(
        f"{purpose} needs rankyard's {extra} extra. "
        f"Install it from the clone, wheel or git URL that rankyard came from: pip install '.[{extra}]'"
    )


def require_known_format(what: str, found: object, newest: int) -> None:
    """Refuse a stored format that only a later release can read."""
    if not isinstance(found, int | float):
        raise RankyardError(f"{what} has no format version, so rankyard did not write it.")
    if found > newest:
        raise RankyardError(f"{what} has format {found:g}, but this rankyard reads up to {newest}. Upgrade rankyard.")


def refuse(problems: list[str]) -> None:
    if problems:
        raise RankyardError("\n".join(problems))
