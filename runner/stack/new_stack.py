"""Writes the file of a new stack."""

import json
from collections.abc import Mapping
from typing import Any

from ..base.aws import Aws
from ..base.stack_files import ProjectFiles
from ..errors import RankyardError, did_you_mean
from .config_file import editing, steps_of
from .scaffold import require_region, stack_schema


def write_stack_file(
    project: ProjectFiles, name: str, like: str | None, settings: Mapping[str, Any], region: str | None
) -> list[str]:
    """Returns the keys of `like` that hold secrets, which Pulumi must encrypt again for the new stack."""
    require_region(region)
    if project.file(name).exists():
        raise RankyardError(f"{project.file(name)} exists already. Choose another name, or edit that file.")
    if like is not None and like not in project.stacks():
        raise RankyardError(f"{project.folder} has no stack {like}. {did_you_mean(like, project.stacks())}")
    copied = _not_inherited(project, like) if like else {}
    secrets = [key for key, value in copied.items() if '{"secure": ' in json.dumps(value)]
    with editing(project.file(name), project.name) as file:
        for key in sorted(copied.keys() - secrets):
            file.set([key], copied[key])
        if region or not like:
            file.set(["aws:region"], region or Aws().region or "us-east-1")
        if like:
            file.set(["extends"], like)
        for path, value in settings.items():
            file.set(steps_of(path), value)
    return [key for key in secrets if key not in project.config(name)]


def _not_inherited(project: ProjectFiles, stack: str) -> dict[str, Any]:
    """The keys of providers and of the user's own program. Pulumi reads those from the stack's own file alone."""
    ours = json.loads(stack_schema(project.name))["properties"]["config"]["properties"]
    return {key: value for key, value in project.config(stack).items() if key not in ours}
