"""Uploads a planned run and sends its job to Batch, exactly once."""

import os
import time
from collections.abc import Callable
from typing import Any

from botocore.exceptions import ClientError, ConnectionError, HTTPClientError

from ...base.aws import Aws
from ...contract.run_folder import RECORD_NAME
from ...contract.stores import S3Store
from ...errors import RankyardError
from ..plan import Plan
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
    record.batch.job_id = submit_once(aws, plan.request)
    run.write(RECORD_NAME, record.to_json())


def submit_once(aws: Aws, request: dict[str, Any]) -> str:
    """SubmitJob has no idempotency token, so after a lost reply look for the job before sending again."""
    queue, name = request["jobQueue"], request["jobName"]
    reply_was_lost = False
    for pause in _SEND_PAUSES:
        try:
            job_id = str(aws.client_without_retries("batch").submit_job(**request)["jobId"])
        except (ClientError, ConnectionError, HTTPClientError) as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"] if isinstance(error, ClientError) else 500
            if status >= 500:
                reply_was_lost = True
                if found := _wait_until_listed(aws, queue, name):
                    return found
            elif status != _THROTTLED:
                raise
            time.sleep(pause)
            continue
        if reply_was_lost:
            for duplicate in set(jobs_named(aws, queue, name)) - {job_id}:
                aws.client("batch").terminate_job(jobId=duplicate, reason=f"A duplicate of {job_id}")
        return job_id
    raise RankyardError(
        f"Batch did not take the job. Before you submit again, see if it started: rankyard status {name}"
    )


def _wait_until_listed(aws: Aws, queue: str, name: str) -> str | None:
    for pause in _LOOK_PAUSES:
        time.sleep(pause)
        if found := jobs_named(aws, queue, name):
            return found[0]
    return None
