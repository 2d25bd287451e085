"""Does a job fit its pool? Batch accepts one that does not, and leaves it waiting."""

import math
from dataclasses import dataclass

from ....base.units import GIB, parse_mebibytes
from ....contract.control.notifications import webhook_prefix
from ....contract.job.secrets import parse_reference
from ....contract.job.variables import names_in
from ....contract.serving import MODELS
from ....contract.storage.listings import WILDCARD
from ....contract.text import show_bytes
from ....jobs.command import texts_of
from ....jobs.job import BuiltInJob, Job
from ....outputs import StackOutputs, granted_prefix
from .disk import InputSize, input_bytes, room_for_work, to_prepare

LARGEST_UNPREPARED_ON_GPUS = 2 * GIB


@dataclass(frozen=True)
class NodeRequest:
    vcpus: int
    memory_mib: int
    gpus: int
    ranks: int


def node_request(job: Job, outputs: StackOutputs) -> NodeRequest:
    """What each node asks for. Whatever the job leaves out is the whole node."""
    pool, asked = outputs.pools[outputs.pool_name(job.pool)], job.resources
    node = pool.node
    gpus = node.gpus if asked.gpu is None else asked.gpu
    memory = parse_mebibytes(asked.memory) if asked.memory else node.memory_mib
    ranks = job.ranks_per_node or gpus or node.gaudis or 1
    vcpus = math.ceil(asked.cpu or node.vcpus)
    if pool.spot_types:  # Batch would put several such jobs on one instance, and each would be priced as all of it.
        vcpus, memory = max(vcpus, node.vcpus), max(memory, node.memory_mib)
    return NodeRequest(vcpus, memory, gpus, ranks)


def shape_problems(job: Job, outputs: StackOutputs) -> list[str]:
    name = outputs.pool_name(job.pool)
    pool, request, found = outputs.pools[name], node_request(job, outputs), []
    node = pool.node
    if job.nodes > pool.max_nodes:
        found.append(
            f"nodes is {job.nodes}, but pool {name} allows {pool.max_nodes}. "
            f"Ask for {pool.max_nodes} or fewer, or raise pools.{name}.maxNodes."
        )
    limits = (
        ("cpu", request.vcpus, node.vcpus, ""),
        ("memory", request.memory_mib, node.memory_mib, "Mi"),
        ("gpu", request.gpus, node.gpus, ""),
    )
    found += [
        f"resources.{key} is {asked}{unit}, but a {node.instance_type} in pool {name} can give {most}{unit}. "
        f"Ask for {most}{unit} or less, or use a pool with larger nodes."
        for key, asked, most, unit in limits
        if asked > most
    ]
    if isinstance(job, BuiltInJob) and not job.only_prepares and 0 < request.gpus < request.ranks:
        found.append(f"ranks_per_node is {request.ranks}, but each needs a GPU. Ask for {request.gpus} or fewer.")
    used = {variable for _, text in texts_of(job) for variable in names_in(text)}
    if "RANKYARD_SHARED_DIR" in used and not pool.shared_folder:
        found.append(f"The job uses $(RANKYARD_SHARED_DIR), but pool {name} has none. Set pools.{name}.sharedFolder.")
    return found


def is_granted(address: str, outputs: StackOutputs, pool: str) -> bool:
    own = [f"s3://{outputs.bucket}/{folder}/" for folder in ("blobs", "prepared", "runs", MODELS)]
    wildcard = WILDCARD.search(address)
    fixed = address[: wildcard.start()] if wildcard else address + "/"
    return any(fixed.startswith(granted_prefix(grant)) for grant in own + outputs.pools[pool].readable)


def access_problems(job: Job, outputs: StackOutputs) -> list[str]:
    name, found = outputs.pool_name(job.pool), []
    for key, address in job.all_inputs.items():
        granted = not address.startswith("s3://") or is_granted(address, outputs, name)
        if not granted and not outputs.pools[name].has_extra_policies:
            found.append(
                f"Input {key} is {address}, which pool {name} may not read. "
                f"Add its prefix to pools.{name}.access.read, and bring the stack up again."
            )
    prefix = (outputs.secrets_prefix or "").lstrip("/")
    for variable, text in job.secrets.items():
        # The text is not repeated: it may be the secret itself, pasted by mistake.
        if (reference := parse_reference(text)) is None:
            found.append(f"secrets.{variable} is not a reference. Write it like secretsmanager:NAME or ssm:/NAME.")
        elif not prefix or not reference.name.lstrip("/").startswith(prefix):
            found.append(
                f"secrets.{variable} is {text}, but the stack allows only names that start with {prefix or 'nothing'}. "
                "Store it under that prefix, or change secretsPrefix."
            )
        elif reference.name.lstrip("/").startswith(webhook_prefix(prefix)):
            found.append(
                f"secrets.{variable} is {text}, but only the controller may read names that start with "
                f"{webhook_prefix(prefix)}. Store the job's secret under another name."
            )
    return found


def resume_problems(job: Job, outputs: StackOutputs, resumed: object) -> list[str]:
    """`resumed` is an address if the earlier run is in S3."""
    name = outputs.pool_name(job.pool)
    if not isinstance(resumed, str) or is_granted(resumed, outputs, name) or outputs.pools[name].has_extra_policies:
        return []
    return [f"Pool {name} may not read {resumed}. Download that run, and resume from its folder."]


def data_problems(job: Job, outputs: StackOutputs, sizes: dict[str, InputSize]) -> list[str]:
    name = outputs.pool_name(job.pool)
    pool, found = outputs.pools[name], []
    unprepared = sum(size.raw - size.promised for size in to_prepare(job, sizes))
    too_much_for_gpus = pool.node.gpus and unprepared > LARGEST_UNPREPARED_ON_GPUS
    if isinstance(job, BuiltInJob) and not job.only_prepares and too_much_for_gpus:
        found.append(
            f"{show_bytes(unprepared)} of the data is not prepared, and past {show_bytes(LARGEST_UNPREPARED_ON_GPUS)} "
            f"the GPUs of pool {name} would sit idle while it is tokenised. "
            f"Prepare it first, on a pool without GPUs: {job.prepare_command}"
        )
    needed, room = input_bytes(job, sizes), room_for_work(pool)
    if needed > room:
        remedy = "Use a pool with more NVMe" if pool.scratch_gib else f"Raise pools.{name}.rootVolumeGiB"
        found.append(
            f"The inputs need {show_bytes(needed)} on each node, but pool {name} has room for {show_bytes(room)}. "
            f"{remedy}, or pass less data."
        )
    return found
