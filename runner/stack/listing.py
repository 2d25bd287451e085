"""Lists a project's stacks."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ..base.stack_files import ProjectFiles
from .project import find_project
from .workspace import explaining_errors, open_workspace


@dataclass(frozen=True)
class StackSummary:
    """One stack, as `list_stacks` describes it.

    Attributes:
        name: The stack's name.
        resources: How many resources its state holds. It is 0 for a stack that is not deployed.
        updated: When it was last updated, or None if it never was.
    """

    name: str
    resources: int
    updated: datetime | None


def list_stacks(folder: str | Path | None = None) -> list[StackSummary]:
    """List a project's stacks, including those that so far have only a configuration file.

    Args:
        folder: The Pulumi project. Default: as for `Stack`.

    Returns:
        The stacks, sorted by name.

    Raises:
        RankyardError: There is no project, or the Pulumi CLI is missing or fails.
    """
    project = find_project(folder)
    stacks = {name: StackSummary(name, 0, None) for name in ProjectFiles(project).stacks()}
    with explaining_errors("NAME", project):
        for found in open_workspace(project, None).list_stacks():
            stacks[found.name] = StackSummary(found.name, found.resource_count or 0, found.last_update)
    return [stacks[name] for name in sorted(stacks)]
