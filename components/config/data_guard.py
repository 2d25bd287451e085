"""Refuses a configuration that would delete or abandon the data that the last deploy had."""

from typing import TYPE_CHECKING

from ...runner.outputs import DEFAULT_SERVICE, StackOutputs
from ..ecr.registry import RegistrySettings
from ..ecs.work_queue import QueueSettings
from ..storage.bucket import StorageSettings
from .compatibility import unrecorded_stores
from .deployed import DataRecord

if TYPE_CHECKING:
    from .stack_settings import StackSettings

_HOLDS = {
    "bucket": "runs and models",
    "repository": "pushed images",
    "file-system": "shared folder",
    "queue": "requests and dead letters",
}


def with_unrecorded(
    settings: "StackSettings", records: list[DataRecord], outputs: StackOutputs | None, prefix: str
) -> list[DataRecord]:
    if not outputs or any(each.kind != "queue" for each in records):
        return records
    unrecorded = unrecorded_stores(outputs, prefix, has_own_file_system=bool(settings.shared_file_system_id))
    return [*records, *map(DataRecord.model_validate, unrecorded)]


def data_problems(
    settings: "StackSettings", records: list[DataRecord], outputs: StackOutputs | None, prefix: str
) -> list[str]:
    """`prefix` starts the names of the stack's resources."""
    found = []
    for before in records:
        if before.kind == "file-system":
            found += _file_system_problems(before, settings)
        elif before.kind == "queue":
            found += _queue_problems(before, settings, outputs, prefix)
        elif before.kind == "repository":
            found += _store_problems(before, "registry", settings.registry, settings)
        elif before.kind == "bucket":
            found += _store_problems(before, "storage", settings.storage, settings) or _key_problems(
                before, settings, records
            )
    return found


def _store_problems(
    before: DataRecord, key: str, now: StorageSettings | RegistrySettings | QueueSettings, settings: "StackSettings"
) -> list[str]:
    if now.name == before.name and before.fate == "existing" and not now.existing:
        return [f"{key}.existing is gone, but the {before.kind} {before.name} cannot be made again. Put that key back."]
    if now.name == before.name or (now.name is None and before.given_name is None):
        return []
    change = f"{key}.name is {now.name}" if now.name else f"{key}.name is gone"
    back = f"set it to {before.name}" if before.given_name else "remove it"
    to_keep = f"deploy {key}.name: {before.name} with {key}.existing: true"
    return _loss_problems(before, change, back, to_keep, settings)


def _queue_problems(
    before: DataRecord, settings: "StackSettings", outputs: StackOutputs | None, prefix: str
) -> list[str]:
    names = {DEFAULT_SERVICE, *settings.all_services, *(outputs.all_services if outputs else ())}
    name = next((each for each in names if before.component == f"{prefix}-{each}-requests"), None)
    if name is None:  # It is one that the user's program has made.
        return []
    service, key = settings.all_services.get(name), f"{settings.key_of(name)}.queue"
    now = service.queue if service else None
    if before.fate == "existing" and not (now and now.name == before.name):
        return []  # The stack only took requests from it, and no run depends on it.
    if now is None:
        return _loss_problems(before, f"{key} is gone", "put that back", "deploy deleteData: false", settings)
    return _store_problems(before, key, now, settings)


def _file_system_problems(before: DataRecord, settings: "StackSettings") -> list[str]:
    if settings.needs_shared_folder:
        return []
    if settings.shared_file_system_id == before.name:
        return [
            f"sharedFileSystemId is {before.name}, but that is the stack's own, which would lose its mount targets or "
            "be deleted. Remove the key: pools with sharedFolder use it anyway."
        ]
    if settings.shared_file_system_id:
        change, back = f"sharedFileSystemId is {settings.shared_file_system_id}", "remove it"
    else:
        change, back = "No pool has sharedFolder", "put that back"
    return _loss_problems(before, change, back, "deploy deleteData: false", settings)


def _loss_problems(before: DataRecord, change: str, back: str, to_keep: str, settings: "StackSettings") -> list[str]:
    """`to_keep` is the deploy after which Pulumi would no longer delete it."""
    survives = before.fate in ("keep", "existing")
    if settings.delete_data or (survives and before.name in settings.leave_behind):
        return []
    store = f"the {before.kind.replace('-', ' ')} {before.name}, with its {_HOLDS[before.kind]}"
    if survives:
        effect, way_on = "leave behind", f"To go on without it, add {before.name} to leaveBehind."
    elif before.fate:
        effect = "delete"
        way_on = f"To move on and keep it, first {to_keep}. To let it be deleted, set deleteData: true."
    else:
        effect, way_on = "delete or leave behind", "To move on, first deploy this release once without the edit."
    return [f"{change}, which would {effect} {store}. To go on using it, {back}. {way_on}"]


def _key_problems(before: DataRecord, settings: "StackSettings", records: list[DataRecord]) -> list[str]:
    """S3 leaves each object under the key that it was written with."""
    is_same_bucket = settings.storage.name in (before.name, before.given_name)
    own_key = next((each.name for each in records if each.kind == "key"), None) if settings.hardened else None
    if not is_same_bucket or before.kms_key in (None, settings.storage.kms_key or own_key, *settings.leave_behind):
        return []
    readers = {f"pools.{name}": pool.access for name, pool in settings.pools.items()}
    readers |= {
        settings.key_of(name): each.access for name, each in settings.all_services.items() if not each.task_role_arn
    }
    lacking = [f"{key}.access.kmsKeys" for key, access in readers.items() if before.kms_key not in access.kms_keys]
    if settings.delete_data or not lacking:
        return []
    return [
        f"The bucket's key is no longer {before.kms_key}, but the runs so far stay encrypted with that, and could "
        f"not be read. Add it to {' and '.join(lacking)}, or to leaveBehind."
    ]
