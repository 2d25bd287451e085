"""The daily pass: deletes what is past its age, unless a run that is kept, or a service, refers to it.

It is a Lambda function of its own, as only it may delete. $RANKYARD_RETENTION holds its `RetentionPlan` as JSON.
"""

import os
import time
from dataclasses import dataclass

from ..contract.control.dependencies import stored_outcome
from ..contract.control.retention import (
    Use,
    blobs_of_run,
    delete_files,
    services_of,
    spare_checkpoint_files,
    stacks_in,
    uses_by_run,
    uses_by_services,
    uses_by_sweep,
)
from ..contract.control.run_index import RunIndex
from ..contract.records import decode
from ..contract.run.checkpoints import by_checkpoint
from ..contract.run.record import RunRecord
from ..contract.storage.stores import S3Store
from ..contract.system.threads import in_parallel
from ..errors import RankyardError
from .inventory import StoredRun, read_runs, times_written
from .unused import delete_unused


@dataclass(frozen=True)
class RetentionPlan:
    """Ages are in seconds. With None, that kind is kept for ever."""

    bucket: str
    stack: str  # PROJECT/NAME. Other stacks may share the bucket, and their runs are left alone.
    checkpoints: int | None = None
    runs: int | None = None
    blobs: int | None = None
    prepared: int | None = None
    results: int | None = None


def handle(event: object, context: object) -> None:
    plan = decode(RetentionPlan, os.environ["RANKYARD_RETENTION"], "The plan of retention")
    expire(plan, S3Store(f"s3://{plan.bucket}"), time.time())


def expire(plan: RetentionPlan, bucket: S3Store, now: float) -> None:
    stacks = stacks_in(bucket)
    ours = [stack for stack in stacks if f"{stack['project']}/{stack['stack']}" == plan.stack]
    for results in (service.get("resultsPrefix") for stack in ours for service in services_of(stack)):
        if plan.results and results:
            _delete_results(bucket, results.removeprefix(f"s3://{plan.bucket}/"), now - plan.results)
    if not (plan.runs or plan.checkpoints or plan.blobs or plan.prepared):
        return
    served, runs = uses_by_services(stacks, plan.bucket), read_runs(bucket, now)
    if unread := [run.id for run in runs if run.record is None]:
        raise RankyardError(
            f"Nothing was deleted, as what these runs refer to is unknown: {', '.join(unread[:20])}. Their records are "
            "damaged, or from a later release. Delete their folders, or upgrade the stack."
        )
    kept, uses = _kept(plan, runs, served, now)
    for run in runs:
        if run.id not in kept:
            print(f"Deleting run {run.id}.")
            bucket.delete_many(blobs_of_run(run.id))
            delete_files(_folder_of(run, bucket), run.names)
    old = [run for run in kept.values() if _is_past(plan, run, plan.checkpoints, now) and by_checkpoint(run.names)]
    old = [run for run in old if not any(use.of_checkpoints and use.covers(run.id, run.group) for use in uses)]
    in_parallel(lambda run: _delete_checkpoints(run, _folder_of(run, bucket)), old)
    RunIndex.note(bucket, [], [run.id for run in runs if run.id not in kept])
    delete_unused(bucket, list(kept.values()), now, blobs=plan.blobs, prepared=plan.prepared)


def _folder_of(run: StoredRun, bucket: S3Store) -> S3Store:
    return S3Store(f"{bucket.address}/runs/{run.id}", bucket.client)


def _delete_checkpoints(run: StoredRun, folder: S3Store) -> None:
    try:
        outcome = stored_outcome(folder)
        names = spare_checkpoint_files(folder, run.names, succeeded=bool(outcome and not outcome.failure))
    except RankyardError as error:
        print(f"The checkpoints of run {run.id} stay, as which is the last is unknown: {error}")
        return
    if names:
        print(f"Deleting checkpoints of run {run.id}.")
        delete_files(folder, names)


def _is_past(plan: RetentionPlan, run: StoredRun, age: int | None, now: float) -> bool:
    is_ours = run.record is not None and run.record.stack == plan.stack
    return age is not None and is_ours and run.is_over and now > run.written + age


def _kept(
    plan: RetentionPlan, runs: list[StoredRun], served: list[Use], now: float
) -> tuple[dict[str, StoredRun], list[Use]]:
    """The runs that stay, with all that they refer to in turn; and every use that they and the services make."""
    kept: dict[str, StoredRun] = {}
    uses: list[Use] = []
    groups, new_uses = {run.group for run in runs if not _is_past(plan, run, plan.runs, now)}, served
    while groups or new_uses:
        uses += new_uses
        rest = [run for run in runs if run.id not in kept]
        distinct = {use.run: use for use in new_uses}.values()
        groups |= {run.group for run in rest if any(use.covers(run.id) for use in distinct)}
        added = [run for run in rest if run.group in groups]
        kept |= {run.id: run for run in added}
        groups, new_uses = set(), []
        for run in added:
            if isinstance(run.record, RunRecord):
                new_uses += uses_by_run(run.record, plan.bucket, is_over=run.is_over)
            elif run.record and not run.is_over:
                new_uses += uses_by_sweep(run.id, run.record.after)
    return kept, uses


def _delete_results(bucket: S3Store, prefix: str, before: float) -> None:
    old = [prefix + name for name, written in times_written(bucket, prefix) if written < before]
    print(f"Deleting {len(old):,} of the service's results.")
    bucket.delete_many(old)
