"""One run's jobs on AWS Batch."""

from typing import Any

from botocore.parsers import ResponseParserError

from ..contract.control.dependencies import Dependencies, stored_outcome
from ..contract.control.ledger import JobEntry
from ..contract.control.plan import ControlPlan
from ..contract.control.sweeps import SweepRecord
from ..contract.storage.stores import S3Store, is_transient, store_holding
from .reconcile import JobRefused
from .reports import JobReport

_LONGEST_REASON = 255


def jobs_named(batch: Any, queue: str, name: str) -> list[str]:
    pages = batch.get_paginator("list_jobs").paginate(jobQueue=queue, filters=[{"name": "JOB_NAME", "values": [name]}])
    return [job["jobId"] for page in pages for job in page["jobSummaryList"]]


def describe_jobs(batch: Any, ids: list[str]) -> list[dict[str, Any]]:
    pages = (ids[start : start + 100] for start in range(0, len(ids), 100))
    return [job for page in pages for job in batch.describe_jobs(jobs=page)["jobs"]]


class BatchJobs:
    """`sender` is a Batch client that never retries, since SubmitJob has no idempotency token."""

    def __init__(self, plan: ControlPlan, batch: Any, sender: Any, s3: Any) -> None:
        self._plan, self._batch, self._sender, self._s3 = plan, batch, sender, s3

    def describe(self, entries: list[JobEntry]) -> list[JobReport]:
        ids = [entry.job_id for entry in entries if entry.job_id]
        for entry in entries:
            if entry.job_id is None or entry.sends > 1:
                ids += self.named(entry)
        return [JobReport.of(job) for job in describe_jobs(self._batch, list(dict.fromkeys(ids)))]

    def named(self, entry: JobEntry) -> list[str]:
        try:
            return jobs_named(self._batch, self._plan.pool(entry.pool).request["jobQueue"], self._plan.job_name(entry))
        except self._batch.exceptions.ClientException:  # The pool has been removed from the stack.
            return []

    def submit(self, entry: JobEntry, attempts: int) -> str:
        planned = self._plan.pool(entry.pool).request
        own = {
            "jobName": self._plan.job_name(entry),
            "retryStrategy": planned["retryStrategy"] | {"attempts": attempts},
        }
        try:
            reply = self._sender.submit_job(**planned | own)
        except self._sender.exceptions.ClientError as error:
            if is_transient(error):
                raise
            raise JobRefused(error.response["Error"].get("Message") or str(error)) from error
        if "jobId" not in reply:  # As when a proxy answers with a page of its own.
            raise ResponseParserError("the reply names no job")
        return str(reply["jobId"])

    def stop(self, job_id: str, reason: str) -> None:
        # CancelJob would pass over one that has started, without a word.
        self._batch.terminate_job(jobId=job_id, reason=reason[:_LONGEST_REASON])

    def stop_request(self) -> str | None:
        folder, name = store_holding(self._plan.stop_request, self._s3)
        reason = folder.read(name)
        return None if reason is None else reason.decode(errors="replace")

    def dependencies(self, has_started: bool) -> Dependencies:
        if self._plan.sweep:
            return Dependencies.on_sweep(SweepRecord.read(S3Store(self._plan.sweep, self._s3)), self._plan.run_id)
        after = {} if has_started else self._plan.after
        return Dependencies.on_runs(
            {run_id: stored_outcome(S3Store(folder, self._s3)) for run_id, folder in after.items()}
        )
