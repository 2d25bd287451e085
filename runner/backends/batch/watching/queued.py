"""Why a job is still queued: one cause, and what to do about it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ....base.aws import FAILED_CALL, Aws
from ....base.clock import aws_time
from ....base.units import show_seconds
from ....contract.control.ledger import JobEntry
from ....controller.batch_jobs import describe_jobs
from ....errors import RankyardError
from ....outputs import PoolOutputs
from ..planning.capacity_block import read_block
from ..planning.quota import Quota, pool_quota
from .health import environment_health, queue_health

Json = dict[str, Any]
Answer = TypeVar("Answer")
_USUAL_START_SECONDS = 600
_BATCH_REASONS = {
    "CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY": (
        "AWS has no spare {type} in {zone} just now. Wait, or set pools.{pool}.zone to another zone, "
        "or use a capacity reservation, or name pools to fall back to, as in --pool {pool},OTHER."
    ),
    "MISCONFIGURATION:COMPUTE_ENVIRONMENT_MAX_RESOURCE": (
        "The job is larger than its pool. Cancel it, then use fewer nodes or raise pools.{pool}.maxNodes."
    ),
    "MISCONFIGURATION:JOB_RESOURCE_REQUIREMENT": (
        "A {type} cannot give what each node asks for. Cancel the job, and lower its resources."
    ),
    "MISCONFIGURATION:EC2_INSTANCE_CONFIGURATION_UNSUPPORTED": (
        "EC2 does not offer a {type} like this in {zone}. Change pools.{pool}.zone or its instanceType."
    ),
    "MISCONFIGURATION:SERVICE_ROLE_PERMISSIONS": "Batch's role lacks a permission. Restore AWSServiceRoleForBatch.",
    "ACTION_REQUIRED": "The pool's compute environment is invalid. See why with: rankyard check",
}


@dataclass
class Evidence:
    waited: float
    reason: str = ""
    broken: str = ""  # What is wrong with the queue or the compute environment.
    block: str = ""  # Why the pool's Capacity Block can give no instance now.
    quota: Quota | None = None
    nodes_in_use: int = 0
    running: list[str] = field(default_factory=list)
    ahead: list[str] = field(default_factory=list)
    reason_of_head: str = ""  # Batch gives a reason only to the first job in a queue, which holds up all the others.
    scaling_error: str = ""
    unread: list[str] = field(default_factory=list)


def cause(evidence: Evidence, pool_name: str, pool: PoolOutputs, nodes: int) -> str:
    """The most certain cause that the evidence shows, with its remedy."""
    names = {"type": pool.node.instance_type, "zone": pool.zone or "its zone", "pool": pool_name}
    if evidence.broken:
        return f"{evidence.broken} Mend that, then bring the stack up again with a refresh."
    if evidence.block:
        return evidence.block
    quota, vcpus = evidence.quota, pool.node.vcpus
    if quota and (shortfall := quota.shortfall(nodes * vcpus)):
        return shortfall
    for start, meaning in _BATCH_REASONS.items():
        if evidence.reason.startswith(start):
            return f"{meaning.format(**names)} (Batch says: {evidence.reason})"
    if evidence.nodes_in_use + nodes > pool.max_nodes:
        return (
            f"Pool {pool_name} allows {pool.max_nodes} nodes, and {evidence.nodes_in_use} are in use by "
            f"{', '.join(evidence.running)}. Wait for that, cancel it, or raise pools.{pool_name}.maxNodes."
        )
    if quota and (shortfall := quota.shortfall((nodes + evidence.nodes_in_use) * vcpus)):
        return f"Other jobs are using the quota: {', '.join(evidence.running)}. With them counted: {shortfall}"
    if pool.capacity_block and not evidence.ahead:
        return f"No instance of Capacity Block {pool.capacity_block} has come yet. Is one free?"
    if evidence.scaling_error:
        return f"EC2 could not start an instance. Put right what it says: {evidence.scaling_error}"
    if evidence.ahead:
        said = f" (Batch says of the first: {evidence.reason_of_head})" if evidence.reason_of_head else ""
        ahead = f"{len(evidence.ahead)} job(s) are ahead in the queue, first {evidence.ahead[0]}."
        return f"{ahead} Wait, or cancel those.{said}"
    if evidence.waited < _USUAL_START_SECONDS and not evidence.reason:
        return "No fault was found. Batch is probably starting instances, which takes a few minutes."
    said = f" Batch says: {evidence.reason}." if evidence.reason else ""
    unread = f" These could not be read: {', '.join(evidence.unread)}." if evidence.unread else ""
    waited = evidence.waited // 300 * 300 or 60  # Rounded, as each new wording is printed again.
    return (
        f"The cause is unknown, after {show_seconds(waited)} or so.{said}{unread} "
        "Instances that start but have no route to ECS look like this. Look for that with: rankyard check"
    )


def why_queued(aws: Aws, job: Json, entry: JobEntry, pool: PoolOutputs) -> str:
    if job["status"] == "STARTING":
        return "The main node has its instance, and is pulling the image."
    evidence = Evidence(aws_time() - job["createdAt"] / 1000, job.get("statusReason", ""))

    def read(what: str, ask: Callable[[], Answer]) -> Answer | None:
        try:
            return ask()
        except FAILED_CALL:
            evidence.unread.append(what)
            return None

    evidence.block = _unusable_block(aws, pool) if pool.capacity_block else ""
    evidence.quota = pool_quota(aws, pool)
    if not evidence.quota and not pool.capacity_block:
        evidence.unread.append("the vCPU quota")
    evidence.broken = read("the pool's state", lambda: _broken_part(aws, pool)) or ""
    evidence.scaling_error = read("scaling errors", lambda: _scaling_error(aws, pool, job["createdAt"] / 1000)) or ""
    active = read("the running jobs", lambda: _active(aws, pool)) or []
    evidence.running = [each["jobName"] for each in active]
    evidence.nodes_in_use = sum(each.get("nodeProperties", {}).get("numNodes", 1) for each in active)
    waiting = read("the queue", lambda: _listed(aws, pool, "RUNNABLE")) or []
    waiting.sort(key=lambda each: each["createdAt"])
    evidence.ahead = [each["jobName"] for each in waiting if each["createdAt"] < job["createdAt"]]
    evidence.reason_of_head = waiting[0].get("statusReason", "") if evidence.ahead else ""
    return cause(evidence, entry.pool, pool, entry.nodes)


def _unusable_block(aws: Aws, pool: PoolOutputs) -> str:
    try:
        start = read_block(aws, pool).future_start
    except RankyardError as error:
        return str(error)
    return start and f"It waits for Capacity Block {pool.capacity_block}, which starts at {start}."


def _listed(aws: Aws, pool: PoolOutputs, *states: str) -> list[Json]:
    pages = (aws.pages("batch", "list_jobs", "jobSummaryList", jobQueue=pool.queue, jobStatus=each) for each in states)
    return [job for page in pages for job in page]


def _active(aws: Aws, pool: PoolOutputs) -> list[Json]:
    return describe_jobs(aws.client("batch"), [job["jobId"] for job in _listed(aws, pool, "STARTING", "RUNNING")])


def _broken_part(aws: Aws, pool: PoolOutputs) -> str:
    for what, health in (("compute environment", environment_health), ("queue", queue_health)):
        if fault := health(aws, pool).fault:
            return f"The pool's {what} {fault}."
    return ""


def _scaling_error(aws: Aws, pool: PoolOutputs, since: float) -> str:
    # Batch names the groups that it makes after the compute environment.
    environment = pool.compute_environment.rpartition("/")[2]
    for group in aws.pages("autoscaling", "describe_auto_scaling_groups", "AutoScalingGroups"):
        if environment in (name := group["AutoScalingGroupName"]):
            latest = aws.client("autoscaling").describe_scaling_activities(AutoScalingGroupName=name, MaxRecords=1)
            for activity in latest["Activities"]:
                if activity["StatusCode"] == "Failed" and activity["StartTime"].timestamp() >= since:
                    return str(activity.get("StatusMessage", "it gives no reason"))
    return ""
