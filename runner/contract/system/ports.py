"""The TCP ports that a run uses."""

import contextlib
import socket

JOIN_PORT = 29400  # Where the main node listens on Batch. Runs on one machine each take a free port instead.


def free_ports(count: int) -> list[int]:
    """Different ports that nothing on this machine is using just now."""
    with contextlib.ExitStack() as probes:
        ports = []
        for _ in range(count):
            probe = probes.enter_context(socket.socket())
            probe.bind(("", 0))
            ports.append(probe.getsockname()[1])
        return ports


def free_port() -> int:
    return free_ports(1)[0]
