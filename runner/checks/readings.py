"""What the probe's measurements mean."""

from collections.abc import Iterator
from typing import Any

from ..base.units import GIB, MIB
from ..contract.text import show_bytes
from ..jobs.job import Job
from ..outputs import PoolOutputs
from .findings import Finding

Reading = dict[str, Any]
_ROOMY_DISK = 5 * GIB
_ROOMY_SHARED_MEMORY = 256 * MIB


def _by_node(texts: dict[int, str]) -> str:
    if len(texts) > 1 and len(distinct := set(texts.values())) == 1:
        return f"Each node has {distinct.pop()}."
    return " ".join(f"Node {node} has {text}." for node, text in texts.items())


def _judged(name: str, detail: str, is_fine: bool, remedy: str) -> Finding:
    return Finding(name, "pass", detail) if is_fine else Finding(name, "warn", detail, remedy)


def node_findings(nodes: dict[int, Reading], job: Job, pool: PoolOutputs | None) -> Iterator[Finding]:
    expected_gpus = job.resources.gpu
    if expected_gpus is None:
        expected_gpus = pool.node.gpus if pool else 0
    yield _gpus(nodes, expected_gpus)

    free = {node: seen["free_disk"] for node, seen in nodes.items()}
    detail = _by_node({node: f"{show_bytes(size)} free" for node, size in free.items()})
    remedy = "Make room for inputs and checkpoints: on a stack, raise the pool's rootVolumeGiB."
    yield _judged("Free disk", detail, min(free.values()) >= _ROOMY_DISK, remedy)

    if shared := {node: seen["shared_memory"] for node, seen in nodes.items() if seen["shared_memory"] is not None}:
        detail = _by_node({node: show_bytes(size) for node, size in shared.items()})
        remedy = "Data loader workers and NCCL need more. Enlarge /dev/shm."
        yield _judged("Shared memory", detail, min(shared.values()) >= _ROOMY_SHARED_MEMORY, remedy)

    interfaces = {node: seen["interface"] for node, seen in nodes.items()}
    detail = _by_node({node: f"its ranks on {name or 'no named interface'}" for node, name in interfaces.items()})
    yield _judged("Interface", detail, all(interfaces.values()), "Set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME.")

    for name, address in job.all_inputs.items():
        faults = {node: fault for node, seen in nodes.items() if (fault := seen["inputs"].get(name))}
        if faults:
            node = min(faults)
            remedy = "Check the address, and that the pool's access.read and the bucket's policy and key allow it."
            yield Finding(f"Input {name}", "fail", f"Node {node} cannot read {address}: {faults[node]}", remedy)
        elif address.startswith("s3://"):
            yield Finding(f"Input {name}", "pass", f"The nodes can list and read {address}.")


def kernels_finding(timed: Reading) -> Finding:
    """`timed` is the summary of `rankyard kernels`, or its error."""
    if error := timed.get("error"):
        return Finding("Kernels", "fail", error, "Until that is put right, do not use `rankyard train` on this GPU.")
    choices = timed["choices"]
    lines = [
        f"{name} cannot be used, as {found['problem']}"
        if "problem" in found
        else f"{name} trains {found['tokens_per_second']:,.0f} tokens/s."
        for name, found in choices.items()
    ]
    lines.append(f"For BERT-base on one {timed['device']}, the fastest is --kernels {timed['fastest']}.")
    is_sound = not any("self-test" in found.get("problem", "") for found in choices.values())
    return _judged("Kernels", "\n".join(lines), is_sound, "Training does without those that fail. Please report this.")


def _gpus(nodes: dict[int, Reading], expected: int) -> Finding:
    found = {node: seen["gpus"] for node, seen in nodes.items()}
    detail = _by_node(
        {node: f"{len(gpus)} x {gpus[0][0]}, driver {gpus[0][1]}" if gpus else "no GPU" for node, gpus in found.items()}
    )
    if any(len(gpus) < expected for gpus in found.values()):
        remedy = "Check that the AMI has NVIDIA's driver, and that the image leaves NVIDIA_VISIBLE_DEVICES alone."
        return Finding("GPUs", "fail", f"{detail} Each should have {expected}.", remedy)
    return Finding("GPUs", "pass", detail if any(found.values()) else "The nodes have none, and the job needs none.")


def all_reduce_findings(measured: Reading, nodes: int, pool: PoolOutputs | None) -> Iterator[Finding]:
    library, transport = measured["library"], measured["transport"]
    if not measured["correct"]:
        remedy = "Suspect the hardware, or the image's libraries. Do not train until a probe passes."
        yield Finding("All-reduce", "fail", f"{library} gave a wrong sum.", remedy)
        return
    detail = (
        f"{library} gave the right sum over {measured['ranks']} rank(s). Latency {measured['latency'] * 1000:.3g} ms, "
        f"bandwidth {show_bytes(measured['bytes'] / measured['seconds'])}/s at {show_bytes(measured['bytes'])}."
    )
    yield _judged("All-reduce", detail, nodes > 1, "The pool has one node, so the network between nodes was not tried.")

    if pool and pool.node.gpus and library == "Gloo":
        remedy = "Install a CUDA build of torch that suits the driver."
        yield Finding("CUDA", "warn", "The image's torch sees no GPU, so training would use the CPU.", remedy)
    if transport is None:
        yield Finding("Transport", "unknown", f"{library} did not show its transport.", "Run with NCCL_DEBUG=INFO.")
    elif pool and pool.node.efa_interfaces and transport == "TCP":
        remedy = (
            "Start FROM an image with libfabric and aws-ofi-nccl, such as AWS's PyTorch image. Gloo cannot use EFA."
        )
        yield Finding("Transport", "warn", f"The pool has EFA, but {library} has fallen back to TCP.", remedy)
    else:
        yield Finding("Transport", "pass", f"{library} uses {transport}.")
