"""rankyard run."""

from pathlib import Path
from typing import Annotated

import typer

from . import options


def run(
    file: options.JobFile = Path("train.yaml"),
    backend: options.Backend = None,
    stack: options.Stack = None,
    outputs: options.Outputs = None,
    name: options.Name = None,
    nodes: options.Nodes = None,
    ranks_per_node: options.RanksPerNode = None,
    pool: options.Pool = None,
    image: options.Image = None,
    source: Annotated[Path | None, typer.Option("--source", "-s", help="The folder of code to run.")] = None,
    env: Annotated[list[str] | None, typer.Option("--env", "-e", metavar="NAME=VALUE", help="Set a variable.")] = None,
    inputs: Annotated[list[str] | None, typer.Option("--input", metavar="NAME=PATH", help="Set an input.")] = None,
    resources: options.Resources = None,
    timeout: options.Timeout = None,
    queue_timeout: options.QueueTimeout = None,
    attempts: options.Attempts = None,
    max_cost: options.MaxCost = None,
    output: options.Output = None,
    resume: options.Resume = None,
    no_build: Annotated[bool, typer.Option("--no-build", help="Use the project's image as it was last built.")] = False,
    no_push: Annotated[bool, typer.Option("--no-push", help="Use the project's image as it was last pushed.")] = False,
    pass_credentials: options.PassCredentials = False,
    dry_run: options.DryRun = False,
    detach: options.Detach = False,
    as_json: options.Json = False,
    profile: options.Profile = None,
    region: options.Region = None,
) -> None:
    """Run any MPI or PyTorch program from a job file. Flags override the file."""
    from ..jobs.jobfile import load_job
    from ..target import Target
    from .launch import launch

    job = load_job(file)
    asked = job.replace(resources=resources).resources.model_dump(exclude_none=True)
    job = job.replace(
        name=name,
        nodes=nodes,
        ranks_per_node=ranks_per_node,
        pool=pool,
        image=image,
        source=source,
        environment=job.environment | _pairs("--env", env),
        inputs=job.inputs | _pairs("--input", inputs),
        resources=job.resources.model_dump(exclude_none=True) | asked,
        timeout=timeout,
        queue_timeout=queue_timeout,
        attempts=attempts,
        max_cost=max_cost,
    )
    target = Target(backend, stack, outputs, profile, region, pass_credentials)
    how = {"dry_run": dry_run, "detach": detach, "as_json": as_json, "build": not no_build, "push": not no_push}
    launch(job, target, output=output, resume=resume, **how)


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    from ..errors import RankyardError

    for pair in given or []:
        if "=" not in pair:
            raise RankyardError(f"{flag} {pair} has no value. Write it like {flag} {pair}=VALUE.")
    return dict(pair.split("=", 1) for pair in given or [])


def register(app: typer.Typer) -> None:
    app.command()(run)
