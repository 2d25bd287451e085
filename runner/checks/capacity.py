"""Whether a pool can get its instances: Batch's own records, the zone and the quota."""

from ..backends.batch.planning.capacity_block import read_block
from ..backends.batch.planning.quota import pool_quota
from ..backends.batch.watching.health import Health, environment_health, queue_health
from ..base.aws import Aws
from ..errors import RankyardError
from ..outputs import PoolOutputs
from .findings import Finding

_RESTORE = "Run `pulumi up --refresh --stack STACK` to restore it."


def check_queue(aws: Aws, pool: PoolOutputs) -> Finding:
    return _health_finding("Queue", pool.queue, queue_health(aws, pool))


def check_environment(aws: Aws, pool: PoolOutputs) -> Finding:
    return _health_finding("Compute environment", pool.compute_environment, environment_health(aws, pool))


def _health_finding(what: str, name: str, health: Health) -> Finding:
    if health.fault:
        remedy = "Put that right, then run `pulumi up --refresh --stack STACK`." if health.is_invalid else _RESTORE
        return Finding(what, "fail", f"{name} {health.fault}.", remedy)
    if health.activity:
        return Finding(what, "warn", f"{name} is {health.activity}.", "Wait a few minutes, and check again.")
    return Finding(what, "pass", f"{name} is enabled and valid.")


def check_definition(aws: Aws, pool: PoolOutputs) -> Finding:
    name = pool.job_definition
    if aws.pages("batch", "describe_job_definitions", "jobDefinitions", jobDefinitionName=name, status="ACTIVE"):
        return Finding("Job definition", "pass", f"{name} is active.")
    return Finding("Job definition", "fail", f"{name} has no active revision.", _RESTORE)


def check_zone(aws: Aws, pool: PoolOutputs, pool_name: str) -> Finding:
    kind = pool.node.instance_type
    request = {"LocationType": "availability-zone", "Filters": [{"Name": "instance-type", "Values": [kind]}]}
    offerings = aws.pages("ec2", "describe_instance_type_offerings", "InstanceTypeOfferings", **request)
    zones = sorted(offering["Location"] for offering in offerings)
    if pool.zone in zones:
        return Finding("Instance type", "pass", f"{pool.zone} offers {kind}.")
    if not pool.zone:
        return Finding(
            "Instance type",
            "unknown",
            "The stack's outputs name no zone.",
            "Run `pulumi up --stack STACK` to renew them.",
        )
    way_out = f"zone to one of {', '.join(zones)}" if zones else f"instanceType to one that {aws.region} offers"
    return Finding("Instance type", "fail", f"{pool.zone} does not offer {kind}.", f"Set pools.{pool_name}.{way_out}.")


def check_quota(aws: Aws, pool: PoolOutputs, nodes: int) -> Finding:
    needed, whole_pool = nodes * pool.node.vcpus, pool.max_nodes * pool.node.vcpus
    if pool.capacity_block:
        try:
            read_block(aws, pool)
        except RankyardError as error:
            return Finding.refusal("vCPU quota", error)
        return Finding("vCPU quota", "pass", f"Capacity Block {pool.capacity_block} needs none, and has not ended.")
    if (quota := pool_quota(aws, pool)) is None:
        remedy = f"Allow servicequotas:GetServiceQuota, or see in the console that the quota covers {needed} vCPUs."
        return Finding("vCPU quota", "unknown", f"The quota for {pool.node.instance_type} could not be read.", remedy)
    if shortfall := quota.shortfall(needed):
        return Finding.refusal("vCPU quota", shortfall)
    if quota.vcpus < whole_pool:
        detail = f"The quota of {quota.vcpus} covers the job's {needed} vCPUs, but not the full pool's {whole_pool}."
        return Finding(
            "vCPU quota", "warn", detail, f"For larger jobs, or several at once, raise the quota {quota.code}."
        )
    return Finding("vCPU quota", "pass", f"The job needs {needed} of the {quota.vcpus} {quota.family} vCPUs allowed.")
