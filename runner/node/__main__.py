"""One node of one attempt: `python -m rankyard.runner.node SPEC`. Its defaults are what Batch gives a node."""

import argparse
import contextlib
import os
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from ..contract.files import sha256_of
from ..contract.ports import JOIN_PORT
from ..contract.run_folder import log_name
from ..contract.spec import Spec
from ..contract.stores import S3Store, open_store, read_address
from ..contract.threads import in_background
from ..errors import RankyardError
from .link import Link, NotAuthenticated, authenticate_to_main
from .log import Log
from .main_node import MainNode
from .supervisor import NodeContext, Supervisor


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
    return parser.parse_args()


def _stop_at_end_of_stdin() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _on_sigterm(stop: Callable[[], None]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: stop())


def _join(host: str, port: int, key: bytes, spec: Spec, context: NodeContext) -> socket.socket:
    deadline = time.monotonic() + spec.join_timeout
    while True:
        try:
            connection = socket.create_connection((host, port), timeout=5)
            authenticate_to_main(connection, key, context.attempt, context.node)
            return connection
        except (OSError, NotAuthenticated) as error:
            if time.monotonic() > deadline:
                why = str(error) or "it did not prove the run's key"
                raise RankyardError(f"The main node at {host}:{port} cannot be joined: {why}.") from None
            time.sleep(0.1)


def _run(arguments: argparse.Namespace, private: Path) -> int:
    spec = Spec.from_json(arguments.spec.read_bytes())
    prefix = f"attempt-{arguments.attempt}-node-{arguments.node}-"
    scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=arguments.scratch))
    context = NodeContext(arguments.node, arguments.attempt, scratch, private, arguments.nodes_here)
    store, key = open_store(spec.store), read_address(spec.key)
    # Batch forgets a job's log streams after a week, and its log driver may drop lines, so the run keeps a copy.
    name = log_name(context.attempt, context.node)
    copy = scratch / "run" / name if isinstance(store, S3Store) else None
    log, code = Log(copy), 0
    if context.node == 0:
        main = MainNode(spec, context.attempt, store, log)
        main.coordinator.accept_from(socket.create_server((arguments.main, arguments.port)), key, context.attempt)
        supervisor = Supervisor(spec, context, store, log, Link(main.connect_own_node()))
        _on_sigterm(main.coordinator.cancel)
        own_node = in_background(supervisor.run)
        code = main.run()
        main.coordinator.dismiss()
        own_node.join(10)
    else:
        supervisor = Supervisor(
            spec, context, store, log, Link(_join(arguments.main, arguments.port, key, spec, context))
        )
        _on_sigterm(supervisor.interrupt)
        supervisor.run()
    if copy and context.node == 0:  # Its last lines, the verdict, came after its last upload.
        with contextlib.suppress(Exception):  # They are in CloudWatch too, and the result stands.
            store.put(name, copy, sha256_of(copy))
    supervisor.clean_up()
    return code


def main() -> None:
    arguments, code = _arguments(), 1
    _on_sigterm(lambda: os._exit(128 + signal.SIGTERM))  # As a container's first process, it would ignore the signal.
    if arguments.watch_stdin:
        in_background(_stop_at_end_of_stdin)
    try:
        with tempfile.TemporaryDirectory(prefix="ry-", dir=arguments.sockets, ignore_cleanup_errors=True) as private:
            code = _run(arguments, Path(private))
    except RankyardError as error:
        Log().say(str(error))
    except Exception:
        traceback.print_exc()
    sys.stdout.flush()
    os._exit(code)  # A download that is no longer wanted must not keep the node, and its bill, running.


main()
