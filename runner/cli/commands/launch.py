"""What every command that starts a job does once it has one: launch, follow, fetch and exit."""

import json
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from ...backends.status import INTERRUPTED_EXIT_CODE, Status
from ...backends.submission import see_if_it_started
from ...base.folders import real_path
from ...base.terminal import say
from ...contract.job.timeouts import Timeouts, requested_scale
from ...errors import RankyardError
from ...experiments.search import Space
from ...experiments.sweeping import SweepPlan, launch_sweep, resolve_sweep
from ...jobs.job import BuiltInJob, Job
from ...launch import launch, make_plan, resolve
from ...runs.remembered import is_remembered
from ...runs.run import Run
from ...runs.sweep import Sweep
from ...target import Target
from ..flags.options import LaunchFlags, StackFlags, SweepFlags
from ..output.views import view_of


def target_like(earlier: Run, where: StackFlags, how: LaunchFlags) -> Target:
    """Where an earlier run ran, unless the flags name a place."""
    if how.backend or where.stack or where.outputs:
        return where.target(how.backend, how.pass_credentials)
    record = earlier.record
    same = StackFlags(record.stack, None, where.profile or earlier.profile, where.region or record.region)
    return same.target(record.backend, how.pass_credentials)


def launch_and_follow(
    job: Job | Callable[..., Job],
    target: Target,
    how: LaunchFlags,
    *,
    resume: Run | str | None = None,
    build: bool = True,
    push: bool = True,
    space: Space | None = None,
    sweeping: SweepFlags | None = None,
) -> None:
    """With values in `space` it is a sweep. `job` may be a function that makes the job from a trial's values."""
    output = how.output and real_path("--output", how.output)
    launching: dict[str, Any] = {"output": output, "resume": resume, "build": build, "push": push}
    launching["after"] = how.after or ()
    if space and sweeping:
        search: dict[str, Any] = {"trials": sweeping.trials, "seed": sweeping.sweep_seed or 0}
        search |= {"rank_by": sweeping.rank_by, "at_once": sweeping.trials_at_once}
        _launch_sweep(resolve_sweep(job, space, target, **search, **launching), how, output)
        return
    job = job if isinstance(job, Job) else job()
    submission = resolve(job, target, attached=not how.detach, **launching)
    if how.dry_run:
        plan = make_plan(submission)
        say(plan.summary())
        data_read = job.data_read if isinstance(job, BuiltInJob) else {}
        _print_plan(plan.to_dict() | data_read, how)
        return
    try:
        run = launch(submission)
    except KeyboardInterrupt:
        say(f"\nInterrupted while submitting. {see_if_it_started(submission.run_id)}")
        raise typer.Exit(INTERRUPTED_EXIT_CODE) from None
    except Exception as error:
        from ...base.messages import message_for

        # Once the job is sent, the run's record is read back. "Try again" must not be that failure's last word.
        if isinstance(error, RankyardError) or not is_remembered(submission.run_id):
            raise
        if message := message_for(error):
            raise RankyardError(f"{message}\n{see_if_it_started(submission.run_id)}") from error
        say(see_if_it_started(submission.run_id))
        raise
    _follow_to_the_end(run, how, output)


def _print_plan(plan: dict[str, Any], how: LaunchFlags) -> None:
    if how.as_json or not sys.stdout.isatty():  # On a terminal it would push the summary out of sight.
        print(json.dumps(plan, indent=2))


def _launch_sweep(plan: SweepPlan, how: LaunchFlags, output: Path | None) -> None:
    if how.dry_run:
        say(plan.summary())
        _print_plan(plan.to_dict(), how)
        return
    try:
        sweep = launch_sweep(plan, attached=not how.detach)
    except BaseException as error:
        if is_remembered(plan.record.id):
            say(see_if_it_started(plan.record.id))
        if isinstance(error, KeyboardInterrupt):
            raise typer.Exit(INTERRUPTED_EXIT_CODE) from None
        raise
    _follow_to_the_end(sweep, how, output)


def _follow_to_the_end(run: Run | Sweep, how: LaunchFlags, output: Path | None) -> None:
    fetch_to = output if run.aws else None  # One on this machine is in that folder already.
    if how.detach:
        if fetch_to:
            say(f"Once it is over, fetch it with: rankyard download {run.id} --output {fetch_to}")
        _print_id(run, how)
        return
    try:
        status = view_of(run).follow(on_stdout=not how.as_json)
    except KeyboardInterrupt:
        _interrupt(run)
        raise typer.Exit(INTERRUPTED_EXIT_CODE) from None
    except Exception:
        if run.backend.stops_with_client:
            say(f"Run {run.id} can no longer be watched, and stops as this command ends. Its files: {run.location}")
        raise
    if fetch_to:
        _fetch(run, status, fetch_to)
    view_of(run).exit_with_result(status, how.as_json, fetch_to)


def give_finished(run: Run, how: LaunchFlags) -> None:
    """End as `launch_and_follow` would have, with a run that has done the work already."""
    if how.dry_run:
        return
    status, fetch_to = run.status(), how.output and real_path("--output", how.output)
    if fetch_to == Path(run.location).resolve():
        fetch_to = None
    if fetch_to:
        _fetch(run, status, fetch_to)
    if how.detach:
        _print_id(run, how)
    else:
        view_of(run).exit_with_result(status, how.as_json, fetch_to)


def _print_id(run: Run | Sweep, how: LaunchFlags) -> None:
    print(json.dumps({"id": run.id, "location": run.location}) if how.as_json else run.id)


def _fetch(run: Run | Sweep, status: Status, folder: Path) -> None:
    say(f"Fetching the run to {folder}.")
    try:
        run.download(folder)
    except BaseException:  # Ctrl-C too. Nobody should pay for the run again because its files did not arrive.
        say(view_of(run).describe(status))
        say(f"Only fetching it failed. Go on with: rankyard download {run.id} --output {shlex.quote(str(folder))}")
        raise


def _interrupt(run: Run | Sweep) -> None:
    """Ctrl-C stops a run on this machine, but only stops watching one on a stack."""
    if not run.backend.stops_with_client:
        say(f"\nDetached from run {run.id}. {run.still_on()}")
        return
    say(f"\nStopping the run. Its ranks have {Timeouts.scaled(requested_scale()).grace:g} s to save their work.")
    try:
        run.cancel()
        say(view_of(run).describe(run.wait()))
    except KeyboardInterrupt:
        say(f"\nThe run is still stopping. See how it ended, and what it kept: rankyard wait {run.id}")
