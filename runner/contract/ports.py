"""The TCP ports that a run uses."""

import socket

JOIN_PORT = 29400  # Where the main node listens on Batch. Runs on one machine each take a free port instead.


def free_port() -> int:
    """A port that nothing on this machine is using just now."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
