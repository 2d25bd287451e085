"""What a node knows of itself and of the others."""

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

from ..contract.job import spot_host


@dataclass(frozen=True)
class NodeContext:
    """Which node this is, and where it works."""

    node: int
    attempt: int
    place: Path  # Holds the workspace and the inputs. In an elastic run it outlasts the attempt.
    scratch: Path  # For what the launcher needs during the attempt.
    private: Path  # For sockets, whose paths must be short.
    nodes_here: int  # How many nodes share this machine's cores.


@dataclass(frozen=True)
class Peers:
    """Where the attempt's nodes and ranks can be reached. Every node is told the same."""

    addresses: list[str]  # By node.
    master_port: int  # A free port on the main node, for torch.distributed.
    ports: list[int]  # By rank: a free port on that rank's node, for a framework in which every rank listens.


def _read(path: str) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text().strip()
    return ""


def from_host(name: str) -> str | None:
    """One of the files that a Spot instance writes, if it is there."""
    path = Path(folder, name) if (folder := os.environ.get(spot_host.VARIABLE)) else None
    return _read(str(path)) if path and path.exists() else None


def boot_time() -> float | None:
    """When the instance booted, as a container shares its kernel."""
    uptime = _read("/proc/uptime").split()
    return time.time() - float(uptime[0]) if uptime else None


def this_host() -> dict[str, str]:
    """The boot id, which lasts until a restart resets the GPUs, and the EC2 instance's id. Either may be empty."""
    tag = _read("/sys/devices/virtual/dmi/id/board_asset_tag")
    return {"boot": _read("/proc/sys/kernel/random/boot_id"), "instance": tag if tag.startswith("i-") else ""}
