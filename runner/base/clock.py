"""The time on AWS. Nodes and the controller have it, but AWS serves a client whose clock is minutes off.

So a client learns its error from the date on each reply, and goes by `aws_time` in all that concerns a stack.
"""

import time

_CLOSE_ENOUGH_SECONDS = 2  # A clock that is this near is taken as it is, since a reply's date is in whole seconds.
_offset = 0.0


def aws_time() -> float:
    """Seconds since the epoch, as of the replies that this process has had."""
    return time.time() + _offset


def time_at(address: str) -> float:
    """The time by the clock of those who write a run's folder."""
    return aws_time() if address.startswith("s3://") else time.time()


def note_reply(date: float, sent: float, received: float) -> None:
    """`date` is the reply's own, and the others are by this machine's clock."""
    global _offset
    least, most = date - received, date + 1 - sent
    slack = 0 if _offset else _CLOSE_ENOUGH_SECONDS
    if not least - slack <= _offset <= most + slack:
        # With the least, no limit is reached early, and what later replies add never turns the time back.
        _offset = 0 if least <= 0 <= most else least
