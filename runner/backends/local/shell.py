"""A shell on a node that runs on this machine, as a process or in a container."""

import json
import os

from ...contract.control.membership import Membership
from ...contract.run.layout import WORK
from ...contract.storage.stores import Store
from ...errors import RankyardError
from ..shell import ShellRequest, ShellResult, run_in_foreground


def open_shell_here(store: Store, request: ShellRequest) -> ShellResult:
    planned, membership = store.read(f"{WORK}/request.json"), Membership.read(store)
    if planned is None or (membership and request.node >= len(membership.roster)):
        raise RankyardError(f"Node {request.node} has just ended. See how the run is doing with: rankyard status")
    slot = membership.roster[request.node].slot if membership else request.node
    # The command that started the node says where it is.
    flags = dict(word.split("=", 1) for word in json.loads(planned)["nodes"][slot]["command"] if "=" in word)
    if container := flags.get("--name"):
        terminal = ["--tty"] if os.isatty(0) and os.isatty(1) and not request.capture else []
        command = ["docker", "exec", "--interactive", *terminal, container, *request.on_node()]
    else:
        command = request.on_node(flags["--sockets"])
    return run_in_foreground(command, capture=request.capture)
