"""A Batch job's state, from Batch's account and the run's own."""

import time
from dataclasses import replace
from typing import Any

from ...base.aws import Aws
from ...base.clock import aws_time
from ...contract.attempts import read_attempts
from ...contract.failures import LAST_LINES, Failure
from ...contract.stores import Store, store_holding
from ...contract.timeouts import CANCEL_SECONDS
from ...controller.batch_jobs import jobs_named
from ...controller.reports import JobReport, container_fault, failure_of
from ...errors import RankyardError
from ..record import RunRecord
from ..status import Status
from .logs import BatchLogs, describe_nodes
from .queued import why_queued

Json = dict[str, Any]
_LISTING_LAG_SECONDS = 120
_ANSWER_SECONDS = 20  # For a main node to show that it has seen a request to stop.


class BatchWatcher:
    def __init__(self, aws: Aws, store: Store, record: RunRecord) -> None:
        assert record.batch
        self._aws, self._store, self._record, self._batch = aws, store, record, record.batch

    def _job(self) -> Json | None:
        """Batch's description of the job. None before it is listed, and once Batch has forgotten it, after a week."""
        if not self._batch.job_id:
            named = jobs_named(self._aws.client("batch"), self._batch.pool.queue, self._record.id)
            self._batch.job_id = next(iter(named), None)
        found = self._aws.client("batch").describe_jobs(jobs=[self._batch.job_id])["jobs"] if self._batch.job_id else []
        return found[0] if found else None

    def status(self) -> Status:
        if (job := self._job()) is None:
            return self._status_without_batch()
        done = self._attempts_over(job)
        match job["status"]:
            case "SUCCEEDED":
                return Status("succeeded", attempt=done)
            case "FAILED":
                own = next((each for each in read_attempts(self._store) if each.attempt == done), None)
                return Status.failed(self.with_evidence(job["jobId"], failure_of(JobReport.of(job), own), done), done)
            case "RUNNING":
                return Status("running", attempt=done + 1)
        return Status("queued", attempt=done + 1)

    def _attempts_over(self, job: Json) -> int:
        """With those of any jobs that the run had before this one."""
        return self._record.first_attempt - 1 + len(job.get("attempts", []))

    def _status_without_batch(self) -> Status:
        damaged: list[int] = []
        attempts = read_attempts(self._store, damaged.append)
        if unknown := Status.if_last_is_damaged(attempts, damaged):
            return unknown
        if attempts:
            return Status.after(attempts[-1])
        if aws_time() < self._record.created + _LISTING_LAG_SECONDS:
            return Status("queued", attempt=1)
        return Status.failed(Failure("start", "No node ever started, and Batch has no record of the job."), 0)

    def with_evidence(self, job_id: str, failure: Failure, attempt: int) -> Failure:
        if failure.kind == "start":
            lines = [line.text for line in self.new_lines(0, attempt).read()]
            return replace(failure, lines=lines[-LAST_LINES:])
        if failure.kind in ("join", "lost") and failure.node and "(Batch says" not in failure.message:
            for child in describe_nodes(self._aws, job_id, [failure.node]):
                fault = container_fault(child.get("container", {}).get("reason", ""))
                said = fault[1] if fault else f"(Batch says: {child.get('statusReason', 'nothing')})"
                return replace(failure, message=f"{failure.message} {said}")
        return failure

    def why_queued(self) -> str:
        job = self._job()
        return why_queued(self._aws, self._record, job) if job else "Batch has not listed the job yet."

    def new_lines(self, node: int | None, attempt: int | None) -> BatchLogs:
        return BatchLogs(self._aws, self._store, self._record, self._job, node, attempt)

    def cancel(self, reason: str) -> None:
        """Ask the nodes to stop, as Batch would allow them only 30 s to save. If they do not answer, end the job."""
        job = self._job()
        if not job:
            return
        is_asked = self._ask_to_stop(reason)  # Also of a queued job, which may start while Batch is ending it.
        if not (is_asked and job["status"] == "RUNNING" and self._is_stopping(self._attempts_over(job) + 1)):
            # CancelJob would pass over one that has started, without a word.
            self._aws.client("batch").terminate_job(jobId=job["jobId"], reason=reason)

    def _ask_to_stop(self, reason: str) -> bool:
        if not self._batch.stop_request:
            return False
        folder, name = store_holding(self._batch.stop_request, self._aws.client("s3"))
        folder.write(name, reason.encode())
        return True

    def _is_stopping(self, attempt: int) -> bool:
        """Whether the main node is stopping the run, and is within its time for that."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        while time.monotonic() < deadline:
            own = next((each for each in read_attempts(self._store) if each.attempt == attempt), None)
            if own and own.cancelled:
                return bool(own.ended) or aws_time() < own.cancelled + CANCEL_SECONDS
            if own and own.ended:
                return own.state == "succeeded"
            time.sleep(1)
        return False

    def resize(self, nodes: int) -> None:
        raise RankyardError(f"Run {self._record.id} is one job, whose size is fixed.")

    def caller(self) -> str:
        return self._aws.caller
