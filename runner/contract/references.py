"""Which runs in a bucket others still need: those that a run reads, and those that a service serves."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from ..errors import RankyardError
from .record import RunRecord
from .stores import S3Store

RUN_ID = r"[\w-]+-\d{8}-\d{6}-[0-9a-f]{6}"
_STACK_OUTPUTS = re.compile(r"stack/[^/]+/[^/]+/outputs\.json")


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


def uses_by_services(stacks: list[dict[str, Any]], bucket: str) -> list[Use]:
    """What each serves, and what a rollback would return to."""
    found, runs = [], f"s3://{bucket}/runs/"
    for stack in stacks:
        if not (service := stack.get("service")):
            continue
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
