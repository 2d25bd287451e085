"""The state of a pool's queue and compute environment, for `rankyard check` and for a job that waits."""

from dataclasses import dataclass
from typing import Any

from ....base.aws import Aws
from ....outputs import PoolOutputs


@dataclass(frozen=True)
class Health:
    fault: str = ""  # Why it can start no job, as the end of a sentence, like "is disabled".
    is_invalid: bool = False  # The fault is then Batch's own complaint, which a refresh alone does not mend.
    activity: str = ""  # What Batch is doing to it meanwhile, like "updating".


def queue_health(aws: Aws, pool: PoolOutputs) -> Health:
    return _health(aws.pages("batch", "describe_job_queues", "jobQueues", jobQueues=[pool.queue]))


def environment_health(aws: Aws, pool: PoolOutputs) -> Health:
    return _health(describe_environment(aws, pool))


def describe_environment(aws: Aws, pool: PoolOutputs) -> list[dict[str, Any]]:
    """Batch's record of the pool's compute environment, in a list that is empty once it has gone."""
    names = [pool.compute_environment]
    return aws.pages("batch", "describe_compute_environments", "computeEnvironments", computeEnvironments=names)


def _health(found: list[dict[str, Any]]) -> Health:
    status = found[0]["status"] if found else "DELETED"
    if status in ("DELETING", "DELETED"):
        return Health("no longer exists")
    if status == "INVALID":
        reason = found[0].get("statusReason", "Batch gives no reason").rstrip(".")
        return Health(f"is invalid: {reason}", is_invalid=True)
    if found[0]["state"] != "ENABLED":
        return Health("is disabled, so it starts no job")
    return Health(activity="" if status == "VALID" else status.lower())
