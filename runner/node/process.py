"""What every process of a node does around its work: read its flags, adopt orphans, and exit whatever happens."""

import argparse
import contextlib
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from ..contract.job.bootstrap import RETRY_EXIT_CODE
from ..contract.job.spec import Spec
from ..contract.run.shells import PRIVATE_PREFIX
from ..contract.storage.stores import Store, is_transient, open_store
from ..contract.system.ports import JOIN_PORT
from ..contract.system.processes import adopt_orphans, kill_descendants, reap_orphans
from ..contract.system.threads import in_background
from ..errors import RankyardError
from .logs.log import Log


@dataclass(frozen=True)
class NodeProcess:
    flags: argparse.Namespace
    spec: Spec
    store: Store  # The run's folder.
    private: Path  # A folder for sockets, whose paths must be short.


def flag_parser() -> argparse.ArgumentParser:
    """The defaults are what Batch gives a node."""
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
    return parser


def on_sigterm(stop: Callable[[], None]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: stop())


def _stop_at_end_of_stdin() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def run_process(parser: argparse.ArgumentParser, work: Callable[[NodeProcess], int]) -> NoReturn:
    flags, code = parser.parse_args(), 1
    # As a container's first process, it would ignore the signal. Nothing has run yet, so another attempt may.
    on_sigterm(lambda: os._exit(RETRY_EXIT_CODE))
    if flags.watch_stdin:
        in_background(_stop_at_end_of_stdin)
    adopt_orphans()
    in_background(reap_orphans)
    try:
        spec = Spec.from_json(flags.spec.read_bytes())
        with tempfile.TemporaryDirectory(prefix=PRIVATE_PREFIX, dir=flags.sockets, ignore_cleanup_errors=True) as own:
            code = work(NodeProcess(flags, spec, open_store(spec.store), Path(own)))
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
