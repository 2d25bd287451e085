"""Can a command that starts processes of its own be made one training on the job's nodes?"""

import posixpath
import re

from ..contract.job.launchers import ACCELERATE, TORCHRUN, Launcher, find_launcher, program_index
from ..contract.job.spec import Spec
from ..contract.job.variables import OF_A_RANK, names_in
from .job import Job

# These reach other nodes by ssh, and would start a whole job of their own from each rank.
_NESTED = ("mpirun", "mpiexec", "orterun", "prterun", "horovodrun", "deepspeed")
_THIS_NODE = ("$(RANKYARD_NODE)", "$(RANK)")


def processes_per_node(job: Job, launcher: Launcher, ranks: int) -> int:
    """How many the launcher starts on each node: what its own flag says, or else one for each of the `ranks`."""
    if launcher.name == TORCHRUN:
        return _number(launcher.options.get("nproc-per-node", "")) or ranks
    return _number(launcher.options.get("num-processes", "")) // job.nodes or ranks


def _number(text: str) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,6}", text) else 0


def launcher_problems(job: Job, spec: Spec) -> list[str]:
    program = posixpath.basename(job.command[program_index(job.command)])
    if program in _NESTED and spec.world_size > 1:
        return [
            f"The command is {program}, so each of the {spec.world_size} ranks would start a job of its own. "
            f"Remove {program} and its options: rankyard starts the ranks, as nodes and ranks_per_node say."
        ]
    if not (launcher := find_launcher(job.command)):
        return []
    options = dict(launcher.options)
    if launcher.dynamic_rendezvous:
        options.pop("rdzv-endpoint", None)  # It is replaced.
    check = _torchrun_conflicts if launcher.name == TORCHRUN else _accelerate_conflicts
    found = [
        f"{launcher.name} has {f'--{option} {launcher.options[option]}'.strip()}, but {rule}. "
        "Remove it: rankyard tells the launcher about the nodes."
        for option, rule in check(options, job.nodes).items()
    ]
    if (spec.launcher_processes or 1) > 1:
        texts = [*job.command[launcher.script :], *job.environment.values()]
        found += [
            f"The job uses $({name}), but that differs for the processes that {launcher.name} starts later. "
            f"Have the program read {name} from its environment."
            for name in OF_A_RANK
            if any(name in names_in(text) for text in texts)
        ]
    return found


def _shared_conflicts(options: dict[str, str], nodes: int, *, count: str, index: str, address: str) -> dict[str, str]:
    """The options that both launchers have, under their own names. Each maps to the rule that it breaks."""
    found = {}
    most = options.get(count, str(nodes)).rpartition(":")[2]  # It may be MIN:MAX.
    if most not in (str(nodes), "$(RANKYARD_NODES)", "$(WORLD_SIZE)"):
        found[count] = f"the job has {nodes} node(s)"
    if index in options and options[index] not in _THIS_NODE and (nodes > 1 or options[index] != "0"):
        found[index] = "each node needs its own number, from 0"
    if nodes == 1:
        return found
    for option in (address, "rdzv-endpoint"):
        if option in options and not options[option].startswith("$(MASTER_ADDR)"):
            found[option] = "the main node's address is known only once it has started"
    return found


def _torchrun_conflicts(options: dict[str, str], nodes: int) -> dict[str, str]:
    found = _shared_conflicts(options, nodes, count="nnodes", index="node-rank", address="master-addr")
    if nodes > 1 and "standalone" in options:
        found["standalone"] = f"then each of the {nodes} nodes would train alone"
    return found


def _accelerate_conflicts(options: dict[str, str], nodes: int) -> dict[str, str]:
    found = _shared_conflicts(options, nodes, count="num-machines", index="machine-rank", address="main-process-ip")
    total = _number(options.get("num-processes", str(nodes)))
    if not total or total % nodes:
        found["num-processes"] = f"that must be a number of processes that can be shared evenly among {nodes} node(s)"
    if nodes > 1:
        if options.get("deepspeed-multinode-launcher", "standard") != "standard":
            found["deepspeed-multinode-launcher"] = "nodes do not reach each other by ssh"
        if "mpirun-hostfile" in options:
            found["mpirun-hostfile"] = "the ranks are under mpirun already"
    return found


def launcher_notices(job: Job, spec: Spec) -> list[str]:
    if not (launcher := find_launcher(job.command)):
        return []
    asked = launcher.options.get("nproc-per-node", "")
    count = f"as many processes as {asked!r} gives" if asked and not _number(asked) else None
    count = count or f"{spec.launcher_processes} process(es)"
    found = [f"{launcher.name} runs once on each node, and starts {count} there. All join one training."]
    if job.ranks_per_node not in (None, 1, spec.launcher_processes):
        found.append(f"ranks_per_node is {job.ranks_per_node}, but the launcher's own flag wins.")
    if job.nodes > 1 and launcher.dynamic_rendezvous:
        found.append(
            f"The {launcher.dynamic_rendezvous} rendezvous may put rank 0 on any node, but checkpoints are expected "
            "from node 0. So the nodes meet at the main node's address, with the static one."
        )
    if launcher.name == ACCELERATE and "config-file" in launcher.options:
        found.append(f"The machines and processes in {launcher.options['config-file']} give way to the job's.")
    return found
