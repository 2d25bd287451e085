"""What every command that starts a job does once it has one: plan, submit, follow, fetch and exit."""

import json
from pathlib import Path

import typer

from ..base.terminal import say
from ..jobs.job import Job
from ..launch import backend_for, order_for, start
from ..runs.run import Run
from ..target import Target
from .watching import conclude, follow


def launch(
    job: Job,
    target: Target,
    *,
    output: Path | None = None,
    resume: Run | str | None = None,
    dry_run: bool = False,
    detach: bool = False,
    as_json: bool = False,
    build: bool = True,
    push: bool = True,
) -> None:
    order = order_for(job, target, output, resume)
    order.build, order.push, order.dry_run, order.attached = build, push, dry_run, not detach
    plan = backend_for(target).plan(order)
    say(plan.summary())
    if dry_run:
        print(json.dumps(plan.to_dict(), indent=2))
        return
    try:
        run = start(order, plan)
    except KeyboardInterrupt:
        say(f"\nInterrupted while submitting. To be sure that nothing started: rankyard status {plan.record.id}")
        raise typer.Exit(130) from None
    if detach:
        if output and run.record.batch:
            say(f"Once it is over, fetch it with: rankyard download {run.id} --output {output}")
        print(json.dumps({"id": run.id, "location": run.location}) if as_json else run.id)
        return
    try:
        status = follow(run, lines_on_stdout=not as_json)
    except KeyboardInterrupt:
        if run.record.batch:
            say(f"\nDetached from run {run.id}. {run.still_on()}")
        else:
            say("\nStopping the run. Its ranks have 20 s to save their work.")
            run.cancel()
            say(f"Run {run.id} {run.wait().state}. Its files are in {run.location}.")
        raise typer.Exit(130) from None
    fetched = None
    if output and run.record.batch:
        say(f"Fetching the run to {output}.")
        fetched = run.download(output)
    conclude(run, status, as_json, fetched)
