"""Uploads a planned run and sends its first job to Batch, exactly once."""

import os
import time
from collections.abc import Callable

from botocore.exceptions import ClientError, ConnectionError, HTTPClientError, IncompleteReadError
from botocore.parsers import ResponseParserError

from ....base.aws import FAILED_CALL, Aws
from ....base.clock import aws_time
from ....base.terminal import say
from ....contract.control.ledger import JobEntry, Ledger
from ....contract.control.plan import ControlPlan
from ....contract.records import dump
from ....contract.run.layout import RECORD_NAME
from ....contract.storage.stores import S3Store, store_holding
from ....controller.batch_jobs import BatchJobs
from ....controller.modes import mode_of
from ....controller.reconcile import JobRefused
from ....errors import RankyardError
from ...plan import Plan
from ...submission import see_if_it_started
from ..watching.watcher import batch_jobs, reconcile_on_batch
from . import blobs
from .definitions import register

_SEND_PAUSES = (0.5, 1, 2, 4, 8, 16)
_LOOK_PAUSES = (0.5, 1, 2, 4)  # A new job takes a moment to be listed.
_THROTTLED = 429


def send_run(aws: Aws, plan: Plan, on_recorded: Callable[[], None]) -> None:
    record = plan.record
    assert record.batch and plan.control
    run = S3Store(plan.location, aws.client("s3"))
    plans = [plan, *plan.fallbacks]
    uploads = {upload.sha256: upload for each in plans for upload in each.uploads}
    keys, key_name = store_holding(plan.spec.key, run.client)
    keys.write(key_name, os.urandom(32))  # First, as it tells the daily pass to leave the blobs alone.
    blobs.wait_while_deleting(S3Store(f"s3://{run.bucket}", run.client))
    blobs.send(S3Store(f"s3://{run.bucket}/blobs", run.client), list(uploads.values()))
    for definition in filter(None, (each.definition for each in plans)):
        register(aws, definition)
    ledger = plan.control.new_ledger(aws_time())
    run.write(Ledger.NAME, dump(ledger))
    unfinished, name = store_holding(str(record.batch.control_plan), run.client)
    unfinished.write(name, dump(plan.control))
    # With this the run exists. The controller knows of it already, and no job has been sent.
    run.write(RECORD_NAME, record.to_json())
    on_recorded()
    if plan.control.is_held:
        return
    try:
        job_id, sends = _send_once(aws, plan.control, ledger)
        try:
            record.batch.job_id = _note_job(aws, plan.control, run, job_id, sends)
            run.write(RECORD_NAME, record.to_json())
        except FAILED_CALL as error:  # The job is then found by its name, and the controller sends any others.
            say(f"Batch took the job, but the next call failed ({error}). {see_if_it_started(record.id)}")
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(see_if_it_started(record.id))
        raise


def _note_job(aws: Aws, plan: ControlPlan, run: S3Store, job_id: str, sends: int) -> str:
    """Returns the job that the run uses. Of two that were sent, the controller may have named the other."""

    def note(ledger: Ledger) -> None:
        ledger.name(1, job_id)
        ledger.entry(1).sends = sends

    ledger = Ledger.update(run, note)
    if sends > 1 or ledger.wanted > 1:  # A pass ends any duplicate, and sends an elastic run's other jobs.
        reconcile_on_batch(aws, plan, run)
    return ledger.entry(1).job_id or job_id


def _send_once(aws: Aws, plan: ControlPlan, ledger: Ledger) -> tuple[str, int]:
    """SubmitJob has no idempotency token, so after a lost reply look for the job before sending again.

    Returns the job's id, and how many requests may have made a job.
    """
    jobs, entry, lost_replies = batch_jobs(aws, plan), ledger.entry(1), 0
    try:
        for pause in _SEND_PAUSES:
            try:
                return jobs.submit(entry, mode_of(plan).attempts_for_a_job(ledger)), lost_replies + 1
            except JobRefused as refusal:
                raise refusal.__cause__ or refusal from None  # AWS's own error, which the command explains.
            except FAILED_CALL as error:
                if _may_have_arrived(error):
                    lost_replies += 1
                    if found := _wait_until_listed(jobs, entry):
                        return found, lost_replies
                elif _status_of(error) != _THROTTLED:
                    raise
                time.sleep(pause)
    except FAILED_CALL as error:
        if not lost_replies:
            raise
        raise RankyardError(
            f"Batch's reply was lost, and the next call failed too ({error}). {see_if_it_started(plan.run_id)}"
        ) from error
    raise RankyardError(f"Batch did not take the job. {see_if_it_started(plan.run_id)}")


def _status_of(error: Exception) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"] if isinstance(error, ClientError) else 0


def _may_have_arrived(error: Exception) -> bool:
    return (
        isinstance(error, ConnectionError | HTTPClientError | IncompleteReadError | ResponseParserError)
        or _status_of(error) >= 500
    )


def _wait_until_listed(jobs: BatchJobs, entry: JobEntry) -> str | None:
    for pause in _LOOK_PAUSES:
        time.sleep(pause)
        if found := jobs.named(entry):
            return found[0]
    return None
