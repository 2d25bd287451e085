"""From a job, a stack's outputs and a few facts to the SubmitJob call. Pure, and it refuses what cannot run."""

import re
from dataclasses import replace
from typing import Any

from ....bundle import bootstrap_command
from ....contract.control.plan import PlannedPool, plans_folder
from ....contract.control.retention import stop_request_of
from ....contract.data.prepared import RECIPE_DIGEST
from ....contract.job.bootstrap import RETRY_EXIT_CODE
from ....contract.job.spec import Blob, Input, Spec
from ....contract.job.timeouts import OVERRUN_SECONDS
from ....contract.run.record import BatchRecord
from ....errors import refuse
from ....jobs.job import MOST_ELASTIC_NODES, BuiltInJob, Job
from ....outputs import PoolOutputs, StackOutputs, job_owner_tags
from ...plan import Plan, Upload, control_for, paid_seconds, record_for, spec_for, with_finished_image
from ..pools import pool_of
from . import fit
from .account import AccountFacts, account_notices, account_problems
from .limits import within_limits
from .uploads import Uploads, is_model

# Batch retries when no rule matches, so the last rule must match everything. It takes five at most.
_RETRY_RULES = [
    {"onExitCode": str(RETRY_EXIT_CODE), "action": "RETRY"},
    {"onStatusReason": "Host EC2*", "action": "RETRY"},
    {"onStatusReason": "Task failed to start", "action": "RETRY"},  # Such as a pull that timed out.
    {"onReason": "AGENT", "action": "RETRY"},  # ECS lost its agent on the host.
    {"onReason": "*", "action": "EXIT"},
]
_NOT_IN_A_TAG = re.compile(r"[^\w .:/=+@-]")


def make_plan(
    job: Job, outputs: StackOutputs, run_id: str, uploads: Uploads, facts: AccountFacts, resumed_from: str | None = None
) -> Plan:
    """The plan for the job in one pool."""
    job, of_limits = within_limits(job, outputs)
    refuse(
        fit.shape_problems(job, outputs)
        + fit.access_problems(job, outputs)
        + fit.resume_problems(job, outputs, uploads.resume)
        + account_problems(job, outputs, facts)
        + fit.data_problems(job, outputs, uploads.sizes)
    )
    name = outputs.pool_name(job.pool)
    pool, node = outputs.pools[name], fit.node_request(job, outputs)
    spec = _spec(job, outputs, run_id, uploads, facts)
    sent_spec = Upload("spec", spec.to_json())
    request = _request(spec, _blob(outputs, sent_spec), outputs, pool, node, facts)
    sent = [*uploads.all, sent_spec]
    plan_address = f"s3://{outputs.bucket}/{plans_folder(outputs.project, outputs.stack)}/{run_id}.json"
    batch = BatchRecord(outputs.log_group, pool.model_dump(mode="json"), None, spec.stop_request, plan_address)
    control = control_for(
        job,
        spec,
        _planned_pool(name, pool, request, facts, spec),
        store=spec.store,
        stop_request=str(spec.stop_request),
        frozen=spec.timeouts.frozen_on_batch,
    )
    # Should the list of a run's folders be missing, retention keeps all that is below these.
    prepared = {
        RECIPE_DIGEST + key: size.folders[0].split("/")[0] for key, size in uploads.sizes.items() if size.folders
    }
    record = record_for(
        job,
        spec,
        backend="batch",
        submitter=facts.submitter,
        digests={"image": pool.image} | {upload.what: upload.sha256 for upload in sent} | prepared,
        resumed_from=resumed_from,
        stack=f"{outputs.project}/{outputs.stack}",
        region=outputs.region,
        pool=name,
        instance_type=pool.node.instance_type,
        price_per_hour=facts.price_per_hour,
        batch=batch,
        max_nodes=min(pool.max_nodes, MOST_ELASTIC_NODES) if spec.min_nodes else None,
    )
    notices = uploads.notices + of_limits
    if pool.spot_types and (job.resources.cpu or job.resources.memory):
        notices.append(f"In Spot pool {name} each node has its whole instance, whatever cpu and memory it asks for.")
    elif job.resources.cpu and job.resources.cpu != node.vcpus:
        notices.append(f"Batch gives whole vCPUs, so cpu {job.resources.cpu:g} becomes {node.vcpus}.")
    notices += account_notices(job, outputs, facts)
    unprepared = [f"{spec.prepared_store}/{size.unprepared[-1]}" for size in uploads.sizes.values() if size.unprepared]
    return Plan(
        record, spec, spec.store, request, uploads=sent, notices=notices, control=control, unprepared=unprepared
    )


def _blob(outputs: StackOutputs, upload: Upload) -> Blob:
    return Blob(f"s3://{outputs.bucket}/blobs/{upload.sha256}", upload.sha256)


def _spec(job: Job, outputs: StackOutputs, run_id: str, uploads: Uploads, facts: AccountFacts) -> Spec:
    bucket, node = f"s3://{outputs.bucket}", fit.node_request(job, outputs)
    recipes = job.prepared if isinstance(job, BuiltInJob) else {}

    def as_input(given: Upload | str, name: str = "") -> Input:
        address = given if isinstance(given, str) else _blob(outputs, given).address
        return Input(address, isinstance(given, Upload), recipes.get(name), is_model(job, name))

    spec = spec_for(
        job,
        run_id,
        ranks_per_node=node.ranks,
        join_timeout=job.join_timeout,
        store=f"{bucket}/runs/{run_id}",
        key=f"{bucket}/blobs/keys/{run_id}",
        stop_request=f"{bucket}/{stop_request_of(run_id)}",
        on_batch=True,
        in_container=True,
        gpus_per_node=node.gpus,
        code=_blob(outputs, uploads.code),
        source=_blob(outputs, uploads.source) if uploads.source else None,
        left_out=uploads.left_out,
        inputs={key: as_input(uploads.inputs.get(key, given), key) for key, given in job.all_inputs.items()},
        resume=as_input(uploads.resume) if uploads.resume else None,
        prepared_store=f"{bucket}/prepared",
        only_prepares=isinstance(job, BuiltInJob) and job.only_prepares,
        has_scratch_disk=outputs.pools[outputs.pool_name(job.pool)].scratch_gib > 0,
        max_cost=job.max_cost,
        closes_at=facts.block.closes_at if facts.block else None,
    )
    return replace(spec, gather_seconds=spec.timeouts.gather_on_batch)


def _request(
    spec: Spec, stored: Blob, outputs: StackOutputs, pool: PoolOutputs, node: fit.NodeRequest, facts: AccountFacts
) -> dict[str, Any]:
    """The call for the one job of a fixed run, or for any one node of an elastic run."""
    nodes, retries = spec.nodes, {"attempts": spec.attempts, "evaluateOnExit": _RETRY_RULES}
    if spec.min_nodes:  # The controller replaces an elastic run's nodes, so Batch's ten attempts are no limit.
        nodes, retries = 1, {"attempts": 1}
    needs = {"VCPU": node.vcpus, "MEMORY": node.memory_mib}
    if node.gpus:
        needs["GPU"] = node.gpus
    container = {
        "command": bootstrap_command(stored.address, stored.sha256),
        "environment": [{"name": name, "value": outputs.region} for name in ("AWS_REGION", "AWS_DEFAULT_REGION")],
        "resourceRequirements": [{"type": kind, "value": str(amount)} for kind, amount in needs.items()],
    }
    request: dict[str, Any] = {"jobName": spec.run_id, "jobQueue": pool.queue, "jobDefinition": pool.job_definition}
    if pool.spot_types:
        request["containerOverrides"] = container
    else:
        request["nodeOverrides"] = {
            "numNodes": nodes,
            "nodePropertyOverrides": [{"targetNodes": "0:", "containerOverrides": container}],
        }
    request["retryStrategy"] = retries
    own = {"rankyard:run": spec.run_id, "rankyard:submitter": _NOT_IN_A_TAG.sub("_", facts.submitter)[-256:]}
    request |= {"tags": outputs.tags | job_owner_tags(outputs) | own, "propagateTags": True}
    # One job may spend it all. On the cheapest of several Spot types, that takes longer than this price says.
    paid = None if len(pool.spot_types) > 1 else paid_seconds(spec.max_cost, facts.price_per_hour, nodes)
    if limits := [seconds for seconds in (spec.timeout, paid) if seconds]:
        # The nodes and the controller keep the limits, over all attempts. This is for when both have failed.
        request["timeout"] = {"attemptDurationSeconds": int(min(limits)) + OVERRUN_SECONDS}
    return request


def _planned_pool(
    name: str, pool: PoolOutputs, request: dict[str, Any], facts: AccountFacts, spec: Spec
) -> PlannedPool:
    prices, on_demand = facts.spot_prices, facts.on_demand_prices
    if not pool.spot_types and facts.price_per_hour is not None:
        prices = on_demand = {pool.node.instance_type: facts.price_per_hour}
    opens_at = facts.block.starts_at if facts.block else 0
    return PlannedPool(name, request, prices, on_demand, pool.boot_seconds, spec.closes_at, opens_at)


def with_own_image(plan: Plan, image: str, definition: dict[str, Any] | None) -> Plan:
    """The plan with the job's own image. `definition` is the pool's with that image, or None if they are the same."""
    name = definition["jobDefinitionName"] if definition else pool_of(plan.record).job_definition
    request = plan.request | {"jobDefinition": name}
    control = plan.control and replace(plan.control, pools=[replace(plan.control.pools[0], request=request)])
    return replace(with_finished_image(plan, image), request=request, definition=definition, control=control)
