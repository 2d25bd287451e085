"""The things in Batch that Pulumi does not manage: jobs that a change would kill, and derived job definitions."""

from collections.abc import Iterable, Sequence

from ..base.aws import Aws
from ..errors import RankyardError
from .changes import Change
from .state import Queue, State
from .urns import Urn

_STARTED = ("STARTING", "RUNNING")
_UNFINISHED = ("SUBMITTED", "PENDING", "RUNNABLE", *_STARTED)
_SHARED_BY_POOLS = {"Network", "Storage", "Registry", "SharedFolder"}
# Batch replaces the instances for any other change to a compute environment.
_SCALING_ONLY = ("computeResources.maxVcpus", "computeResources.minVcpus", "tags", "updatePolicy")


def states_at_risk(queue: Queue, changes: Sequence[Change], state: State) -> tuple[str, ...]:
    """The states in which this queue's jobs would not survive the changes."""
    at_risk: tuple[str, ...] = ()
    for change in changes:
        in_pool = queue.pool_urn in state.ancestors(change.urn)
        if change.kind.endswith(":Parameter"):  # It only records an AMI or a store, for the next deploy.
            continue
        if change.operation in ("delete", "keep", "replace") and not change.kind.endswith(":JobDefinition"):
            if in_pool or Urn.parse(change.urn).components & _SHARED_BY_POOLS:
                return _UNFINISHED
        elif in_pool and _replaces_instances(change):
            at_risk = _STARTED  # A waiting job just starts on the new instances, which may be why they change.
    return at_risk


def _replaces_instances(change: Change) -> bool:
    scaling_only = bool(change.properties) and all(path.startswith(_SCALING_ONLY) for path in change.properties)
    return change.operation == "update" and change.kind.endswith(":ComputeEnvironment") and not scaling_only


def jobs_in(queue: Queue, profile: str | None, states: Sequence[str] = _UNFINISHED) -> list[str]:
    """A line for each of the queue's jobs in these states. It starts with the job's name, which is its run's id."""
    if not states:
        return []
    aws = Aws(profile, queue.region)
    account = aws.client("sts").get_caller_identity()["Account"]
    if account != queue.account:
        raise RankyardError(
            f"The stack is in account {queue.account}, but your credentials are for {account}, so its jobs cannot be "
            "seen. Choose that account with --profile, or pass --force to go on without looking."
        )
    if not aws.pages("batch", "describe_job_queues", "jobQueues", jobQueues=[queue.arn]):
        return []  # Someone deleted it by hand.
    queue_name = queue.arn.rpartition("/")[2]
    lines = {}
    # States come in the order in which a job passes them, so one that moves meanwhile is seen twice, and never missed.
    for state in states:
        for job in aws.pages("batch", "list_jobs", "jobSummaryList", jobQueue=queue.arn, jobStatus=state):
            lines[job["jobId"]] = f"{job['jobName']} ({state}, in {queue_name})"
    return list(lines.values())


def refuse_to_kill(jobs: Sequence[str], action: str) -> None:
    if jobs:
        lines = "".join(f"\n  {job}" for job in jobs)
        raise RankyardError(
            f"{action} would kill these jobs, so nothing was changed:{lines}\n"
            "Wait for them, stop them with `rankyard cancel RUN`, or pass --force."
        )


def deregister_derived(definitions: Iterable[tuple[str, str]], profile: str | None) -> int:
    """Deregister what was derived from these definitions, each given as region and name. Returns how many."""
    count = 0
    for region, name in definitions:
        aws = Aws(profile, region)
        for found in aws.pages("batch", "describe_job_definitions", "jobDefinitions", status="ACTIVE"):
            if found["jobDefinitionName"].startswith(f"{name}-image-"):
                aws.client("batch").deregister_job_definition(jobDefinition=found["jobDefinitionArn"])
                count += 1
    return count
