"""Uploads a planned run and sends its job to Batch, exactly once."""

import os
import time
from collections.abc import Callable
from typing import Any

from botocore.exceptions import ClientError, ConnectionError, HTTPClientError, IncompleteReadError
from botocore.parsers import ResponseParserError

from ...base.aws import FAILED_CALL, Aws
from ...base.clock import aws_time
from ...base.terminal import say
from ...contract.control_plan import ControlPlan
from ...contract.ledger import Ledger
from ...contract.records import dump
from ...contract.run_folder import RECORD_NAME
from ...contract.stores import S3Store, store_holding
from ...controller.batch_jobs import jobs_named
from ...errors import RankyardError
from ..plan import Plan
from ..submission import see_if_it_started
from . import blobs
from .definitions import register
from .tended_watcher import tend_on_batch

_SEND_PAUSES = (0.5, 1, 2, 4, 8, 16)
_LOOK_PAUSES = (0.5, 1, 2, 4)  # A new job takes a moment to be listed.
_THROTTLED = 429


def send_run(aws: Aws, plan: Plan, on_recorded: Callable[[], None]) -> None:
    record = plan.record
    assert record.batch
    run = S3Store(plan.location, aws.client("s3"))
    plans = [plan, *plan.fallbacks]
    parcels = {parcel.sha256: parcel for each in plans for parcel in each.parcels}
    keys, key_name = store_holding(plan.spec.key, run.client)
    keys.write(key_name, os.urandom(32))  # First, as it tells the daily pass to leave the blobs alone.
    blobs.wait_while_deleting(S3Store(f"s3://{run.bucket}", run.client))
    blobs.send(S3Store(f"s3://{run.bucket}/blobs", run.client), list(parcels.values()))
    for definition in filter(None, (each.definition for each in plans)):
        register(aws, definition)
    if plan.control:
        run.write(Ledger.NAME, dump(plan.control.new_ledger(aws_time())))
    # Stored before any job can be sent, so that the run can be found and cancelled whenever this process dies.
    run.write(RECORD_NAME, record.to_json())
    on_recorded()
    if plan.control:
        unfinished, name = store_holding(str(record.batch.control_plan), run.client)
        unfinished.write(name, dump(plan.control))
        if plan.control.is_held:
            return
    try:
        job_id, may_have_twins = submit_once(aws, plan.request)
        try:
            if plan.control:  # Of two that were sent, the controller may have named the other.
                job_id = Ledger.update(run, lambda ledger: ledger.name(1, job_id)).entry(1).job_id or job_id
            if may_have_twins:
                _end_duplicates(aws, plan.request, job_id)
            record.batch.job_id = job_id
            run.write(RECORD_NAME, record.to_json())
        except FAILED_CALL as error:  # Without its id the job is found by name, so the run goes on.
            say(f"Batch took the job, but its id could not be stored ({error}). {see_if_it_started(record.id)}")
        if plan.control and plan.control.is_elastic:
            _send_other_nodes(aws, plan.control, run)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(see_if_it_started(record.id))
        raise


def _send_other_nodes(aws: Aws, control: ControlPlan, run: S3Store) -> None:
    try:
        tend_on_batch(aws, control, run)
    except FAILED_CALL as error:
        say(f"The run has started, but not all its nodes were sent ({error}). The controller sends the rest.")


def submit_once(aws: Aws, request: dict[str, Any]) -> tuple[str, bool]:
    """SubmitJob has no idempotency token, so after a lost reply look for the job before sending again.

    Returns the job's id, and whether an earlier request may have made a second job all the same.
    """
    queue, name = request["jobQueue"], request["jobName"]
    lost_replies = 0
    try:
        for pause in _SEND_PAUSES:
            try:
                job_id = _send(aws, request)
            except FAILED_CALL as error:
                if _may_have_arrived(error):
                    lost_replies += 1
                    if found := _wait_until_listed(aws, queue, name):
                        return found, lost_replies > 1
                elif _status_of(error) != _THROTTLED:
                    raise
                time.sleep(pause)
            else:
                return job_id, lost_replies > 0
    except FAILED_CALL as error:
        if not lost_replies:
            raise
        raise RankyardError(
            f"Batch's reply was lost, and the next call failed too ({error}). {see_if_it_started(name)}"
        ) from error
    raise RankyardError(f"Batch did not take the job. {see_if_it_started(name)}")


def _send(aws: Aws, request: dict[str, Any]) -> str:
    reply = aws.client_without_retries("batch").submit_job(**request)
    if "jobId" not in reply:  # As when a proxy answers with a page of its own.
        raise ResponseParserError("the reply names no job")
    return str(reply["jobId"])


def _status_of(error: Exception) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"] if isinstance(error, ClientError) else 0


def _may_have_arrived(error: Exception) -> bool:
    return (
        isinstance(error, ConnectionError | HTTPClientError | IncompleteReadError | ResponseParserError)
        or _status_of(error) >= 500
    )


def _end_duplicates(aws: Aws, request: dict[str, Any], job_id: str) -> None:
    """An earlier request may have been listed late. The run has started, so failing to end its twin is only said."""
    queue, name = request["jobQueue"], request["jobName"]
    try:
        for duplicate in set(jobs_named(aws.client("batch"), queue, name)) - {job_id}:
            aws.client("batch").terminate_job(jobId=duplicate, reason=f"A duplicate of {job_id}")
    except FAILED_CALL as error:
        say(
            f"warning: The run started as job {job_id}, but it was sent twice, and the check for a second job failed "
            f"({error}). Terminate any other job named {name} in queue {queue}."
        )


def _wait_until_listed(aws: Aws, queue: str, name: str) -> str | None:
    for pause in _LOOK_PAUSES:
        time.sleep(pause)
        if found := jobs_named(aws.client("batch"), queue, name):
            return found[0]
    return None
