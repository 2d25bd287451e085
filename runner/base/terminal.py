"""What reaches the terminal. Users' text stays text: it is never read as markup or as an escape sequence."""

import re
import sys

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Drop colours, and spell out every other control character."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], _COLOURS.sub("", text))


def say(message: str) -> None:
    """Progress goes to stderr, which leaves stdout for results."""
    print(printable(message), file=sys.stderr, flush=True)
