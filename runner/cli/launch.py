"""What every command that starts a job does once it has one: launch, follow, fetch and exit."""

import json

import typer

from ..backends.status import INTERRUPTED_EXIT_CODE
from ..base.terminal import say
from ..contract.spec import GRACE_SECONDS
from ..jobs.job import Job
from ..launch import launch, make_plan, resolve
from ..runs.run import Run
from ..target import Target
from .options import LaunchFlags
from .watching import exit_with_result, follow


def launch_and_follow(
    job: Job,
    target: Target,
    how: LaunchFlags,
    *,
    resume: Run | str | None = None,
    build: bool = True,
    push: bool = True,
) -> None:
    submission = resolve(job, target, output=how.output, resume=resume, build=build, push=push, attached=not how.detach)
    if how.dry_run:
        plan = make_plan(submission)
        say(plan.summary())
        print(json.dumps(plan.to_dict(), indent=2))
        return
    try:
        run = launch(submission)
    except KeyboardInterrupt:
        say(f"\nInterrupted while submitting. To be sure that nothing started: rankyard status {submission.run_id}")
        raise typer.Exit(INTERRUPTED_EXIT_CODE) from None
    fetch_to = how.output if run.backend.on_stack else None
    if how.detach:
        if fetch_to:
            say(f"Once it is over, fetch it with: rankyard download {run.id} --output {fetch_to}")
        print(json.dumps({"id": run.id, "location": run.location}) if how.as_json else run.id)
        return
    try:
        status = follow(run, lines_on_stdout=not how.as_json)
    except KeyboardInterrupt:
        _interrupt(run)
        raise typer.Exit(INTERRUPTED_EXIT_CODE) from None
    if fetch_to:
        say(f"Fetching the run to {fetch_to}.")
        run.download(fetch_to)
    exit_with_result(run, status, how.as_json, fetch_to)


def _interrupt(run: Run) -> None:
    """Ctrl-C stops a run on this machine, but only stops watching one on a stack."""
    if run.backend.on_stack:
        say(f"\nDetached from run {run.id}. {run.still_on()}")
        return
    say(f"\nStopping the run. Its ranks have {GRACE_SECONDS} s to save their work.")
    run.cancel()
    say(f"Run {run.id} {run.wait().state}. Its files are in {run.location}.")
