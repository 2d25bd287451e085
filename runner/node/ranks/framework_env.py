"""Tells each framework about the other ranks, in the way that it expects."""

import json
import os
from dataclasses import replace

from ...contract.job.launchers import ACCELERATE, find_launcher
from ...contract.job.spec import Spec
from ..context import Peers

_LONGEST_VARIABLE = 100_000  # Linux starts no program that has a variable of over 128 KiB.
_ACCELERATE_MODES = ("multi-gpu", "tpu", "use-deepspeed", "use-fsdp", "use-megatron-lm")


def _trains_on_cpus(spec: Spec) -> bool:
    launcher = find_launcher(spec.command)
    if launcher and launcher.name == ACCELERATE and "cpu" in launcher.options:
        return True
    # Only NVIDIA's GPUs are counted in the spec. The others are Gaudi and AMD's.
    return not (spec.gpus_per_node or "HABANA_VISIBLE_DEVICES" in os.environ or os.path.exists("/dev/kfd"))


def _processes(spec: Spec) -> int:
    return spec.world_size * (spec.launcher_processes or 1)


def _has_peers(spec: Spec) -> bool:
    launcher = find_launcher(spec.command)
    counts_for_itself = launcher and not launcher.options.get("nproc-per-node", "1").isdigit()  # As with `auto`.
    return bool(_processes(spec) > 1 or counts_for_itself)


def framework_variables(spec: Spec, peers: Peers, rank: int) -> dict[str, str]:
    variables = _torchrun_defaults(spec, peers, rank)
    if spec.world_size > 1:
        # With these, as under torchrun, Lightning goes by RANK and MASTER_ADDR, and checks its num_nodes against them.
        # Otherwise it tells nodes apart by their host names if it finds mpi4py, and takes each for node 0 if not.
        variables |= {"TORCHELASTIC_RUN_ID": spec.run_id, "GROUP_RANK": str(rank // spec.ranks_per_node)}
    if _has_peers(spec) and _trains_on_cpus(spec):
        # Without this, accelerate and Trainer take no notice of RANK on a CPU, and each rank trains alone.
        variables["ACCELERATE_USE_CPU"] = "true"
    if len(cluster := _tf_config(spec, peers, rank)) <= _LONGEST_VARIABLE:
        variables["TF_CONFIG"] = cluster
    return variables


def _torchrun_defaults(spec: Spec, peers: Peers, rank: int) -> dict[str, str]:
    """torchrun reads each flag that it is not given from PET_<FLAG>. To it, each rank that starts it is a node."""
    processes = spec.launcher_processes or max(1, spec.gpus_per_node // spec.ranks_per_node)
    defaults = {
        "PET_NPROC_PER_NODE": str(processes),
        # It passes these on to its processes. SIGABRT ends a stall, and makes each print its tracebacks.
        "PET_SIGNALS_TO_HANDLE": "SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGABRT",
    }
    if spec.world_size == 1:
        return defaults
    return defaults | {
        # The default, static rendezvous waits for the upper number, and keeps rank 0 on node 0.
        # The lower one is for a script's own --standalone, which would otherwise wait for peers that never come.
        "PET_NNODES": f"1:{spec.world_size}",
        "PET_NODE_RANK": str(rank),
        "PET_MASTER_ADDR": peers.addresses[0],
        "PET_MASTER_PORT": str(peers.master_port),
    }


def _tf_config(spec: Spec, peers: Peers, rank: int) -> str:
    addresses = [f"{peers.addresses[each // spec.ranks_per_node]}:{port}" for each, port in enumerate(peers.ports)]
    cluster = {"worker": addresses}  # In all-reduce, worker 0 acts as the chief.
    if spec.parameter_servers:
        first_server = (spec.nodes - spec.parameter_servers) * spec.ranks_per_node
        cluster = {"chief": addresses[:1], "worker": addresses[1:first_server], "ps": addresses[first_server:]}
    tasks = [{"type": role, "index": index} for role, members in cluster.items() for index in range(len(members))]
    return json.dumps({"cluster": cluster, "task": tasks[rank]})


def with_launcher_options(command: list[str], spec: Spec, peers: Peers, node: int) -> list[str]:
    """`accelerate launch` reads no variables, so it gets flags. They win over its configuration file."""
    if not (launcher := find_launcher(command)):
        return command
    if spec.nodes > 1 and launcher.dynamic_rendezvous:
        # Of two equal flags, the last wins. With no endpoint, torchrun meets at PET_MASTER_ADDR.
        static = ["--rdzv_backend=static", *(["--rdzv_endpoint="] if launcher.name != ACCELERATE else [])]
        command = [*command[: launcher.script], *static, *command[launcher.script :]]
        launcher = replace(launcher, script=launcher.script + len(static))
    if launcher.name != ACCELERATE:
        return command
    wanted: dict[str, object] = {"num_machines": spec.nodes, "num_processes": _processes(spec), "machine_rank": node}
    if spec.nodes > 1:
        wanted |= {
            "main_process_ip": peers.addresses[0],
            "main_process_port": peers.master_port,
            "deepspeed_multinode_launcher": "standard",  # The others need ssh.
        }
    added = [f"--{name}={value}" for name, value in wanted.items() if name.replace("_", "-") not in launcher.options]
    own = command[launcher.first_option : launcher.script]
    if _processes(spec) > 1 and _trains_on_cpus(spec):
        # With --cpu it starts one process, whatever it is asked for. --multi_gpu only means "start them by torchrun",
        # and ACCELERATE_USE_CPU keeps them on the CPU.
        own = [word for word in own if word != "--cpu"]
        if not launcher.options.keys() & _ACCELERATE_MODES:
            added.append("--multi_gpu")
    return [*command[: launcher.first_option], *added, *own, *command[launcher.script :]]
