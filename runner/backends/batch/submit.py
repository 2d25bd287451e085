"""Uploads a planned run and sends its job to Batch, exactly once."""

import os
import time
from collections.abc import Callable
from typing import Any

from botocore.exceptions import ClientError, ConnectionError, HTTPClientError, IncompleteReadError
from botocore.parsers import ResponseParserError

from ...base.aws import FAILED_CALL, Aws
from ...base.terminal import say
from ...contract.run_folder import RECORD_NAME
from ...contract.stores import S3Store
from ...errors import RankyardError
from ..plan import Plan
from ..submission import see_if_it_started
from . import blobs
from .definitions import register
from .watcher import jobs_named

_SEND_PAUSES = (0.5, 1, 2, 4, 8, 16)
_LOOK_PAUSES = (0.5, 1, 2, 4)  # A new job takes a moment to be listed.
_THROTTLED = 429


def send_run(aws: Aws, plan: Plan, on_recorded: Callable[[], None]) -> None:
    record = plan.record
    assert record.batch
    run = S3Store(plan.location, aws.client("s3"))
    blobs.send(S3Store(f"s3://{run.bucket}/blobs", run.client), plan.parcels)
    keys, _, key_name = plan.spec.key.rpartition("/")
    S3Store(keys, run.client).write(key_name, os.urandom(32))
    if plan.definition:
        register(aws, plan.definition)
    # Stored before the job is sent too, so that the run can be found and cancelled whenever this process dies.
    run.write(RECORD_NAME, record.to_json())
    on_recorded()
    try:
        record.batch.job_id = submit_once(aws, plan.request)
        try:
            run.write(RECORD_NAME, record.to_json())
        except FAILED_CALL as error:  # Without its id the job is found by name, so the run goes on.
            say(f"Batch took the job, but its id could not be stored ({error}). {see_if_it_started(record.id)}")
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(see_if_it_started(record.id))
        raise


def submit_once(aws: Aws, request: dict[str, Any]) -> str:
    """SubmitJob has no idempotency token, so after a lost reply look for the job before sending again."""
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
                        return _without_duplicates(aws, queue, name, found) if lost_replies > 1 else found
                elif _status_of(error) != _THROTTLED:
                    raise
                time.sleep(pause)
            else:
                return _without_duplicates(aws, queue, name, job_id) if lost_replies else job_id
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


def _without_duplicates(aws: Aws, queue: str, name: str, job_id: str) -> str:
    """An earlier request may have been listed late. The run has started, so failing to end its twin is only said."""
    try:
        for duplicate in set(jobs_named(aws, queue, name)) - {job_id}:
            aws.client("batch").terminate_job(jobId=duplicate, reason=f"A duplicate of {job_id}")
    except FAILED_CALL as error:
        say(
            f"warning: The run started as job {job_id}, but it was sent twice, and the check for a second job failed "
            f"({error}). Terminate any other job named {name} in queue {queue}."
        )
    return job_id


def _wait_until_listed(aws: Aws, queue: str, name: str) -> str | None:
    for pause in _LOOK_PAUSES:
        time.sleep(pause)
        if found := jobs_named(aws, queue, name):
            return found[0]
    return None
