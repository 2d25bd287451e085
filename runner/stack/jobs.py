"""The things in Batch that Pulumi does not manage: jobs that a change would kill, and derived job definitions."""

from collections.abc import Collection, Iterable, Sequence

from ..base.aws import Aws
from ..contract.control.dependencies import stored_outcome
from ..contract.control.plan import OF_A_SWEEP, ControlPlan
from ..contract.storage.stores import S3Store
from ..errors import RankyardError
from .changes import Change
from .state import Controller, Queue, State
from .urns import Urn

_STARTED = ("STARTING", "RUNNING")
_UNFINISHED = ("SUBMITTED", "PENDING", "RUNNABLE", *_STARTED)
_SHARED_BY_POOLS = {"Network", "Storage", "Registry", "SharedFolder"}
# Batch replaces the instances for any other change to a compute environment.
_SCALING_ONLY = ("computeResources.maxVcpus", "computeResources.minVcpus", "tags", "updatePolicy")


def jobs_at_risk(state: State, changes: Sequence[Change] | None, profile: str | None) -> list[str]:
    """A line for each job or run that the changes would kill or strand. None stands for a destroy."""
    risks = {each: _UNFINISHED if changes is None else states_at_risk(each, changes, state) for each in state.queues()}
    jobs = [line for queue, states in risks.items() for line in jobs_in(queue, profile, states)]
    if not (controller := state.controller()):
        return jobs
    is_going = changes is None or any((each.urn, each.operation) == (controller.urn, "delete") for each in changes)
    lost = {queue.name for queue, states in risks.items() if is_going or states == _UNFINISHED}
    held = _held_runs(controller, lost, profile) if lost else []
    return jobs + [f"{run} (held by the controller)" for run in held if not any(job.startswith(run) for job in jobs)]


def _held_runs(controller: Controller, queues: Collection[str], profile: str | None) -> list[str]:
    """The unfinished runs that may yet use one of these queues. Batch does not know of one that waits its turn."""
    s3 = Aws(profile, controller.region).client("s3")
    folder = S3Store(controller.plans, s3)
    try:
        contents = [folder.read(name) for name in folder.list() if not name.endswith(OF_A_SWEEP)]
    except s3.exceptions.NoSuchBucket:  # Someone deleted it by hand.
        return []
    return [
        plan.run_id
        for plan in map(ControlPlan.from_json, filter(None, contents))
        if any(pool.request.get("jobQueue") in queues for pool in plan.pools)
        and not stored_outcome(S3Store(plan.store, s3))
    ]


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
    lines = {}
    # States come in the order in which a job passes them, so one that moves meanwhile is seen twice, and never missed.
    for state in states:
        for job in aws.pages("batch", "list_jobs", "jobSummaryList", jobQueue=queue.arn, jobStatus=state):
            lines[job["jobId"]] = f"{job['jobName']} ({state}, in {queue.name})"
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
