"""rankyard report."""

from pathlib import Path
from typing import Annotated

import typer

from ..flags import options

_RUNS = "Each is a run's or a sweep's id, a unique prefix of it, its folder, or `last`."


def report(
    *,
    names: Annotated[list[str], typer.Argument(metavar="RUN...", help=_RUNS)],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The page to write. Default: report.html; with --json, none.")
    ] = None,
    tensorboard: Annotated[
        Path | None, typer.Option("--tensorboard", metavar="FOLDER", help="Also write TensorBoard event files here.")
    ] = None,
    rank_by: Annotated[
        str | None, typer.Option(metavar="METRIC:max|min", help="Default: the sweep's, or the runs' main metric.")
    ] = None,
    where: options.StackFlags,
    as_json: options.Json = False,
) -> None:
    """Write one page about a run or a sweep. It also compares runs."""
    import json

    from ...base.terminal import printable, say
    from ...contract.metrics.score import Ranking
    from ...contract.system.threads import in_parallel
    from ...errors import RankyardError
    from ...experiments.comparison import compare, require_metric
    from ...report.facts import read_facts
    from ...report.page import require_page_path
    from ...report.runs_page import MOST_RUNS, SweepFacts, write_report
    from ...report.tensorboard import write_events
    from ...runs.find import open_run_or_sweep, sweep_of
    from ...runs.sweep import Sweep
    from ..output.sweep_view import SweepView

    if len(names) > MOST_RUNS:
        raise RankyardError(f"{len(names)} runs were named, but a page compares at most {MOST_RUNS}. Name fewer.")
    page = output or (None if as_json else Path("report.html"))
    if page:
        require_page_path(page)
    target, ranking = where.target(), Ranking.parse(rank_by) if rank_by else None
    named = [open_run_or_sweep(name, target) for name in names]
    opened = {run.id: run for each in named for run in each.runs()}
    if not opened:
        raise RankyardError(f"Sweep {named[0].id} has no trial that is stored. See: rankyard status {named[0].id}")
    sweep = named[0] if len(named) == 1 and isinstance(named[0], Sweep) else None
    comparison, drawn = None, list(opened)
    if len(opened) > 1 or sweep:
        sweeps = (each if isinstance(each, Sweep) else sweep_of(each, target) for each in named)
        theirs = {each.record.rank_by for each in sweeps if each}
        comparison = compare(list(opened.values()), ranking or (theirs.pop() if len(theirs) == 1 else None))
        if ranking:
            require_metric(comparison)
        if sweep or len(drawn) > MOST_RUNS:
            drawn = [each.id for each in comparison.entrants[:MOST_RUNS]]
    runs = in_parallel(read_facts, [opened[run_id] for run_id in drawn])
    of_sweep = SweepFacts(sweep.id, sweep.record.created, sweep.status()) if sweep else None
    if page:
        write_report(runs, page, comparison, of_sweep)
    for run in runs:
        for warning in run.warnings:
            say(f"warning: {run.id}: {warning}")
        for note in run.metrics.notes:
            say(f"note: {run.id}: {note}")
        if tensorboard:
            say(f"Wrote events to {write_events(run, tensorboard)}")
    result: dict[str, object] = {"output": str(page) if page else None, "runs": [run.as_json() for run in runs]}
    result |= comparison.as_json() if comparison else {}
    result |= {"sweep": SweepView(sweep).as_dict(of_sweep.status)} if sweep and of_sweep else {}
    print(json.dumps(result, indent=2) if as_json else printable(str(page)))
