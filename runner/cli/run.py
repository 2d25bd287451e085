"""rankyard run."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from .groups import with_groups
from .options import JobFlags, LaunchFlags, RanksPerNode, Resume, StackFlags


def run(
    *,
    file: Annotated[Path, typer.Option("--file", "-f", help="The job file.")] = Path("train.yaml"),
    source: Annotated[Path | None, typer.Option("--source", "-s", help="The folder of code to run.")] = None,
    env: Annotated[list[str] | None, typer.Option("--env", "-e", metavar="NAME=VALUE", help="Set a variable.")] = None,
    inputs: Annotated[list[str] | None, typer.Option("--input", metavar="NAME=PATH", help="Set an input.")] = None,
    artifacts: Annotated[
        list[str] | None,
        typer.Option("--artifact", metavar="PATH", help="Keep what the program writes here. Repeatable."),
    ] = None,
    requirements: Annotated[
        str | None, typer.Option(metavar="FILE", help="Install the packages of this file in the source folder.")
    ] = None,
    parameter_servers: Annotated[int | None, typer.Option(help="How many of the nodes are parameter servers.")] = None,
    overrides: JobFlags,
    ranks_per_node: RanksPerNode = None,
    resume: Resume = None,
    no_build: Annotated[bool, typer.Option("--no-build", help="Use the project's image as it was last built.")] = False,
    no_push: Annotated[bool, typer.Option("--no-push", help="Use the project's image as it was last pushed.")] = False,
    how: LaunchFlags,
    where: StackFlags,
) -> None:
    """Run any MPI or PyTorch program from a job file. Flags override the file."""
    from ..jobs.jobfile import load_job
    from .launch import launch_and_follow

    from_file = load_job(file)
    job = from_file.replace(
        ranks_per_node=ranks_per_node,
        source=source,
        requirements=requirements,
        parameter_servers=parameter_servers,
        **asdict(overrides),
    )
    # These add to what the file has, where the other flags replace it.
    job = job.replace(
        environment=from_file.environment | _pairs("--env", env),
        inputs=from_file.inputs | _pairs("--input", inputs),
        artifacts=[*from_file.artifacts, *(artifacts or [])],
        resources=from_file.resources.model_dump(exclude_none=True) | job.resources.model_dump(exclude_none=True),
    )
    target = where.target(how.backend, how.pass_credentials)
    launch_and_follow(job, target, how, resume=resume, build=not no_build, push=not no_push)


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    from ..errors import RankyardError

    pairs = {}
    for pair in given or []:
        name, equals, value = pair.partition("=")
        if not equals:
            raise RankyardError(f"{flag} {pair} has no value. Write it like {flag} {pair}=VALUE.")
        pairs[name] = value
    return pairs


def register(app: typer.Typer) -> None:
    app.command()(with_groups(run))
