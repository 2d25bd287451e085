"""rankyard run."""

import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import RankyardError
from .dashes import Command, CommandAfterDashes
from .groups import add_command
from .options import JobFlags, LaunchFlags, RanksPerNode, Resume, StackFlags, SweepFlags

if TYPE_CHECKING:
    from ..jobs.job import Job
    from ..target import Target

_USUAL_FILE = Path("train.yaml")
_EXAMPLE = "rankyard run --nodes 2 -- python3 train.py --lr 3e-4"


@dataclass
class ProgramFlags:
    """What a program of the user's is given."""

    source: Annotated[Path | None, typer.Option("--source", "-s", help="The folder of code to run.")] = None
    env: Annotated[list[str] | None, typer.Option("--env", "-e", metavar="NAME=VALUE", help="Set a variable.")] = None
    secrets: Annotated[
        list[str] | None, typer.Option("--secret", metavar="NAME=REFERENCE", help="Have the nodes fetch a secret.")
    ] = None
    inputs: Annotated[list[str] | None, typer.Option("--input", metavar="NAME=PATH", help="Set an input.")] = None
    artifacts: Annotated[
        list[str] | None,
        typer.Option("--artifact", metavar="PATH", help="Keep what the program writes here. Repeatable."),
    ] = None
    requirements: Annotated[
        str | None, typer.Option(metavar="FILE", help="Install the packages of this file in the source folder.")
    ] = None
    parameter_servers: Annotated[int | None, typer.Option(help="How many of the nodes are parameter servers.")] = None

    def changes(self) -> dict[str, Any]:
        """As keys of a job."""
        plain = {key: getattr(self, key) or None for key in ("source", "artifacts")}
        plain |= {"requirements": self.requirements, "parameter_servers": self.parameter_servers}
        maps = {
            "environment": ("--env", self.env),
            "secrets": ("--secret", self.secrets),
            "inputs": ("--input", self.inputs),
        }
        return plain | {key: _pairs(*given) or None for key, given in maps.items()}


class _Run(CommandAfterDashes):
    example = _EXAMPLE


def run(
    *,
    command: Command = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="The job file. Default: train.yaml, unless a command is given.")
    ] = None,
    program: ProgramFlags,
    overrides: JobFlags,
    ranks_per_node: RanksPerNode = None,
    resume: Resume = None,
    no_build: Annotated[bool, typer.Option("--no-build", help="Use the project's image as it was last built.")] = False,
    no_push: Annotated[bool, typer.Option("--no-push", help="Use the project's image as it was last pushed.")] = False,
    sweeping: SweepFlags,
    how: LaunchFlags,
    where: StackFlags,
) -> None:
    """Run any MPI or PyTorch program from a job file or after --. Flags override the file."""
    from .launch import launch_and_follow
    from .sweeps import space_of

    target, source, changes = where.target(how.backend, how.pass_credentials), program.source, program.changes()
    if command and len(command) == 1 and " " in command[0].strip() and not Path(source or "", command[0]).exists():
        raise RankyardError(
            f"The command is the one word {shlex.quote(command[0])}, and no shell splits it. "
            "Leave out the quotes, or put `sh -c` before them."
        )
    from_file = _without_file(command, source, target) if command and not file else _from_file(file, command)
    job = from_file.changed(ranks_per_node=ranks_per_node, **changes, **asdict(overrides))
    space = space_of(sweeping, None, changes["environment"] or ())
    launch_and_follow(
        job, target, how, resume=resume, build=not no_build, push=not no_push, space=space, sweeping=sweeping
    )


def _from_file(file: Path | None, command: list[str] | None) -> "Job":
    from ..base.terminal import say
    from ..jobs.jobfile import load_job

    if not file and not _USUAL_FILE.exists():
        raise RankyardError(
            f"There is no job file {_USUAL_FILE}. Name one with -f, write one with `rankyard init`, "
            f"or give a command: {_EXAMPLE}"
        )
    job = load_job(file or _USUAL_FILE, command=command)
    if command:
        say(f"The command is the one after --. All else is as in {file}.")
    return job


def _without_file(command: list[str], source: Path | None, target: "Target") -> "Job":
    from ..backends import backend_named
    from ..base.terminal import say
    from ..base.validation import checked
    from ..jobs.job import Job

    here = Path.cwd()
    if _USUAL_FILE.exists():
        say(f"{_USUAL_FILE} is not read, as a command was given. For its other settings, add -f {_USUAL_FILE}.")
    if not source:
        if backend_named(target.backend).on_stack and Path.home().resolve().is_relative_to(here):
            raise RankyardError(
                f"The source would be the working folder, {here}, which would upload your home folder with its keys. "
                "Run this in the folder of your code, or name that with --source."
            )
        say(f"The source is the working folder, {here}.")
    return checked(Job, {"command": command, "source": here})


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    pairs = {}
    for pair in given or []:
        name, equals, value = pair.partition("=")
        if not equals:
            raise RankyardError(f"{flag} {pair} has no value. Write it like {flag} {pair}=VALUE.")
        if name in pairs:
            raise RankyardError(f"{flag} gives {name} twice. Keep one.")
        pairs[name] = value
    return pairs


def register(app: typer.Typer) -> None:
    add_command(app, run, _Run)
