"""One node of one attempt: `python -m rankyard.runner.node SPEC`. Its defaults are what Batch gives a node.

A job of an elastic run starts as a member, which runs this again for each attempt that it has a part in.
"""

import argparse
import contextlib
import math
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..contract.bootstrap import RETRY_EXIT_CODE
from ..contract.ports import JOIN_PORT
from ..contract.processes import adopt_orphans, kill_descendants, reap_orphans
from ..contract.run_folder import PLACE_LINE
from ..contract.shells import PRIVATE_PREFIX
from ..contract.spec import Spec
from ..contract.stores import S3Store, Store, is_transient, open_store, read_address
from ..contract.threads import in_background
from ..errors import RankyardError
from .admission import admitted
from .context import NodeContext
from .guard import Guard
from .link import Link, NotAuthenticated, authenticate_to_main
from .log import Log
from .main_node import MainNode
from .member import MAIN_IS_GONE_EXIT_CODE, MemberNode, MemberOptions
from .saving import log_copy
from .scratch_disk import claim_scratch_disk
from .supervisor import Supervisor

_LAST_LOG_SECONDS = 10


def _arguments() -> argparse.Namespace:
    batch = {name.removeprefix("AWS_BATCH_JOB_"): value for name, value in os.environ.items()}
    parser = argparse.ArgumentParser()
    parser.add_argument("spec", type=Path)
    parser.add_argument("--node", type=int, default=batch.get("NODE_INDEX", 0))
    parser.add_argument("--attempt", type=int, default=batch.get("ATTEMPT", 1))
    parser.add_argument("--main", default=batch.get("MAIN_NODE_PRIVATE_IPV4_ADDRESS", ""), help="the main node's host")
    parser.add_argument("--port", type=int, default=JOIN_PORT)
    parser.add_argument("--scratch", default=os.environ.get("RANKYARD_SCRATCH"), help="where to work")
    parser.add_argument("--sockets", default="/tmp", help="a folder with a short path")
    parser.add_argument("--nodes-here", type=int, default=1, help="how many nodes share this machine")
    parser.add_argument("--watch-stdin", action="store_true", help="stop when whoever holds stdin open has gone")
    parser.add_argument("--job", default=os.environ.get("AWS_BATCH_JOB_ID", "").partition("#")[0], help="the job's id")
    parser.add_argument("--entry", type=int, help="from a member: its number in the ledger")
    parser.add_argument("--size", type=int, help="from a member: how many nodes the attempt has")
    parser.add_argument("--kept", type=Path, help="from a member: where its inputs are")
    return parser.parse_args()


def _stop_at_end_of_stdin() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _on_sigterm(stop: Callable[[], None]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: stop())


class _CannotJoin(RankyardError):
    """The main node is not there."""


def _join(host: str, port: int, key: bytes, spec: Spec, node: int) -> tuple[socket.socket, int]:
    """The connection to the main node, and the number of the attempt."""
    deadline = time.monotonic() + spec.join_timeout
    while True:
        try:
            connection = socket.create_connection((host, port), timeout=5)
            return connection, authenticate_to_main(connection, key, node)
        except (OSError, NotAuthenticated) as error:
            if time.monotonic() > deadline:
                why = str(error) or "it did not prove the run's key"
                raise _CannotJoin(f"The main node at {host}:{port} cannot be joined: {why}.") from None
            time.sleep(0.1)


def _set_up(arguments: argparse.Namespace, attempt: int, private: Path, store: Store) -> tuple[NodeContext, Log]:
    scratch = Path(tempfile.mkdtemp(prefix=f"attempt-{attempt}-node-{arguments.node}-", dir=arguments.scratch))
    context = NodeContext(arguments.node, attempt, scratch, private, arguments.nodes_here, arguments.kept)
    log = Log(log_copy(context) if isinstance(store, S3Store) else None)
    threading.excepthook = lambda uncaught: log.say_uncaught(uncaught.exc_value)
    return context, log


def _run(arguments: argparse.Namespace, private: Path) -> int:
    spec = Spec.from_json(arguments.spec.read_bytes())
    if spec.has_scratch_disk and not arguments.entry:
        claim_scratch_disk(Path(os.environ["RANKYARD_SCRATCH"]))  # Until this process ends.
    store, guard, first_attempt = open_store(spec.store), None, 1
    if spec.min_nodes and not arguments.entry:
        options = MemberOptions(arguments.spec, arguments.job, arguments.main, arguments.scratch, arguments.sockets)
        member = MemberNode(spec, store, options)
        _on_sigterm(member.interrupt)
        return member.run()
    if spec.min_nodes:
        if isinstance(store, S3Store):
            Log().say(PLACE_LINE.format(node=arguments.node, attempt=arguments.attempt))
        spec = replace(spec, nodes=arguments.size, join_timeout=math.ceil(spec.timeouts.rejoin))
        guard = Guard(spec, store, arguments.entry, arguments.attempt, Log())
    elif spec.is_tended:
        entry = admitted(spec, store, arguments.job)
        first_attempt = entry.first_attempt
        arguments.attempt += first_attempt - 1
        guard = Guard(spec, store, entry.number, arguments.attempt, Log())
    if arguments.node == 0:
        return _run_main(arguments, spec, store, private, guard, first_attempt)
    if guard and spec.min_nodes:
        in_background(guard.watch, None)
    return _run_child(arguments, spec, store, private)


def _run_main(
    arguments: argparse.Namespace, spec: Spec, store: Store, private: Path, guard: Guard | None, first_attempt: int
) -> int:
    key = read_address(spec.key)
    context, log = _set_up(arguments, arguments.attempt, private, store)
    main = MainNode(spec, context.attempt, store, log, first_attempt)
    main.coordinator.accept_from(socket.create_server((arguments.main, arguments.port)), key, context.attempt)
    supervisor = Supervisor(spec, context, store, log, main.connect_own_node())
    _on_sigterm(main.coordinator.shut_down)
    if guard:
        in_background(guard.watch, main.coordinator.wind_down)
    own_node = in_background(supervisor.run)
    code = main.run()
    in_background(supervisor.saver.upload_log).join(_LAST_LOG_SECONDS)
    main.coordinator.dismiss()
    own_node.join(10)
    supervisor.clean_up()
    return code


def _run_child(arguments: argparse.Namespace, spec: Spec, store: Store, private: Path) -> int:
    try:
        connection, attempt = _join(arguments.main, arguments.port, read_address(spec.key), spec, arguments.node)
    except _CannotJoin as error:
        Log().say(str(error))
        return MAIN_IS_GONE_EXIT_CODE if spec.min_nodes else 1
    context, log = _set_up(arguments, attempt, private, store)
    supervisor = Supervisor(spec, context, store, log, Link(connection, spec.timeouts.silence))
    _on_sigterm(supervisor.interrupt)
    supervisor.run()
    supervisor.clean_up()
    return MAIN_IS_GONE_EXIT_CODE if spec.min_nodes and supervisor.has_lost_main else 0


def main() -> None:
    arguments, code = _arguments(), 1
    # As a container's first process, it would ignore the signal. Nothing has run yet, so another attempt may.
    _on_sigterm(lambda: os._exit(RETRY_EXIT_CODE))
    if arguments.watch_stdin:
        in_background(_stop_at_end_of_stdin)
    adopt_orphans()
    in_background(reap_orphans)
    try:
        with tempfile.TemporaryDirectory(
            prefix=PRIVATE_PREFIX, dir=arguments.sockets, ignore_cleanup_errors=True
        ) as private:
            code = _run(arguments, Path(private))
    except RankyardError as error:
        Log().say(str(error))
    except Exception as error:
        traceback.print_exc()
        if is_transient(error):
            code = RETRY_EXIT_CODE
    kill_descendants()
    with contextlib.suppress(OSError):  # A full disk has been reported already, and must not change the exit code.
        sys.stdout.flush()
    os._exit(code)  # A download that is no longer wanted must not keep the node, and its bill, running.


main()
