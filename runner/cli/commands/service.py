"""Operate a stack's model services."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from ..flags.options import Json, Profile, StackFlags, Yes, seconds_in
from .stack import Folder, confirming, open_stack

if TYPE_CHECKING:
    from ...outputs import ServiceOutputs
    from ...service.handle import DeployedService

StackName = Annotated[
    str,
    typer.Option("--stack", envvar="RANKYARD_STACK", show_envvar=False, help="The stack. Default: $RANKYARD_STACK."),
]
Service = Annotated[
    str | None, typer.Option("--service", help="Which of the stack's `services`. Default: its only one.")
]


def status(*, service: Service = None, where: StackFlags, as_json: Json = False) -> None:
    """Show the service's tasks, health, model and queue. Exits with 1 unless it is healthy."""
    from ...base.terminal import printable
    from ...service.status import service_status

    found = service_status(_service(where, service))
    values = asdict(found) | {"ready": found.ready, "healthy": found.is_healthy}
    print(json.dumps(values, indent=2) if as_json else printable(found.as_text()))
    if not found.is_healthy:
        raise typer.Exit(1)


def logs(
    *,
    since: Annotated[str, typer.Option(help="How far back to start, like 10m or 2d.")] = "1h",
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing new lines.")] = False,
    service: Service = None,
    where: StackFlags,
    as_json: Json = False,
) -> None:
    """Print what the service's tasks wrote."""
    from datetime import UTC, datetime

    from ...base.terminal import printable, say
    from ...service.logs import service_lines

    line = None
    for line in service_lines(_service(where, service), seconds_in("--since", since) or 0, follow=follow):
        shown = f"{datetime.fromtimestamp(line.time, UTC):%Y-%m-%d %H:%M:%S} [{line.task[:8]}] {line.text}"
        print(json.dumps(line._asdict()) if as_json else printable(shown), flush=True)
    if line is None:
        say(f"The tasks wrote nothing in the last {since}. Look further back with --since.")


def predict(
    texts: Annotated[list[str], typer.Argument(metavar="TEXT...", help="The texts to answer.")],
    *,
    pair: Annotated[str | None, typer.Option(help="The second text of a pair, for each of them.")] = None,
    top_k: Annotated[int | None, typer.Option(min=1, max=100, help="How many labels to give. Default: 5.")] = None,
    via: Annotated[str | None, typer.Option(help="queue or http. Default: the queue, if there is one.")] = None,
    timeout: Annotated[str, typer.Option(help="How long to wait for the result.")] = "2m",
    service: Service = None,
    where: StackFlags,
    as_json: Json = False,
) -> None:
    """Send the service a request, and print a line for each text's answer."""
    from ...base.terminal import printable
    from ...service.requests import ask

    request: dict[str, object] = {"inputs": [{"text": text, "text_pair": pair} if pair else text for text in texts]}
    if top_k:
        request["top_k"] = top_k
    result = ask(_service(where, service), request, via, seconds_in("--timeout", timeout) or 0)
    if as_json or not isinstance(result, dict) or "predictions" not in result:
        print(json.dumps(result, indent=2))
        return
    for answer in result["predictions"]:
        print(printable(json.dumps(answer, ensure_ascii=False)))


def deploy(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A run, a checkpoint, a folder, an s3:// prefix or a hub name.")
    ],
    *,
    stack: StackName,
    service: Service = None,
    source: Annotated[str | None, typer.Option("--from", help="The stack that has the run. Default: --stack.")] = None,
    from_profile: Annotated[str | None, typer.Option(help="The AWS profile that reads the model.")] = None,
    from_region: Annotated[str | None, typer.Option(help="The region of --from. Default: its file's.")] = None,
    task: Annotated[str | None, typer.Option(help="embed serves any encoder's vectors. Default: its own task.")] = None,
    folder: Folder = None,
    profile: Profile = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Copy a model into the stack, point the stack's file at the copy, and run `stack up`."""
    from ...stack.service_versions import deploy_model, source_stack

    opened = open_stack(stack, folder, profile)
    is_elsewhere = source or from_profile or from_region
    origin = source_stack(opened, source, from_profile, from_region, usual=profile) if is_elsewhere else None
    _show(
        deploy_model(opened, model, source=origin, service=service, task=task, confirm=confirming(opened, yes)), as_json
    )


def rollback(
    *,
    stack: StackName,
    service: Service = None,
    folder: Folder = None,
    profile: Profile = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Return to the model and the image before, in the same way."""
    from ...stack.service_versions import roll_back

    opened = open_stack(stack, folder, profile)
    _show(roll_back(opened, service, confirming(opened, yes)), as_json)


def redrive(*, service: Service = None, where: StackFlags, as_json: Json = False) -> None:
    """Move the dead letters back to the queue."""
    from ...service import requests

    count = requests.redrive(_service(where, service))
    said = f"SQS is moving about {count:,} message(s) back." if count else "There are no dead letters."
    print(json.dumps({"moving": count}) if as_json else said)


def _service(where: StackFlags, name: str | None) -> "DeployedService":
    from ...service.handle import DeployedService

    return DeployedService.of(where.target(), name)


def _show(service: "ServiceOutputs", as_json: bool) -> None:
    from ...base.terminal import printable, say

    assert service.version
    said = f"The service runs {service.version.model or 'your program'} on {service.version.image}."
    print(service.model_dump_json(indent=2, exclude_none=True) if as_json else printable(said))
    say("Commit the stack's file, or a teammate's next `up` undoes this.")


COMMANDS = (status, logs, predict, deploy, rollback, redrive)
