"""From a job, a stack's outputs and a few facts to the SubmitJob call. Pure, and it refuses what cannot run."""

from dataclasses import dataclass, field
from typing import Any

from ...bundle import bootstrap_command
from ...contract.spec import RETRY_EXIT_CODE, Blob, Input
from ...errors import RankyardError
from ...jobs.job import BuiltInJob, Job
from ...outputs import StackOutputs
from ..plan import Parcel, Plan, record_for, spec_for
from ..record import BatchPlace
from . import fit
from .quota import Quota

# Batch retries when no rule matches, so the last rule must match everything.
_RETRY_RULES = [
    {"onExitCode": str(RETRY_EXIT_CODE), "action": "RETRY"},
    {"onStatusReason": "Host EC2*", "action": "RETRY"},
    {"onReason": "*", "action": "EXIT"},
]
_BACKSTOP_SECONDS = 120  # The nodes keep the limits themselves, and save their work first. Batch's timeout is behind.


@dataclass(frozen=True)
class Cargo:
    """What travels from this machine."""

    code: Parcel
    source: Parcel | None = None
    inputs: dict[str, Parcel] = field(default_factory=dict)
    resume: Parcel | str | None = None  # A run from this machine, or the address of one in the bucket.
    sizes: dict[str, fit.InputSize] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Facts:
    """What AWS was asked."""

    submitter: str
    quota: Quota | None = None
    price_per_hour: float | None = None
    image: str | None = None  # The job's own, by digest.
    definition: dict[str, Any] | None = None


def refuse(problems: list[str]) -> None:
    if problems:
        raise RankyardError("\n".join(problems))


def account_problems(job: Job, outputs: StackOutputs, facts: Facts) -> list[str]:
    name = outputs.pool_name(job.pool)
    node = outputs.pools[name].node
    shortfall = facts.quota and facts.quota.shortfall(node.vcpus * job.nodes)
    found = [shortfall] if shortfall else []
    if job.max_cost and facts.price_per_hour is None:
        found.append(
            f"max_cost cannot be kept, as the price of a {node.instance_type} is unknown. "
            f"Set pools.{name}.pricePerHour, or allow pricing:GetProducts."
        )
    return found


def make_plan(
    job: Job, outputs: StackOutputs, run_id: str, cargo: Cargo, facts: Facts, resumed_from: str | None = None
) -> Plan:
    refuse(
        fit.shape_problems(job, outputs)
        + fit.access_problems(job, outputs)
        + account_problems(job, outputs, facts)
        + fit.data_problems(job, outputs, cargo.sizes)
    )
    name, bucket = outputs.pool_name(job.pool), f"s3://{outputs.bucket}"
    pool, node = outputs.pools[name], fit.node_request(job, outputs)
    recipes = job.prepared if isinstance(job, BuiltInJob) else {}

    def blob(parcel: Parcel) -> Blob:
        return Blob(f"{bucket}/blobs/{parcel.sha256}", parcel.sha256)

    def as_input(given: Parcel | str, recipe: str | None = None) -> Input:
        return Input(given, False, recipe) if isinstance(given, str) else Input(blob(given).address, True, recipe)

    hourly = (facts.price_per_hour or 0) * job.nodes
    spec = spec_for(
        job,
        run_id,
        ranks_per_node=node.ranks,
        join_timeout=job.join_timeout,
        store=f"{bucket}/runs/{run_id}",
        key=f"{bucket}/blobs/keys/{run_id}",
        code=blob(cargo.code),
        source=cargo.source and blob(cargo.source),
        inputs={key: as_input(cargo.inputs.get(key, given), recipes.get(key)) for key, given in job.inputs.items()},
        resume=cargo.resume and as_input(cargo.resume),
        prepared_store=f"{bucket}/prepared",
        only_prepares=isinstance(job, BuiltInJob) and job.only_prepares,
        paid_seconds=3600 * job.max_cost / hourly if job.max_cost and hourly else None,
    )
    sent_spec = Parcel("spec", spec.to_json())
    needs = {"VCPU": node.vcpus, "MEMORY": node.memory_mib} | ({"GPU": node.gpus} if node.gpus else {})
    container = {
        "command": bootstrap_command(blob(sent_spec).address, sent_spec.sha256),
        "environment": [
            {"name": variable, "value": outputs.region} for variable in ("AWS_REGION", "AWS_DEFAULT_REGION")
        ],
        "resourceRequirements": [{"type": kind, "value": str(amount)} for kind, amount in needs.items()],
    }
    request: dict[str, Any] = {
        "jobName": run_id,
        "jobQueue": pool.queue,
        "jobDefinition": facts.definition["jobDefinitionName"] if facts.definition else pool.job_definition,
        "nodeOverrides": {
            "numNodes": job.nodes,
            "nodePropertyOverrides": [{"targetNodes": "0:", "containerOverrides": container}],
        },
        "retryStrategy": {"attempts": job.attempts, "evaluateOnExit": _RETRY_RULES},
    }
    if limits := list(filter(None, (spec.timeout, spec.paid_seconds))):
        request["timeout"] = {"attemptDurationSeconds": int(min(limits)) + _BACKSTOP_SECONDS}
    resumed = [cargo.resume] if isinstance(cargo.resume, Parcel) else []
    parcels = list(filter(None, [cargo.code, cargo.source, *cargo.inputs.values(), *resumed, sent_spec]))
    record = record_for(
        job,
        spec,
        backend="batch",
        submitter=facts.submitter,
        digests={"image": facts.image or pool.image} | {parcel.what: parcel.sha256 for parcel in parcels},
        resumed_from=resumed_from,
        stack=f"{outputs.project}/{outputs.stack}",
        region=outputs.region,
        pool=name,
        instance_type=pool.node.instance_type,
        price_per_hour=facts.price_per_hour,
        batch=BatchPlace(log_group=outputs.log_group, pool=pool),
    )
    notices = list(cargo.notices)
    if job.resources.cpu and job.resources.cpu != node.vcpus:
        notices.append(f"Batch gives whole vCPUs, so cpu {job.resources.cpu:g} becomes {node.vcpus}.")
    if not facts.quota:
        notices.append("The account's vCPU quota could not be read, so it was not checked.")
    return Plan(record, spec, spec.store, request, facts.definition, parcels, notices)
