"""rankyard run."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...errors import RankyardError
from ..flags.dashes import Command, like
from ..flags.job_flags import ProgramFlags
from ..flags.options import LaunchFlags, Resume, StackFlags, SweepFlags

if TYPE_CHECKING:
    from ...jobs.job import Job
    from ...runs.run import Run
    from ...target import Target

_USUAL_FILE = Path("train.yaml")
_EXAMPLE = "rankyard run --nodes 2 -- python3 train.py --lr 3e-4"


@like(_EXAMPLE)
def run(
    *,
    command: Command = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="The job file. Default: train.yaml, unless a command is given.")
    ] = None,
    changes: ProgramFlags,
    resume: Resume = None,
    no_build: Annotated[bool, typer.Option("--no-build", help="Use the project's image as it was last built.")] = False,
    no_push: Annotated[bool, typer.Option("--no-push", help="Use the project's image as it was last pushed.")] = False,
    sweeping: SweepFlags,
    how: LaunchFlags,
    where: StackFlags,
) -> None:
    """Run any MPI or PyTorch program from a job file or after --. Flags override the file.

    With --resume, whatever is left out is as in that run, and so is where it runs.
    """
    from ...runs.find import open_run
    from ..flags.sweeps import space_of
    from .launch import launch_and_follow, target_like

    target, source = where.target(how.backend, how.pass_credentials), changes["source"]
    if command and len(command) == 1 and " " in command[0].strip() and not Path(source or "", command[0]).exists():
        raise RankyardError(
            f"The command is the one word {shlex.quote(command[0])}, and no shell splits it. "
            "Leave out the quotes, or put `sh -c` before them."
        )
    if earlier := open_run(resume, target) if resume else None:
        target = target_like(earlier, where, how)
        job = _resumed(earlier, target, file, command, changes)
    else:
        job = _without_file(command, source) if command and not file else _from_file(file, command)
        job = job.changed(**changes)
    space = space_of(sweeping, None, changes["environment"] or ())
    launch_and_follow(
        job, target, how, resume=earlier, build=not no_build, push=not no_push, space=space, sweeping=sweeping
    )


def _resumed(
    earlier: "Run", target: "Target", file: Path | None, command: list[str] | None, changes: dict[str, Any]
) -> "Job":
    from ...base.terminal import say
    from ...experiments.rerun import resumed_job
    from ...jobs.jobfile import read_settings

    if not file and _USUAL_FILE.exists():
        say(f"The settings are those of run {earlier.id}. For those in {_USUAL_FILE}, add -f {_USUAL_FILE}.")
    settings = read_settings(file, command=command or None) if file else {}
    return resumed_job(earlier, target, settings, changes | {"command": command or None})


def _from_file(file: Path | None, command: list[str] | None) -> "Job":
    from ...base.terminal import say
    from ...jobs.jobfile import load_job

    if not file and not _USUAL_FILE.exists():
        raise RankyardError(
            f"There is no job file {_USUAL_FILE}. Name one with -f, write one with `rankyard init`, "
            f"or give a command: {_EXAMPLE}"
        )
    job = load_job(file or _USUAL_FILE, command=command)
    if command:
        say(f"The command is the one after --. All else is as in {file}.")
    return job


def _without_file(command: list[str], source: str | None) -> "Job":
    from ...base.terminal import say
    from ...base.validation import checked
    from ...jobs.job import Job

    here = Path.cwd()
    if _USUAL_FILE.exists():
        say(f"{_USUAL_FILE} is not read, as a command was given. For its other settings, add -f {_USUAL_FILE}.")
    if not source:
        if Path.home().resolve().is_relative_to(here):
            raise RankyardError(
                f"The source would be the working folder, {here}, which would copy your whole home folder. "
                "Run this in the folder of your code, or name that with --source."
            )
        say(f"The source is the working folder, {here}.")
    return checked(Job, {"command": command, "source": here})
