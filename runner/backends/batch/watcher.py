"""A Batch job's state, from Batch's account and the run's own."""

import time
from dataclasses import replace
from typing import Any

from ...base.aws import Aws
from ...contract.attempts import Attempt, read_attempts
from ...contract.failures import LAST_LINES, Failure
from ...contract.spec import CANCEL_SECONDS
from ...contract.stores import S3Store, Store
from ..record import RunRecord
from ..status import Status
from .logs import BatchLogs, describe_nodes
from .queued import why_queued

Json = dict[str, Any]
_LISTING_LAG_SECONDS = 120
_ANSWER_SECONDS = 20  # For a main node to show that it has seen a request to stop.
# What ECS says of a container, and what it means.
_CONTAINER_FAULTS = {
    "no space left on device": ("disk", "The node's disk filled up. Raise the pool's rootVolumeGiB."),
    "CannotPull": ("image", "The image could not be pulled. Check it, and the route to ECR: rankyard check"),
    "OutOfMemory": ("memory", "The node ran out of memory. Lower the batch size, or use a pool with more memory."),
    "executable file not found": ("image", "The image has no python3 on its PATH. Install Python in its Dockerfile."),
    "CannotStartContainer": ("image", "The container could not start. Check its image: rankyard check"),
    "ResourceInitializationError": ("start", "The node could not reach ECR or CloudWatch. See: rankyard check"),
}


def jobs_named(aws: Aws, queue: str, name: str) -> list[str]:
    named = [{"name": "JOB_NAME", "values": [name]}]
    return [job["jobId"] for job in aws.pages("batch", "list_jobs", "jobSummaryList", jobQueue=queue, filters=named)]


def container_fault(container: Json) -> tuple[str, str] | None:
    """The kind of failure and its message, if ECS's reason is one that we know."""
    said = container.get("reason", "")
    for sign, (kind, meaning) in _CONTAINER_FAULTS.items():
        if sign.lower() in said.lower():
            return kind, f"{meaning} (Batch says: {said})"
    return None


def failure_of(job: Json, own: Attempt | None) -> Failure:
    """Why a job failed. `own` is the main node's record of the last attempt, if it wrote one."""
    reason = job.get("statusReason", "no reason")
    container = (job.get("attempts") or [{}])[-1].get("container", {})
    if reason.startswith("Cancelled by"):
        return Failure("cancelled", reason)
    if "exceeded timeout" in reason:
        return Failure("timeout", "The run reached its time limit, and Batch stopped it. Continue it with --resume.")
    if reason.startswith("Host EC2"):
        return Failure("lost", f"The main node's host was lost, and no attempt is left. (Batch says: {reason})", 0)
    if own and own.failure and own.cancelled:
        return own.failure
    # Ended from outside, as in the console. To its main node that looks like a host that is shutting down.
    if own and (job.get("isTerminated") or (own.failure and own.failure.kind == "cancelled")):
        return Failure("cancelled", f"The run was stopped. (Batch says: {reason})")
    if own and own.failure:
        return own.failure
    if fault := container_fault(container):
        return Failure(*fault, node=0)
    said = "; ".join(filter(None, [reason, container.get("reason")]))
    ended = f"The main node exited with code {container['exitCode']}" if "exitCode" in container else "No node ran"
    return Failure("start", f"{ended}. (Batch says: {said})", 0)


class BatchWatcher:
    def __init__(self, aws: Aws, store: Store, record: RunRecord) -> None:
        assert record.batch
        self._aws, self._store, self._record, self._batch = aws, store, record, record.batch

    def _job(self) -> Json | None:
        """Batch's description of the job. None before it is listed, and once Batch has forgotten it, after a week."""
        if not self._batch.job_id:
            self._batch.job_id = next(iter(jobs_named(self._aws, self._batch.pool.queue, self._record.id)), None)
        found = self._aws.client("batch").describe_jobs(jobs=[self._batch.job_id])["jobs"] if self._batch.job_id else []
        return found[0] if found else None

    def status(self) -> Status:
        if (job := self._job()) is None:
            return self._status_without_batch()
        done = len(job.get("attempts", []))
        match job["status"]:
            case "SUCCEEDED":
                return Status("succeeded", attempt=done)
            case "FAILED":
                own = next((each for each in read_attempts(self._store) if each.attempt == done), None)
                return Status.failed(self._with_evidence(job, failure_of(job, own), done), done)
            case "RUNNING":
                return Status("running", attempt=done + 1)
        return Status("queued", attempt=done + 1)

    def _status_without_batch(self) -> Status:
        damaged: list[int] = []
        attempts = read_attempts(self._store, damaged.append)
        if unknown := Status.if_last_is_damaged(attempts, damaged):
            return unknown
        if attempts:
            return Status.after(attempts[-1])
        if time.time() < self._record.created + _LISTING_LAG_SECONDS:
            return Status("queued", attempt=1)
        return Status.failed(Failure("start", "No node ever started, and Batch has no record of the job."), 0)

    def _with_evidence(self, job: Json, failure: Failure, attempt: int) -> Failure:
        if failure.kind == "start":
            lines = [line.text for line in self.new_lines(0, attempt).read()]
            return replace(failure, lines=lines[-LAST_LINES:])
        if failure.kind in ("join", "lost") and failure.node and "(Batch says" not in failure.message:
            for child in describe_nodes(self._aws, job["jobId"], [failure.node]):
                fault = container_fault(child.get("container", {}))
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
        if job and not (job["status"] == "RUNNING" and self._ask_to_stop(reason, len(job.get("attempts", [])) + 1)):
            # CancelJob would pass over one that has started, without a word.
            self._aws.client("batch").terminate_job(jobId=job["jobId"], reason=reason)

    def _ask_to_stop(self, reason: str, attempt: int) -> bool:
        """Whether the main node is stopping the run, and is within its time for that."""
        if not self._batch.stop_request:
            return False
        folder, _, name = self._batch.stop_request.rpartition("/")
        S3Store(folder, self._aws.client("s3")).write(name, reason.encode())
        deadline = time.monotonic() + _ANSWER_SECONDS
        while time.monotonic() < deadline:
            own = next((each for each in read_attempts(self._store) if each.attempt == attempt), None)
            if own and own.cancelled:
                return bool(own.ended) or time.time() < own.cancelled + CANCEL_SECONDS
            if own and own.ended:
                return own.state == "succeeded"
            time.sleep(1)
        return False

    def caller(self) -> str:
        return self._aws.caller
