"""rankyard build and rankyard push."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..flags.options import Json, StackFlags

if TYPE_CHECKING:
    from ...images.settings import Project
    from ...target import Target

NextTag = Annotated[bool, Option("--next-tag", "-i", help="Take the next free tag: v1, v2 and so on.")]


@dataclass
class BuildFlags:
    """The image. Each changes the project's setting of the same name."""

    tag: Annotated[str | None, Option("--tag", "-t", help="The image's tag. Default: the folder's name.")] = None
    registry: Annotated[str | None, Option(help="The repository, HOST/PATH. Default: the stack's.")] = None
    dockerfile: Annotated[str | None, Option(help="Default: Dockerfile.")] = None
    source: Annotated[str | None, Option("--source", "-s", help="The folder that the Dockerfile copies from.")] = None
    platform: Annotated[str | None, Option(help="linux/amd64 (the default) or linux/arm64.")] = None
    network: Annotated[str | None, Option(help="The network of the build's steps, such as host.")] = None


def build(*, settings: BuildFlags, next_tag: NextTag = False, where: StackFlags, as_json: Json = False) -> None:
    """Build the project's own image.

    Settings are remembered in rankyard-image.json, and an empty value forgets one.
    """
    from ...images import commands

    project, target = _project_and_target(settings, next_tag, where)
    _print(commands.build(project, target), as_json)


def push(
    *,
    settings: BuildFlags,
    next_tag: NextTag = False,
    no_build: Annotated[bool, Option("--no-build", help="Push the image as it was last built.")] = False,
    where: StackFlags,
    as_json: Json = False,
) -> None:
    """Push the project's own image, and print its digest.

    It is built first if its inputs changed. Settings, and the stack, are remembered in rankyard-image.json.
    """
    from ...images import commands

    project, target = _project_and_target(settings, next_tag, where)
    _print(commands.push(project, target, may_build=not no_build, keep_tagged=bool(settings.tag)), as_json)


def _project_and_target(settings: BuildFlags, next_tag: bool, where: StackFlags) -> tuple["Project", "Target"]:
    import os
    from pathlib import Path

    from ...errors import RankyardError
    from ...images.commands import with_next_tag
    from ...images.settings import Project

    if settings.tag and next_tag:
        raise RankyardError(f"--tag {settings.tag} and --next-tag both choose the tag. Keep one.")
    project = Project.open(Path.cwd()).changed(**asdict(settings))
    if not (where.stack or where.outputs or os.environ.get("RANKYARD_STACK") or project.settings.registry):
        where = replace(where, stack=project.settings.stack, region=where.region or project.settings.region)
    target = where.target()
    if next_tag:
        project = with_next_tag(project, target)
    return project, target


def _print(result: dict[str, str], as_json: bool) -> None:
    import json

    print(json.dumps(result, indent=2) if as_json else result["image"])
