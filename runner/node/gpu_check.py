"""Before an attempt: are this node's GPUs fit to be paid for?"""

from ..contract.failures import Failure, FailureKind
from ..contract.spec import Spec
from .gpus import Gpus
from .host import this_host
from .log import Log


def check_gpus(spec: Spec, node: int, log: Log) -> Failure | None:
    """Only a known fault fails the attempt. GPUs that cannot be read may still work."""
    state = Gpus(spec).read()
    faults = [f"GPU {gpu.index} ({gpu.name}) is bad: {gpu.fault}." for gpu in state.gpus if gpu.fault]
    if state.is_fault:
        faults.append(f"{state.problem}.")
    if not faults:
        if state.problem:
            unused = ", and idle_timeout has no effect" if spec.idle_timeout else ""
            log.say(f"warning: The GPUs were not checked{unused}, as {state.problem}.")
        return None
    instance = f" ({name})" if (name := this_host()["instance"]) else ""
    if not spec.on_batch:
        faults.append("Reset it or restart this machine, or leave it out with CUDA_VISIBLE_DEVICES.")
    return Failure(FailureKind.GPU, f"Node {node}{instance} failed the check of its GPUs. {' '.join(faults)}", node)
