"""Flags that several commands share, so that one idea has one name."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Backend = Annotated[
    str | None, Option("--backend", "-b", help="local, docker or batch. Default: batch given a stack, else local.")
]
Stack = Annotated[str | None, Option("--stack", help="The stack: NAME or PROJECT/NAME. Default: $RANKYARD_STACK.")]
Outputs = Annotated[Path | None, Option("--outputs", help="A file from `pulumi stack output --json`, for --stack.")]
Profile = Annotated[str | None, Option("--profile", help="The AWS profile. Default: as for the aws command.")]
Region = Annotated[str | None, Option("--region", help="The AWS region. Default: as for the aws command.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
JobFile = Annotated[Path, Option("--file", "-f", help="The job file.")]
RunName = Annotated[str, Argument(metavar="RUN", help="A run's id, a unique prefix of it, its folder, or `last`.")]

Name = Annotated[str | None, Option("--name", help="The start of the run's id.")]
Nodes = Annotated[int | None, Option("--nodes", help="How many nodes.")]
RanksPerNode = Annotated[int | None, Option("--ranks-per-node", help="Default: one for each GPU, else one.")]
Pool = Annotated[str | None, Option("--pool", help="The stack's pool. Default: the stack's default pool.")]
Image = Annotated[str | None, Option("--image", help="An image for Docker and Batch; @image is the project's own.")]
Resources = Annotated[str | None, Option("--resources", help="For each node, like cpu=4,memory=16Gi,gpu=1.")]
Timeout = Annotated[str | None, Option("--timeout", help="The longest running time over all attempts, like 12h.")]
Attempts = Annotated[int | None, Option("--attempts", help="How often to try when a node fails. Default: 3.")]
MaxCost = Annotated[float | None, Option("--max-cost", help="The most dollars to spend over all attempts.")]
Output = Annotated[
    Path | None, Option("--output", "-o", help="The run's folder; with a stack, where the finished run is fetched to.")
]
Resume = Annotated[str | None, Option("--resume", metavar="RUN", help="Continue from this run's newest checkpoint.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print what would be sent, and send nothing.")]
Detach = Annotated[bool, Option("--detach", "-d", help="Print the run's id and return at once.")]
QueueTimeout = Annotated[
    str | None, Option("--queue-timeout", help="How long to wait for a job that stays queued. Default: 1h.")
]
PassCredentials = Annotated[
    bool, Option("--pass-credentials", help="Give your AWS credentials to the docker backend's containers.")
]
