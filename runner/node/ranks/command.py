"""The command that each rank runs, and the variables that it is given."""

import os
import sys
from pathlib import Path

from ...contract.job.spec import Spec
from ...contract.job.variables import CHECKPOINT, expand
from ...errors import RankyardError
from ..cluster.interfaces import interface_with
from ..cluster.link import Message
from ..context import NodeContext, Peers
from .framework_env import framework_variables, with_launcher_options

_INTERFACE_VARIABLES = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "OMPI_MCA_btl_tcp_if_include")


def _physical_cores() -> int:
    """Cores, not vCPUs: a vCPU is often half a core, and two threads on one core slow matrix products down."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    siblings = [Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings") for cpu in os.sched_getaffinity(0)]
    return len({path.read_text() if path.exists() else path for path in siblings})


def rank_program(
    spec: Spec,
    context: NodeContext,
    peers: Peers,
    rank: int,
    *,
    folder: Path,
    mpi: dict[str, str],
    staged: dict[str, str],
) -> Message:
    """What a rank's shim is to start. `mpi` holds Open MPI's settings; `staged` the inputs, secrets and checkpoint."""
    cores = _physical_cores()
    share = min(cores / context.nodes_here, spec.cpus or cores) / (spec.launcher_processes or spec.ranks_per_node)
    defaults: dict[str, object] = {
        "OMP_NUM_THREADS": max(1, int(share)),
        "PYTHONUNBUFFERED": 1,
        "PYTHONFAULTHANDLER": 1,  # Prints every thread's stack on the SIGABRT that ends a stall.
    }
    if not spec.on_batch and "OMP_WAIT_POLICY" not in {*os.environ, *spec.environment}:
        # This machine has other work too. Threads that spin for long while they wait can then be forty times as slow.
        # With no spinning at all, a small model runs at half its speed where cores are slow to wake.
        defaults |= {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": 2000}
    network = {"MASTER_ADDR": peers.addresses[0], "MASTER_PORT": str(peers.master_port)}
    if interface := interface_with(peers.addresses[context.node]):
        network |= dict.fromkeys(_INTERFACE_VARIABLES, interface)
    identity = {
        "RANK": rank,
        "WORLD_SIZE": spec.world_size,
        "LOCAL_RANK": rank % spec.ranks_per_node,
        "LOCAL_WORLD_SIZE": spec.ranks_per_node,
        "RANKYARD_RUN_ID": spec.run_id,
        "RANKYARD_ATTEMPT": context.attempt,
        "RANKYARD_NODE": context.node,
        "RANKYARD_NODES": spec.nodes,
        "RANKYARD_GPUS": spec.gpus_per_node,
    }
    # An image's NCCL_DEBUG=INFO would bury the cause of a failure.
    settings = {"NCCL_DEBUG": "WARN", **network, **mpi, **framework_variables(spec, peers, rank)}
    inherited = {name: value for name, value in os.environ.items() if name != CHECKPOINT}  # That is another run's.
    given = {name: str(value) for name, value in {**defaults, **inherited, **settings, **staged, **identity}.items()}
    try:
        # Staging may have added to one of the job's variables, such as PATH.
        environment = {name: expand(staged.get(name, value), given) for name, value in spec.environment.items()}
        command = _command(spec, given)
    except RankyardError as error:
        return {"error": str(error)}
    return {
        "command": with_launcher_options(command, spec, peers, context.node),
        "folder": str(folder),
        # None unsets a variable.
        "environment": {CHECKPOINT: None, **given, **environment},
    }


def _command(spec: Spec, values: dict[str, str]) -> list[str]:
    if spec.built_in:
        return spec.command if spec.requirements else [sys.executable, *spec.command[1:]]
    words = (expand(word, values) for word in spec.command)
    return [word for word in words if word is not None]
