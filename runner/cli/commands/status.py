"""rankyard status."""

from typing import Annotated

import typer

from ...errors import RankyardError
from ..flags import options


def status(
    *,
    name: options.RunName = "last",
    watch: Annotated[bool, typer.Option("--watch", help="Keep it on screen until the run is over.")] = False,
    tracebacks: Annotated[
        bool, typer.Option("--tracebacks", help="Also print every rank's Python traceback. The ranks go on.")
    ] = False,
    where: options.StackFlags,
    as_json: options.Json = False,
) -> None:
    """Say how a run or a sweep is doing. That is what its nodes use, why it is queued, or why it failed."""
    import json

    from ...base.terminal import printable
    from ...runs.find import open_run, open_run_or_sweep
    from ..output.status_screen import keep_on_screen
    from ..output.views import view_of

    if watch and tracebacks:
        raise RankyardError("--tracebacks asks the ranks once, and --watch goes on. Give one of them.")
    run = open_run(name, where.target()) if tracebacks else None
    view = view_of(run or open_run_or_sweep(name, where.target()))
    if watch:
        keep_on_screen(view, as_json)
        return
    dumps = run.tracebacks() if run else []
    found = view.shown.status()
    if as_json:
        asked = {"tracebacks": [vars(each) for each in dumps]} if tracebacks else {}
        print(json.dumps(view.status_json(found) | asked, indent=2))
    else:
        print("\n\n".join([view.status_text(found), *(printable(str(each)) for each in dumps)]))
