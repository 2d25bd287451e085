"""What `status` prints, once or until the run is over."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import typer

from ..backends.status import INTERRUPTED_EXIT_CODE, Status
from ..base.clock import time_at
from ..base.terminal import printable
from ..experiments.settings import command_for
from ..runs.run import Run
from ..runs.sweep import Sweep
from .readings import reading_lines, waste_lines
from .watching import as_dict, describe

_EXPLAIN_EVERY_SECONDS = 30


def status_text(run: Run | Sweep, status: Status) -> str:
    if isinstance(run, Sweep):
        return describe(run, status)
    usage, settings = run.usage(status), printable(f"Settings: {command_for(run)}")
    return "\n".join(
        [describe(run, status), settings, *waste_lines(usage), *reading_lines(usage, time_at(run.location))]
    )


def status_json(run: Run | Sweep, status: Status) -> dict[str, Any]:
    if isinstance(run, Sweep):
        return as_dict(run, status)
    return as_dict(run, status) | {"command": command_for(run), "usage": run.usage(status).to_dict()}


def keep_on_screen(run: Run | Sweep, as_json: bool) -> None:
    """A terminal is redrawn. Anything else gets one status after another: with `as_json`, one object a line."""
    try:
        if sys.stdout.isatty() and not as_json:
            _redraw(run)
            return
        for status in _until_over(run, 5):
            print(json.dumps(status_json(run, status)) if as_json else f"{status_text(run, status)}\n", flush=True)
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED_EXIT_CODE) from None


def _redraw(run: Run | Sweep) -> None:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(), auto_refresh=False) as screen:
        for status in _until_over(run, 5 if run.backend.on_stack else 1):
            screen.update(Text(status_text(run, status)), refresh=True)


def _until_over(run: Run | Sweep, pause: float) -> Iterator[Status]:
    reason, explain_at = "", 0.0
    while not (status := run.status(explain=False)).finished:
        if status.state == "queued":  # Finding out why takes several calls to AWS.
            if time.monotonic() >= explain_at:
                reason, explain_at = run.status().reason, time.monotonic() + _EXPLAIN_EVERY_SECONDS
            status = replace(status, reason=reason)
        yield status
        time.sleep(pause)
    yield status
