"""rankyard report."""

from pathlib import Path
from typing import Annotated

import typer

from . import options
from .groups import with_groups

_RUNS = "Each is a run's id, a unique prefix of it, its folder, or `last`."


def report(
    *,
    names: Annotated[list[str], typer.Argument(metavar="RUN...", help=_RUNS)],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The page to write. Default: report.html; with --json, none.")
    ] = None,
    tensorboard: Annotated[
        Path | None, typer.Option("--tensorboard", metavar="FOLDER", help="Also write TensorBoard event files here.")
    ] = None,
    where: options.StackFlags,
    as_json: options.Json = False,
) -> None:
    """Write one page about a run, or compare several."""
    import json

    from ..base.terminal import printable, say
    from ..errors import RankyardError
    from ..report.facts import read_facts
    from ..report.page import require_page_path
    from ..report.runs_page import MOST_RUNS, write_report
    from ..report.tensorboard import write_events
    from ..runs.find import open_run

    if len(names) > MOST_RUNS:
        raise RankyardError(f"{len(names)} runs were named, but a page compares at most {MOST_RUNS}. Name fewer.")
    page = output or (None if as_json else Path("report.html"))
    if page:
        require_page_path(page)
    target = where.target()
    runs = [read_facts(run) for run in {run.id: run for run in (open_run(name, target) for name in names)}.values()]
    if page:
        write_report(runs, page)
    for run in runs:
        for warning in run.warnings:
            say(f"warning: {run.id}: {warning}")
        for note in run.metrics.notes:
            say(f"note: {run.id}: {note}")
        if tensorboard:
            say(f"Wrote events to {write_events(run, tensorboard)}")
    result = {"output": str(page) if page else None, "runs": [run.as_json() for run in runs]}
    print(json.dumps(result, indent=2) if as_json else printable(str(page)))


def register(app: typer.Typer) -> None:
    app.command()(with_groups(report))
