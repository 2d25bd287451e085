"""A node's part in one attempt: as the main node, which leads it, or as a child, which joins that."""

import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..contract.storage.stores import S3Store, read_address
from ..contract.system.threads import in_background
from ..errors import RankyardError
from .cluster.link import Link, NotAuthenticated, authenticate_to_main
from .context import NodeContext
from .logs.log import Log
from .main.attempt import MainAttempt
from .outputs.sync import log_copy
from .process import NodeProcess, on_sigterm
from .staging.place import empty_folder
from .supervisor import Supervisor

_LAST_LOG_SECONDS = 10


class CannotJoin(RankyardError):
    """The main node is not there."""


def run_as_main(node: NodeProcess, attempt: int, lead: Callable[[MainAttempt], int], place: Path) -> int:
    """`lead` runs the attempt, and gives the exit code."""
    key, address = read_address(node.spec.key), (node.flags.main, node.flags.port)
    context, log = _set_up(node, attempt, place)
    main = MainAttempt(node.spec, attempt, node.store, log)
    main.coordinator.accept_from(socket.create_server(address), key, attempt)
    supervisor = Supervisor(node.spec, context, node.store, log, main.connect_own_node())
    on_sigterm(main.coordinator.shut_down)
    own_node = in_background(supervisor.run)
    code = lead(main)
    in_background(supervisor.saver.upload_log).join(_LAST_LOG_SECONDS)
    main.coordinator.dismiss()
    own_node.join(10)
    supervisor.clean_up()
    return code


def run_as_child(node: NodeProcess, place: Path) -> bool:
    """Returns whether the main node stayed to the end."""
    connection, attempt = _join(node)
    context, log = _set_up(node, attempt, place)
    supervisor = Supervisor(node.spec, context, node.store, log, Link(connection, node.spec.timeouts.silence))
    on_sigterm(supervisor.interrupt)
    supervisor.run()
    supervisor.clean_up()
    return not supervisor.has_lost_main


def _join(node: NodeProcess) -> tuple[socket.socket, int]:
    """The connection to the main node, and the number of the attempt."""
    host, port, key = node.flags.main, node.flags.port, read_address(node.spec.key)
    deadline = time.monotonic() + node.spec.join_timeout
    while True:
        try:
            connection = socket.create_connection((host, port), timeout=5)
            return connection, authenticate_to_main(connection, key, node.flags.node)
        except (OSError, NotAuthenticated) as error:
            if time.monotonic() > deadline:
                why = str(error) or "it did not prove the run's key"
                raise CannotJoin(f"The main node at {host}:{port} cannot be joined: {why}.") from None
            time.sleep(0.1)


def _set_up(node: NodeProcess, attempt: int, place: Path) -> tuple[NodeContext, Log]:
    flags = node.flags
    context = NodeContext(flags.node, attempt, place, empty_folder(place / "launcher"), node.private, flags.nodes_here)
    log = Log(log_copy(context) if isinstance(node.store, S3Store) else None)
    threading.excepthook = lambda uncaught: log.say_uncaught(uncaught.exc_value)
    return context, log
