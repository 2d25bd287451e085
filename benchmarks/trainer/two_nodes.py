"""Two nodes of one core each, with 32 rows of BERT-Tiny each, against two runs that are not connected.

Each node is a rank's own program, held to one core. For the slow link, each has a network namespace of its own.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from rankyard.runner.contract.system.ports import reserve_port

from .data import DataFolder
from .measure import Figures, Workload, medians, outcome, peer_flags, scratch, speeds, spread, timed, tiny_model

_APART, _TOGETHER, _PEER = "Two runs that are not connected", "rankyard", "Trainer under torchrun"
_PHASES = {"data": "reading", "passes": "the passes", "optimizer": "the optimiser", "communication": "the sum"}
_SHAPING = "root tbf rate 1gbit burst 128k latency 50ms"


@dataclass(frozen=True)
class Link:
    address: str  # Of the first node.
    interface: str
    enter: tuple[list[str], list[str]] = ([], [])

    def run(self, command_of: Callable[[int], list[str]], variables_of: Callable[[int], dict[str, object]]) -> str:
        """Runs both nodes at once, and returns what the first printed."""
        cores = sorted(os.sched_getaffinity(0))

        def run_node(node: int) -> str:
            command = [*self.enter[node], "taskset", "--cpu-list", str(cores[node]), *command_of(node)]
            own = {"OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": self.interface, "CUDA_VISIBLE_DEVICES": ""}
            return timed(command, watch_memory=False, **own | variables_of(node))[0]

        with ThreadPoolExecutor(2) as pool:
            return next(iter(list(pool.map(run_node, range(2)))))


_LOOPBACK = Link("127.0.0.1", "lo")


@contextlib.contextmanager
def _slow_link() -> Iterator[Link | None]:
    """None unless this user may make namespaces and shape their traffic."""
    names = [f"rankyard-bench-{uuid.uuid4().hex[:8]}" for _ in range(2)]
    steps = [f"ip netns add {name}" for name in names]
    steps.append(f"ip link add name link0 netns {names[0]} type veth peer name link0 netns {names[1]}")
    for number, name in enumerate(names, 1):
        steps += [f"ip -n {name} address add 10.0.0.{number}/24 dev link0", f"ip -n {name} link set lo up"]
        steps += [f"ip -n {name} link set link0 up", f"tc -n {name} qdisc add dev link0 {_SHAPING}"]
    try:
        is_made = subprocess.run(["sh", "-ec", "\n".join(steps)]).returncode == 0
        first, second = (["ip", "netns", "exec", name] for name in names)
        yield Link("10.0.0.1", "link0", (first, second)) if is_made else None
    finally:
        subprocess.run(["sh", "-c", "\n".join(f"ip netns delete {name}" for name in names)], capture_output=True)


def _ours(link: Link, workload: Workload, *flags: str, is_connected: bool = True) -> Figures:
    """The tokens a second of both nodes together, once warm, and the milliseconds that a step spent in each phase."""
    workload, port = replace(workload, batch_size=64 if is_connected else 32), reserve_port()
    command = [sys.executable, "-m", "rankyard.runner.bert", "train", *workload.flags(), *flags]
    with scratch() as folder:

        def variables(node: int) -> dict[str, object]:
            own = {"RANKYARD_INPUT_MODEL": workload.model, "RANKYARD_INPUT_DATA": workload.data}
            own |= {"RANKYARD_RUN_DIR": folder / str(node), "XDG_CACHE_HOME": folder / f"cache-{node}"}
            peers = {"RANK": node, "WORLD_SIZE": 2, "MASTER_ADDR": link.address, "MASTER_PORT": port}
            return {**own, **(peers if is_connected else {})}

        link.run(lambda _: command, variables)
        runs = [folder / str(node) for node in range(1 if is_connected else 2)]
        return {"steady": sum(speeds(run, workload)["steady"] for run in runs)} | _phases(runs, workload.steps)


def _phases(runs: list[Path], steps: int) -> Figures:
    ranks = [rank for run in runs for rank in json.loads((run / "summary.json").read_text())["ranks"]]
    for rank in ranks:
        rank["passes_seconds"] = rank["compute_seconds"] - rank["optimizer_seconds"]
    return {phase: 1000 / steps * statistics.fmean(rank[f"{phase}_seconds"] for rank in ranks) for phase in _PHASES}


def _trainer(link: Link, workload: Workload) -> Figures:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--master-addr={link.address}"]
    torchrun.append(f"--master-port={reserve_port()}")
    with scratch() as folder:
        peer = ["-m", f"{__package__}.peer", *peer_flags(workload), f"--output={folder}"]
        output = link.run(lambda node: [*torchrun, f"--node-rank={node}", *peer], lambda _: {})
    return {"steady": json.loads(output.splitlines()[-1])["steady"]}


def two_nodes(task: str, data: DataFolder, repeats: int, steps: int, precision: str) -> bool:
    workload, flag = _workload(task, data, steps), f"--precision={precision}"
    contestants = {
        _APART: lambda: _ours(_LOOPBACK, workload, flag, is_connected=False),
        _TOGETHER: lambda: _ours(_LOOPBACK, workload, flag),
    }
    shares = _compare(f"{task}: two nodes, {data.name(task)}, {steps} steps", contestants, repeats)
    return not shares or outcome("Share of two runs that are not connected", shares[_TOGETHER], least=0.9)


def over_a_slow_link(task: str, data: DataFolder, repeats: int, steps: int, precision: str) -> bool:
    workload, flag = _workload(task, data, steps), f"--precision={precision}"
    few = replace(workload, steps=max(steps // 5, 6), warm_steps=2)  # Trainer's steps take far longer.
    with _slow_link() as link:
        if link is None:
            print("\nThe slow link is not measured, as that needs root, iproute2 and a kernel with tbf.")
            return True
        contestants = {
            _APART: lambda: _ours(_LOOPBACK, workload, flag, is_connected=False),
            _TOGETHER: lambda: _ours(link, workload, flag),
            f"{_TOGETHER}, bf16 gradients": lambda: _ours(link, workload, flag, "--gradient-precision=bf16"),
            _PEER: lambda: _trainer(link, few),
        }
        shares = _compare(f"{task}: two nodes at 1 Gbit/s, {data.name(task)}, {steps} steps", contestants, repeats)
    return not shares or outcome("Times Trainer's speed", shares[_TOGETHER] / shares[_PEER], least=1)


def _workload(task: str, data: DataFolder, steps: int) -> Workload:
    return Workload(task, tiny_model(), data.train(task), steps, warm_steps=max(steps // 10, 3))


def _compare(title: str, contestants: dict[str, Callable[[], Figures]], repeats: int) -> dict[str, float]:
    """Prints a table, and returns each one's median share of the unconnected runs of the same round."""
    if len(os.sched_getaffinity(0)) < 2:
        print("\nThere is one core, so two nodes are not measured.")
        return {}
    rounds = [{name: run() for name, run in contestants.items()} for _ in range(repeats)]
    shares = {name: [each[name]["steady"] / each[_APART]["steady"] for each in rounds] for name in contestants}
    print(f"\n### {title}\n\nMedians of {repeats}, with the lowest and highest.\n")
    print(f"| | tokens/s, once warm | share of the first | ms a step: {' | '.join(_PHASES.values())} |")
    print("|---" * (3 + len(_PHASES)) + "|")
    for name in contestants:
        runs = [each[name] for each in rounds]
        phases = [f"{medians(runs)[phase]:.1f}" if phase in runs[0] else "" for phase in _PHASES]
        cells = [spread([run["steady"] for run in runs]), spread(shares[name], ".2f"), *phases]
        print(f"| {name} | {' | '.join(cells)} |")
    print()
    return {name: statistics.median(values) for name, values in shares.items()}
