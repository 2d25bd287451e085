"""Which runs in a bucket others still need: those that a run reads, and those that a service serves."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from ...errors import RankyardError
from ..run.checkpoints import (
    MANIFESTS,
    Checkpoint,
    best_named_by,
    by_checkpoint,
    kind_of,
    manifests_of,
    parent_of,
    whole_checkpoints,
)
from ..run.layout import LEDGER, MODEL, OWN_FILES, RECORD_NAME, SWEEP
from ..run.record import RunRecord
from ..run.tracebacks import request_address
from ..storage.stores import ReadOnlyStore, S3Store, Store

RUN_ID = r"[\w-]+-\d{8}-\d{6}-[0-9a-f]{6}"
_STACK_OUTPUTS = re.compile(r"stack/[^/]+/[^/]+/outputs\.json")
DELETING = "blobs/deleting"  # It is there while the controller deletes blobs.
LONGEST_DELETING_SECONDS = 900
# Not in a checkpoint's folder, and not the settings that Trainer saves beside a model.
_FINAL_WEIGHTS = re.compile(
    rf"{MODEL}(?!(.*/)?(checkpoint-\d+/|training_args\.bin)).*\.(safetensors|bin|pt|pth|ckpt|h5|keras|onnx|msgpack)"
)


@dataclass(frozen=True)
class Use:
    run: str  # An id, which in a glob may be a pattern.
    by: str  # Who uses it, in words.
    of_checkpoints: bool

    def covers(self, *ids: str | None) -> bool:
        return any(run_id and fnmatchcase(run_id, self.run) for run_id in ids)


def _use_of(address: str, runs: str, by: str) -> list[Use]:
    """`runs` is the address of the folder that holds them all."""
    if not f"{address}/".startswith(runs):
        return []
    run, _, part = address[len(runs) :].partition("/")
    return [Use(run or "*", by, of_checkpoints=not re.match(r"(winner/)?model(/|$)", part))]


def uses_of_inputs(addresses: Iterable[str], bucket: str, by: str) -> list[Use]:
    return [use for address in addresses for use in _use_of(address, f"s3://{bucket}/runs/", by)]


def uses_by_run(record: RunRecord, bucket: str, *, is_over: bool) -> list[Use]:
    """A run that is over has its own checkpoints, and waits for nothing."""
    by = f"run {record.id}"
    found = uses_of_inputs(record.inputs.values(), bucket, by)
    if record.resumed_from:
        found.append(Use(record.resumed_from, by, of_checkpoints=not is_over))
    return found + [Use(run_id, by, of_checkpoints=False) for run_id in ([] if is_over else record.after)]


def uses_by_sweep(sweep_id: str, after: Iterable[str]) -> list[Use]:
    """Until it is over, it needs its own trials and the runs that it comes after."""
    return [Use(run_id, f"sweep {sweep_id}", of_checkpoints=False) for run_id in (sweep_id, *after)]


def stacks_in(bucket: S3Store) -> list[dict[str, Any]]:
    """The outputs of each stack that keeps its runs there."""
    return [json.loads(bucket.read(name) or b"{}") for name in bucket.list("stack/") if _STACK_OUTPUTS.fullmatch(name)]


def services_of(stack: dict[str, Any]) -> list[dict[str, Any]]:
    return [stack["service"]] if stack.get("service") else list((stack.get("services") or {}).values())


def uses_by_services(stacks: list[dict[str, Any]], bucket: str) -> list[Use]:
    """The runs that services serve, and those that a rollback would return to."""
    found, runs = [], f"s3://{bucket}/runs/"
    for stack, service in ((each, service) for each in stacks for service in services_of(each)):
        if "version" not in service:
            raise RankyardError(
                f"The service of stack {stack['stack']} does not say which model it serves, so nothing may be "
                f"deleted. Run `rankyard stack up {stack['stack']}` with this release."
            )
        for key, by in (("version", "the service"), ("previousVersion", "a rollback of the service")):
            model = (service.get(key) or {}).get("model") or ""
            address = (runs + model if re.match(RUN_ID, model) else model).rstrip("/")
            whole_run = re.fullmatch(RUN_ID, address.removeprefix(runs))  # That stands for its model.
            found += _use_of(f"{address}/model" if whole_run else address, runs, f"{by} of stack {stack['stack']}")
    return found


def stop_request_of(run_id: str) -> str:
    """The key of a run's request to stop. Submitters can write there, and jobs cannot."""
    return f"blobs/stops/{run_id}"


def blobs_of_run(run_id: str) -> list[str]:
    """What a run has in the bucket besides its folder: its key, and any requests to it."""
    stop_request = stop_request_of(run_id)
    return [f"blobs/keys/{run_id}", stop_request, request_address(stop_request)]


def spare_checkpoint_files(store: ReadOnlyStore, names: Collection[str], *, succeeded: bool) -> list[str]:
    """The checkpoints that can go, with their manifests, while the run's last weights stay.

    Those are model/, if the run succeeded and saved weights there. Otherwise they are the newest whole checkpoint of
    each folder of checkpoints, and the one that it names as the best.
    """
    manifests = [name for name in names if name.startswith(MANIFESTS)]
    # A file that only looks like a framework's checkpoint has no manifest, and may be the model.
    spare = {
        path: [*files, *manifests_of(path, manifests)]
        for path, files in by_checkpoint(names).items()
        if not path.startswith(MODEL) and (kind_of(path) == "marked" or manifests_of(path, manifests))
    }
    if not (succeeded and any(map(_FINAL_WEIGHTS.fullmatch, names))):
        last = _last_checkpoints(store, set(names)) if len(spare) > 1 else []
        kept = {path for each in last for path in (each.path, best_named_by(store, each))}
        folders = {parent_of(each.path) for each in last}  # Where none is whole, any may hold the last weights.
        spare = {path: files for path, files in spare.items() if parent_of(path) in folders and path not in kept}
    return [name for files in spare.values() for name in files]


def _last_checkpoints(store: ReadOnlyStore, names: set[str]) -> list[Checkpoint]:
    """The newest whole checkpoint in each folder, as a program may train several models."""
    whole = [each for each in whole_checkpoints(store) if names >= {each.folder + name for name in each.hashes}]
    last_step = {parent_of(each.path): each.step for each in reversed(whole)}
    return [each for each in whole if each.step == last_step[parent_of(each.path)]]


def delete_files(store: Store, names: Collection[str]) -> None:
    """What vouches for others goes first. The record goes last, so that the run can be found and deleted again."""
    first = {name for name in names if "rankyard-manifest" in name or name == "model/config.json"}
    last = {name for name in names if name in (LEDGER, OWN_FILES, RECORD_NAME, SWEEP)}
    for group in (first, set(names) - first - last, last):
        store.delete_many(sorted(group))
