"""rankyard check."""

from pathlib import Path
from typing import Annotated

import typer

from ..flags import options


def check(
    *,
    file: Annotated[Path | None, typer.Option("--file", "-f", help="Check against this job file.")] = None,
    backend: options.Backend = None,
    where: options.StackFlags,
    pool: options.Pool = None,
    probe: Annotated[bool, typer.Option("--probe", help="Also run a short two-node job, and measure it.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Also write the findings as a page.")] = None,
    as_json: options.Json = False,
) -> None:
    """Find what would stop a job, here or on a stack."""
    import json

    from ...base.terminal import printable, say
    from ...checks.checkup import run_checks
    from ...checks.findings import LABELS
    from ...jobs.jobfile import load_job
    from ...report.page import require_page_path, write_page

    if output:
        require_page_path(output)
    target = where.target(backend)
    checkup = run_checks(load_job(file) if file else None, target, pool=pool, with_probe=probe)
    print(json.dumps(checkup.as_json(), indent=2) if as_json else printable(checkup.as_text()))
    if output:
        write_page(output, "check.html", checkup=checkup, labels=LABELS)
        say(f"Wrote {output}")
    raise typer.Exit(1 if checkup.count("fail") else 0)
