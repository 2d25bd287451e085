"""What Batch says of a job, and what that means."""

from dataclasses import dataclass, field
from typing import Any

from ..contract.control.ledger import JobOutcome, JobState
from ..contract.job.bootstrap import RETRY_EXIT_CODE
from ..contract.run.attempts import Attempt
from ..contract.run.failures import Failure, FailureKind, how_it_ended

Json = dict[str, Any]
CANCELLED_BY = "Cancelled by"  # Starts the reason that `rankyard cancel` gives.
_STATES = {
    "STARTING": JobState.STARTING,
    "RUNNING": JobState.RUNNING,
    "SUCCEEDED": JobState.ENDED,
    "FAILED": JobState.ENDED,
}
_CANNOT_BE_PLACED = ("CAPACITY:", "MISCONFIGURATION:", "ACTION_REQUIRED")
_KILLED = (137, -9)
# What ECS says of a container, and what it means.
_CONTAINER_FAULTS = {
    "no space left on device": (FailureKind.DISK, "The node's disk filled up. Raise the pool's rootVolumeGiB."),
    "CannotPull": (FailureKind.IMAGE, "The image could not be pulled. Check it, and the route to ECR: rankyard check"),
    "OutOfMemory": (
        FailureKind.MEMORY,
        "The node ran out of memory. Lower the batch size, or use a pool with more memory.",
    ),
    "executable file not found": (
        FailureKind.IMAGE,
        "The image has no python3 on its PATH. Install Python in its Dockerfile.",
    ),
    "CannotStartContainer": (FailureKind.IMAGE, "The container could not start. Check its image: rankyard check"),
    "ResourceInitializationError": (
        FailureKind.START,
        "The node could not reach ECR or CloudWatch. See: rankyard check",
    ),
}


@dataclass(frozen=True)
class JobReport:
    id: str
    name: str
    state: JobState
    created: float = 0
    reason: str = ""
    tries: int = 0  # The attempts that are over.
    spans: list[list[Any]] = field(default_factory=list)  # Each attempt's start, and its end or None.
    succeeded: bool = False
    is_terminated: bool = False
    exit_code: int | None = None
    container_reason: str = ""

    @classmethod
    def of(cls, job: Json) -> "JobReport":
        """From a job in the reply of DescribeJobs."""
        attempts = job.get("attempts", [])
        started = [each for each in attempts if "startedAt" in each]
        spans = [[each["startedAt"] / 1000, each.get("stoppedAt", each["startedAt"]) / 1000] for each in started]
        if job["status"] == "RUNNING":
            since: float = job.get("startedAt") or job["createdAt"]
            spans.append([max([since / 1000, *(end for _, end in spans)]), None])
        container = attempts[-1].get("container", {}) if attempts else {}
        return cls(
            id=job["jobId"],
            name=job["jobName"],
            state=_STATES.get(job["status"], JobState.QUEUED),
            created=job["createdAt"] / 1000,
            reason=job.get("statusReason", ""),
            tries=len(attempts),
            spans=spans,
            succeeded=job["status"] == "SUCCEEDED",
            is_terminated=bool(job.get("isTerminated") or job.get("isCancelled")),
            exit_code=container.get("exitCode"),
            container_reason=container.get("reason", ""),
        )

    @property
    def outcome(self) -> JobOutcome:
        """How an ended job ended."""
        if self.succeeded:
            return JobOutcome.SUCCEEDED
        if self.reason.startswith(CANCELLED_BY) or "exceeded timeout" in self.reason:
            return JobOutcome.STOPPED
        if "JobStateTimeLimit" in self.reason:  # The pool's stuckTimeout.
            return JobOutcome.UNPLACED
        if self.is_terminated:
            return JobOutcome.STOPPED
        is_gone = self.reason.startswith("Host EC2") or self.container_reason == "AGENT"
        return JobOutcome.LOST if is_gone or self.exit_code in (RETRY_EXIT_CODE, *_KILLED) else JobOutcome.FAILED


def cannot_be_placed(reason: str) -> bool:
    """Whether Batch has found that a queued job will not start as things are."""
    return reason.startswith(_CANNOT_BE_PLACED)


def container_fault(said: str) -> tuple[FailureKind, str] | None:
    """The kind of failure and its message, if ECS's reason is one that we know."""
    for sign, (kind, meaning) in _CONTAINER_FAULTS.items():
        if sign.lower() in said.lower():
            return kind, f"{meaning} (Batch says: {said})"
    return None


def failure_of(job: JobReport, own: Attempt | None) -> Failure:
    """Why a job failed. `own` is the main node's record of the last attempt, if it wrote one."""
    reason = job.reason or "no reason"
    if reason.startswith(CANCELLED_BY):
        return Failure(FailureKind.CANCELLED, reason)
    if "exceeded timeout" in reason:
        return Failure(
            FailureKind.TIMEOUT, "The run reached its time limit, and Batch stopped it. Continue it with --resume."
        )
    if reason.startswith("Host EC2"):
        return Failure(
            FailureKind.LOST, f"The main node's host was lost, and no attempt is left. (Batch says: {reason})", 0
        )
    if own and own.failure and own.cancelled:
        return own.failure
    # Ended from outside, as in the console. To its main node that looks like a host that is shutting down.
    if job.outcome == JobOutcome.STOPPED or (own and own.failure and own.failure.kind == FailureKind.CANCELLED):
        return Failure(FailureKind.CANCELLED, f"The run was stopped. (Batch says: {reason})")
    if own and own.failure:
        return own.failure
    if fault := container_fault(job.container_reason):
        return Failure(*fault, node=0)
    said = "; ".join(filter(None, [reason, job.container_reason]))
    ended = "No node ran" if job.exit_code is None else f"The main node exited with code {job.exit_code}"
    return Failure(FailureKind.START, f"{ended}. (Batch says: {said})", 0)


def failure_of_member(job: JobReport) -> Failure:
    """The same for one node of an elastic run."""
    if job.outcome == JobOutcome.STOPPED:
        return failure_of(job, None)
    if fault := container_fault(job.container_reason):
        return Failure(*fault)
    ended = "did not start" if job.exit_code is None else how_it_ended(job.exit_code)
    return Failure(FailureKind.START, f"The last one {ended}." + (f" (Batch says: {job.reason})" if job.reason else ""))
