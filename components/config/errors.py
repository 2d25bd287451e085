"""The error that reports all of a configuration's problems at once."""

from collections.abc import Sequence

import pulumi

from ...runner.errors import RankyardError


class SettingsError(pulumi.RunError, RankyardError):
    """Raised for settings that cannot work, with every problem in its message. Pulumi prints it with no traceback."""


def refuse(problems: Sequence[str]) -> None:
    """Raise one SettingsError that lists all the problems, if there are any."""
    if len(problems) == 1:
        raise SettingsError(problems[0])
    if problems:
        raise SettingsError("\n  - ".join([f"The configuration has {len(problems)} problems:", *problems]))
