"""When idle_timeout cannot end a run, its owner must not count on it."""

from ..contract.job.spec import Spec


def idle_timeout_notices(spec: Spec, fallbacks: dict[str | None, Spec]) -> list[str]:
    """`fallbacks` are by pool."""
    if not spec.idle_timeout:
        return []
    if spec.timeout and spec.timeout <= spec.idle_timeout:
        return ["idle_timeout has no effect, as timeout ends the run first."]
    if not spec.gpus_per_node:
        return ["idle_timeout has no effect, as the nodes have no NVIDIA GPU. stall_timeout ends a silent run."]
    return [
        f"idle_timeout has no effect in pool {pool}, where the nodes have no NVIDIA GPU."
        for pool, other in fallbacks.items()
        if not other.gpus_per_node
    ]
