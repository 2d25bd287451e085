"""Shows a run while it goes, and its result."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ...backends.status import LogLine, Status
from ...base.clock import time_at
from ...base.terminal import print_or_discard, printable, say
from ...contract.records import read_json
from ...contract.run.layout import STEP_LINE, SUMMARY
from ...experiments.settings import command_for
from ...runs.run import Run
from ...runs.usage import Usage
from .readings import reading_lines, waste_lines
from .tables import show_dollars
from .view import View


@contextlib.contextmanager
def line_printer(on_stdout: bool = True) -> Iterator[Callable[[LogLine], None]]:
    """On a terminal, rank 0's `step N/M` lines become one progress bar."""
    stream = sys.stdout if on_stdout else sys.stderr
    if not stream.isatty():

        def print_line(line: LogLine) -> None:
            if error := print_or_discard(printable(str(line)), stream):
                say(f"The run's lines are no longer printed ({error.strerror}). It goes on, and its logs keep them.")

        yield print_line
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = BarColumn(24), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console) as progress:

        def show(line: LogLine) -> None:
            if line.rank == 0 and (step := STEP_LINE.match(line.text)):
                task = progress.task_ids[0] if progress.task_ids else progress.add_task("")
                progress.update(
                    task, completed=int(step[1]), total=int(step[2]), description=printable(step[3]).strip()
                )
            else:
                console.print(printable(str(line)))

        yield show


class RunView(View):
    shown: Run

    def __init__(self, run: Run) -> None:
        self.shown = run

    def _wait(self, timeout: float | None, with_lines: bool, on_stdout: bool) -> Status:
        with line_printer(on_stdout) as show:
            return self.shown.wait(timeout, show if with_lines else None, lambda why: say(f"Queued. {why}"))

    def as_dict(self, status: Status) -> dict[str, Any]:
        run = self.shown
        known = ("backend", "submitter", "created", "stack", "pool", "nodes", "min_nodes", "after", "sweep")
        return (
            {"id": run.id, "location": run.location}
            | {key: getattr(run.record, key) for key in known}
            | status.to_dict()
        )

    def describe(self, status: Status) -> str:
        run = self.shown
        attempt = f" in attempt {status.attempt}" if status.attempt > 1 else ""
        state = status.state if status.finished else f"is {status.state}"
        size = f" on {status.size} node(s)" if status.size else ""
        lines = [f"Run {run.id} {state}{size}{attempt}. {status.reason}".strip()]
        lines += status.moves
        if status.failure and status.failure.lines:
            lines += ["Its last lines:", *(f"  | {line}" for line in status.failure.lines)]
        lines += [f"warning: {warning}" for warning in status.warnings]
        if run.backend.is_billed:
            saved = f", which is ${status.saved:.2f} less than on demand" if status.saved else ""
            lines.append(f"Estimated cost: {show_dollars(status.cost)}{saved}")
        return printable("\n".join([*lines, f"Files: {run.location}"]))

    def status_text(self, status: Status) -> str:
        run = self.shown
        usage, settings = run.usage(status), printable(f"Settings: {command_for(run)}")
        readings = reading_lines(usage, time_at(run.location))
        return "\n".join([self.describe(status), settings, *waste_lines(usage), *readings])

    def status_json(self, status: Status) -> dict[str, Any]:
        run = self.shown
        return self.as_dict(status) | {"command": command_for(run), "usage": run.usage(status).to_dict()}

    def summary(self) -> Any:
        if (content := self.shown.read(SUMMARY)) is None:
            return None
        summary, notes = read_json(content, SUMMARY)  # A user's program may write anything under that name.
        for note in notes:
            say(f"note: {note}")
        return summary

    def _afterword(self, status: Status) -> tuple[list[str], dict[str, Any]]:
        try:
            usage = self.shown.usage(status)
        except Exception as error:  # The outcome and the exit code do not depend on it.
            from ...base.messages import message_for

            if (message := message_for(error)) is None:
                raise
            usage = Usage(notes=[f"The run's readings could not be read: {message}"])
        return waste_lines(usage), {"usage": usage.to_dict()}
