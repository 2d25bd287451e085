"""rankyard build and rankyard push."""

from typing import Annotated, Any

import typer

from . import options

_Tag = Annotated[str | None, typer.Option("--tag", "-t", help="The image's tag. Default: the folder's name.")]
_NextTag = Annotated[bool, typer.Option("--next-tag", "-i", help="Take the next free tag: v1, v2 and so on.")]
_Registry = Annotated[str | None, typer.Option("--registry", help="The repository, HOST/PATH. Default: the stack's.")]
_Dockerfile = Annotated[str | None, typer.Option("--dockerfile", help="Default: Dockerfile.")]
_Source = Annotated[str | None, typer.Option("--source", "-s", help="The folder that the Dockerfile copies from.")]
_Platform = Annotated[str | None, typer.Option("--platform", help="linux/amd64 (the default) or linux/arm64.")]
_Network = Annotated[str | None, typer.Option("--network", help="The network of the build's steps, such as host.")]
_SETTINGS = ("tag", "registry", "dockerfile", "source", "platform", "network")


def build(
    context: typer.Context,
    tag: _Tag = None,
    next_tag: _NextTag = False,
    registry: _Registry = None,
    dockerfile: _Dockerfile = None,
    source: _Source = None,
    platform: _Platform = None,
    network: _Network = None,
    stack: options.Stack = None,
    outputs: options.Outputs = None,
    profile: options.Profile = None,
    region: options.Region = None,
    as_json: options.Json = False,
) -> None:
    """Build the project's own image.

    Settings are remembered in rankyard-image.json, and an empty value forgets one.
    """
    from ..images import commands

    _print(commands.build(*_project_and_target(context.params)), as_json)


def push(
    context: typer.Context,
    tag: _Tag = None,
    next_tag: _NextTag = False,
    registry: _Registry = None,
    dockerfile: _Dockerfile = None,
    source: _Source = None,
    platform: _Platform = None,
    network: _Network = None,
    no_build: Annotated[bool, typer.Option("--no-build", help="Push the image as it was last built.")] = False,
    stack: options.Stack = None,
    outputs: options.Outputs = None,
    profile: options.Profile = None,
    region: options.Region = None,
    as_json: options.Json = False,
) -> None:
    """Push the project's own image, and print its digest.

    It is built first if its inputs changed. Settings, and the stack, are remembered in rankyard-image.json.
    """
    from ..images import commands

    project, target = _project_and_target(context.params)
    _print(commands.push(project, target, may_build=not no_build, keep_tagged=bool(tag)), as_json)


def _project_and_target(flags: dict[str, Any]) -> tuple[Any, Any]:
    import os
    from pathlib import Path

    from ..errors import RankyardError
    from ..images.commands import with_next_tag
    from ..images.settings import Project
    from ..target import Target

    if flags["tag"] and flags["next_tag"]:
        raise RankyardError(f"--tag {flags['tag']} and --next-tag both choose the tag. Keep one.")
    project = Project.open(Path.cwd()).changed(**{name: flags[name] for name in _SETTINGS})
    stack, outputs, region = flags["stack"], flags["outputs"], flags["region"]
    if not (stack or outputs or os.environ.get("RANKYARD_STACK") or project.settings.registry):
        stack, region = project.settings.stack, region or project.settings.region
    target = Target(stack=stack, outputs=outputs and Path(outputs), profile=flags["profile"], region=region)
    return with_next_tag(project, target) if flags["next_tag"] else project, target


def _print(result: dict[str, str], as_json: bool) -> None:
    import json

    print(json.dumps(result, indent=2) if as_json else result["image"])


def register(app: typer.Typer) -> None:
    app.command()(build)
    app.command()(push)
