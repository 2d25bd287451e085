"""Asks before something that cannot be undone."""

import typer

from ...base.terminal import printable
from ...errors import RankyardError


def ask(question: str) -> None:
    try:
        agreed = typer.confirm(printable(question), err=True)
    except typer.Abort:
        raise RankyardError("There was no answer, so nothing was changed. In a script, pass --yes.") from None
    if not agreed:
        raise RankyardError("Nothing was changed.")
