"""What `status` prints, once or until the run is over."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import replace

import typer

from ...backends.status import INTERRUPTED_EXIT_CODE, Status
from ...contract.run.failures import RunState
from ...runs.submitted import Submitted
from .view import View

_EXPLAIN_EVERY_SECONDS = 30


def keep_on_screen(view: View, as_json: bool) -> None:
    """A terminal is redrawn. Anything else gets one status after another: with `as_json`, one object a line."""
    try:
        if sys.stdout.isatty() and not as_json:
            _redraw(view)
            return
        for status in _until_over(view.shown, 5):
            print(json.dumps(view.status_json(status)) if as_json else f"{view.status_text(status)}\n", flush=True)
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED_EXIT_CODE) from None


def _redraw(view: View) -> None:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(), auto_refresh=False) as screen:
        for status in _until_over(view.shown, max(view.shown.backend.poll_seconds, 1)):
            screen.update(Text(view.status_text(status)), refresh=True)


def _until_over(run: Submitted, pause: float) -> Iterator[Status]:
    reason, explain_at = "", 0.0
    while not (status := run.status(explain=False)).finished:
        if status.state == RunState.QUEUED:  # Finding out why takes several calls to AWS.
            if time.monotonic() >= explain_at:
                reason, explain_at = run.status().reason, time.monotonic() + _EXPLAIN_EVERY_SECONDS
            status = replace(status, reason=reason)
        yield status
        time.sleep(pause)
    yield status
