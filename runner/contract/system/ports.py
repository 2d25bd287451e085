"""The TCP ports that a run uses."""

import contextlib
import random
import socket

from ...errors import RankyardError

JOIN_PORT = 29400  # Where the main node listens on Batch. Runs on one machine each reserve a port instead.
# From 32768 up, the kernel gives ports to whoever asks for any, as MPI, NCCL and Docker's name server do.
_PORTS = range(30_001, 32_768)
_reservations: list[socket.socket] = []


def reserve_port() -> int:
    """A free port for a listener that starts later. No run on this machine is given it while this process lives."""
    for port in random.sample(_PORTS, len(_PORTS)):
        with contextlib.suppress(OSError), socket.socket() as probe, socket.socket(type=socket.SOCK_DGRAM) as twin:
            probe.bind(("", port))
            twin.bind(("", port))  # Holding the UDP port tells other runs, and leaves the TCP port to the listener.
            _reservations.append(twin.dup())
            return port
    raise RankyardError(f"No port from {_PORTS[0]} to {_PORTS[-1]} is free on this machine. End what is using them.")
