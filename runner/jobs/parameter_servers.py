"""Does a job with parameter servers have a shape that TensorFlow can train with?"""

from ..contract.job.spec import Spec


def parameter_server_problems(spec: Spec) -> list[str]:
    servers = spec.parameter_servers
    if not servers:
        return []
    if spec.built_in or spec.launcher_processes:
        return [
            f"parameter_servers is {servers}, but those are TensorFlow's, and this command is PyTorch's. Remove it."
        ]
    if (spec.nodes - servers) * spec.ranks_per_node < 2:
        needed = servers + (2 if spec.ranks_per_node == 1 else 1)
        return [
            f"parameter_servers is {servers} of {spec.nodes} node(s), but the others must hold the chief and at least "
            f"one worker. Ask for {needed} nodes or more."
        ]
    return []
