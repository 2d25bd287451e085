"""The commands for a run that has been started: logs, wait, resize, cancel and download."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..flags import options

if TYPE_CHECKING:
    from ...runs.run import Run


def _open(name: str, where: options.StackFlags) -> "Run":
    from ...runs.find import open_run

    return open_run(name, where.target())


def logs(
    *,
    name: options.RunName = "last",
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run is over.")] = False,
    node: Annotated[int | None, typer.Option("--node", help="Only this node's lines.")] = None,
    rank: Annotated[int | None, typer.Option("--rank", help="Only this rank's lines.")] = None,
    attempt: Annotated[int | None, typer.Option("--attempt", min=1, help="Only this attempt's lines.")] = None,
    where: options.StackFlags,
    as_json: options.Json = False,
) -> None:
    """Print a run's logs. With --json, one object a line."""
    from ...base.terminal import printable

    for line in _open(name, where).logs(follow, node, rank, attempt):
        print(json.dumps(vars(line)) if as_json else printable(str(line)), flush=follow)


def wait(
    *,
    name: options.RunName = "last",
    timeout: Annotated[str | None, typer.Option("--timeout", help="Stop waiting after this long, like 2h.")] = None,
    where: options.StackFlags,
    as_json: options.Json = False,
) -> None:
    """Wait for a run or a sweep, and exit with its result. It is never cancelled."""
    from ...backends.status import INTERRUPTED_EXIT_CODE
    from ...base.terminal import say
    from ...runs.find import open_run_or_sweep
    from ..output.views import view_of

    seconds = options.seconds_in("--timeout", timeout)
    run = open_run_or_sweep(name, where.target())
    try:
        view = view_of(run)
        view.exit_with_result(view.follow(seconds, with_lines=False), as_json)
    except KeyboardInterrupt:
        say(f"\nNo longer waiting for run {run.id}. {run.still_on()}")
        raise typer.Exit(INTERRUPTED_EXIT_CODE) from None


def resize(
    *,
    name: options.RunName,
    nodes: Annotated[int, typer.Option("--nodes", help="The most nodes that it is to have from now on.")],
    force: options.Force = False,
    where: options.StackFlags,
    as_json: options.Json = False,
) -> None:
    """Have an elastic run give nodes up, or ask for more."""
    from ...base.terminal import say
    from ..output.views import view_of

    run = _open(name, where)
    run.resize(nodes, force)
    found = run.status(explain=False)
    price = run.record.price_per_hour
    cost = f", at up to ${price * nodes:.2f} an hour in pool {run.record.pool}" if price else ""
    say(f"It now asks for {nodes} node(s){cost}. Its ranks start again when its size changes.")
    view_of(run).show(found, as_json)


def cancel(
    *,
    name: options.RunName,
    force: options.Force = False,
    where: options.StackFlags,
    as_json: options.Json = False,
) -> None:
    """Stop a run or a sweep, and wait until it has stopped. Its ranks get time to save their work."""
    import contextlib

    from ...base.terminal import say
    from ...base.units import show_seconds
    from ...contract.job.timeouts import CANCEL_SECONDS
    from ...errors import RankyardError
    from ...runs.find import open_run_or_sweep
    from ...runs.submitted import StillWaiting
    from ..output.views import view_of

    run = open_run_or_sweep(name, where.target())
    run.cancel(force)
    if not run.status(explain=False).finished:
        say(f"Stopping run {run.id}. Its nodes have up to {show_seconds(CANCEL_SECONDS)} to store their files.")
    try:
        with contextlib.suppress(StillWaiting):
            run.wait(timeout=CANCEL_SECONDS + 30)
        run.cancel(force)  # Past that time, this ends it at once.
        found = run.wait(timeout=180)
    except StillWaiting:
        raise RankyardError(f"Run {run.id} was told to stop, but has not yet. See: rankyard status {run.id}") from None
    view_of(run).show(found, as_json)


def download(
    *,
    name: options.RunName = "last",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The folder. Default: runs/ID.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Fetch just this file or folder, like model. Repeatable.")
    ] = None,
    where: options.StackFlags,
    as_json: options.Json = False,
) -> None:
    """Fetch a run's folder, or a sweep's trials, verified by hash. Run it again to go on after an interruption."""
    from ...base.folders import real_path
    from ...base.terminal import printable, say
    from ...runs.find import open_run_or_sweep

    run = open_run_or_sweep(name, where.target())
    # Before the files, so that a run which ends meanwhile does not pass for whole.
    warnings = run.warnings_at_end()
    folder = output or Path("runs", run.id)
    run.download(real_path("--output", folder), only=only or ())
    if warnings is None:
        say(f"Run {run.id} has not recorded its end, so files may be missing. See: rankyard status {run.id}")
    else:
        for warning in warnings:
            say(f"warning: {warning}")
    print(json.dumps({"id": run.id, "folder": str(folder)}) if as_json else printable(str(folder)))
