"""Flags that several commands share, so that one idea has one name. See `groups.py` for how a group is used."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from ...target import Target

Backend = Annotated[
    str | None, Option("--backend", "-b", help="local, docker or batch. Default: batch given a stack, else local.")
]
Profile = Annotated[str | None, Option("--profile", help="The AWS profile. Default: as for the aws command.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
RunName = Annotated[str, Argument(metavar="RUN", help="A run's id, a unique prefix of it, its folder, or `last`.")]
Force = Annotated[bool, Option("--force", help="Even if the run is another person's.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
Pool = Annotated[str | None, Option("--pool", help="The stack's pool. Default: the stack's default pool.")]
Resume = Annotated[str | None, Option("--resume", metavar="RUN", help="Go on from where this run stopped.")]

JobFile = Annotated[
    Path | None, Option("--file", "-f", help="A job file with nodes, limits, variables and so on. Flags override it.")
]


def seconds_in(flag: str, text: str | None) -> int | None:
    from ...base.units import parse_seconds
    from ...errors import RankyardError

    try:
        return parse_seconds(text) if text else None
    except ValueError as error:
        raise RankyardError(f"{flag} is {text}, but {error}.") from None


@dataclass
class StackFlags:
    """Which stack, and with which credentials."""

    stack: Annotated[str | None, Option(help="The stack: NAME or PROJECT/NAME. Default: $RANKYARD_STACK.")] = None
    outputs: Annotated[Path | None, Option(help="A file from `pulumi stack output --json`, for --stack.")] = None
    profile: Profile = None
    region: Annotated[str | None, Option(help="The AWS region. Default: as for the aws command.")] = None

    def target(self, backend: str | None = None, pass_credentials: bool = False) -> "Target":
        from ...target import Target

        return Target(backend, self.stack, self.outputs, self.profile, self.region, pass_credentials)


@dataclass
class SweepFlags:
    """A sweep of many runs that differ in a few settings."""

    sweep: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUES", help="Try a list like 1e-4,3e-4, or a range like 1e-5..1e-3:log. Repeatable."),
    ] = None
    trials: Annotated[int | None, Option(help="Try this many random combinations. Default: all of them.")] = None
    sweep_seed: Annotated[int | None, Option(help="Decides which combinations those are. Default: 0.")] = None
    rank_by: Annotated[
        str | None, Option(metavar="METRIC:max|min", help="What picks the winner. Default: a task's main metric.")
    ] = None
    trials_at_once: Annotated[int | None, Option(help="Default: 4 on a stack, 1 on this machine.")] = None


@dataclass
class LaunchFlags:
    """How a job is started and followed."""

    backend: Backend = None
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The run's folder; with a stack, where the finished run is fetched to."),
    ] = None
    after: Annotated[
        list[str] | None, Option(metavar="RUN", help="Start once this run or sweep has succeeded. Repeatable.")
    ] = None
    pass_credentials: Annotated[
        bool, Option("--pass-credentials", help="Give your AWS credentials to the docker backend's containers.")
    ] = False
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and send nothing. --json gives it in full.")] = (
        False
    )
    detach: Annotated[bool, Option("--detach", "-d", help="Print the run's id and return at once.")] = False
    as_json: Json = False
