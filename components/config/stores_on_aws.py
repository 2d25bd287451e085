"""Refuses a configuration whose stores are not on AWS as it expects: one is gone, or its name is taken."""

from typing import TYPE_CHECKING

import pulumi

from ..ecr.registry import repository_exists
from ..storage.bucket import bucket_fault
from .deployed import DataRecord, Kind, is_claimed

if TYPE_CHECKING:
    from .stack_settings import StackSettings


def store_problems(settings: "StackSettings", records: list[DataRecord]) -> list[str]:
    found = [problem for each in records if each.kind == "bucket" for problem in _lost_bucket_problems(each, settings)]
    if settings.renamed_from and not records:  # They are still under its first name.
        return found
    ours, storage, registry = {(each.kind, each.name) for each in records}, settings.storage, settings.registry

    def is_new(kind: Kind, name: str) -> bool:
        return (kind, name) not in ours and not is_claimed(kind, name)

    if storage.name and not storage.existing and is_new("bucket", storage.name):
        fault = bucket_fault(storage.name)
        found += [] if fault and not fault.exists else [_taken("storage", "bucket", storage.name)]
    if registry.name and not registry.existing and is_new("repository", registry.name):
        found += [_taken("registry", "repository", registry.name)] if repository_exists(registry.name) else []
    return found


def _taken(key: str, kind: Kind, name: str) -> str:
    return (
        f"{key}.name is {name}, but a {kind} has that name already. "
        f"Choose another, or if it is yours set {key}.existing: true."
    )


def _lost_bucket_problems(before: DataRecord, settings: "StackSettings") -> list[str]:
    """Pulumi would not notice, and after a refresh it would make an empty one."""
    is_in_use = not settings.storage.existing and settings.storage.name in (before.name, before.given_name)
    if not is_in_use or not (fault := bucket_fault(before.name)) or fault.exists:
        return []
    lost = f"The bucket {before.name} was deleted outside Pulumi, and its runs and models are gone."
    if before.name in settings.leave_behind:
        pulumi.log.warn(f"{lost} Pulumi makes an empty one once the stack has been refreshed.")
        return []
    return [f"{lost} To start again with an empty one, add {before.name} to leaveBehind, and refresh the stack."]
