"""The work on one node, as the main node directs it: stage, run the ranks, stop them, upload."""

import errno
import os
import queue
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..contract.failures import Failure
from ..contract.files import finished_files
from ..contract.run_folder import LOG_NAME
from ..contract.spec import GRACE_SECONDS, Spec
from ..contract.stores import S3Store, Store
from ..contract.threads import in_background
from ..errors import RankyardError
from .interfaces import interface_with
from .link import Link, Message
from .log import Log
from .mpi import Mpi
from .ranks import Ranks
from .staging import Workspace
from .uploads import RunUploader

_ORPHAN_GRACE_SECONDS = 5
_INTERFACE_VARIABLES = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "OMPI_MCA_btl_tcp_if_include")


@dataclass(frozen=True)
class NodeContext:
    """Which node this is, and where it works."""

    node: int
    attempt: int
    scratch: Path
    private: Path  # For sockets, whose paths must be short.
    nodes_here: int  # How many nodes share this machine's cores.


def failure_from(error: Exception, kind: str, doing: str, node: int) -> Failure:
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return Failure("disk", f"Node {node}'s disk filled up {doing}. Raise the pool's rootVolumeGiB.", node)
    detail = str(error) if isinstance(error, RankyardError) else f"{type(error).__name__}: {error}"
    return Failure(kind, f"Node {node} failed {doing}: {detail}", node)


def _physical_cores() -> int:
    """Cores, not vCPUs: a vCPU is often half a core, and two threads on one core slow matrix products down."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    siblings = [Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings") for cpu in os.sched_getaffinity(0)]
    return len({path.read_text() if path.exists() else path for path in siblings})


class Supervisor:
    """Runs on every node, the main one included, and acts on the messages from the coordinator."""

    def __init__(self, spec: Spec, context: NodeContext, store: Store, log: Log, link: Link) -> None:
        self._spec, self._context, self._log, self._link = spec, context, log, link
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._workspace = Workspace(spec, context.node, context.scratch, store, log)
        self._uploader = RunUploader(
            self._workspace.run_dir,
            store,
            node=context.node,
            attempt=context.attempt,
            interval=15 if isinstance(store, S3Store) else 2,
            built_in=spec.built_in,
        )
        self._socket = context.private / "ranks.sock"
        self._ranks = Ranks(self._socket, log, self._program_for, link.send)
        self._mpi: Mpi | None = None
        self._world: dict[str, str] = {}
        self._uploading = threading.Lock()
        self._launched, self._stopping = threading.Event(), threading.Event()
        self._uploaded = False

    def interrupt(self) -> None:
        """This node alone was told to stop. Safe in a signal handler."""
        self._messages.put({"type": "interrupt"})

    def run(self) -> None:
        self._link.listen(self._messages.put)
        in_background(self._guarded, self._fetch)
        in_background(self._watch_activity)
        in_background(self._upload_periodically)
        while (message := self._messages.get())["type"] not in ("leave", "lost"):
            match message["type"]:
                case "prepare":
                    in_background(self._guarded, self._prepare, message)
                case "mpirun" | "daemon" if not self._stopping.is_set():
                    self._guarded(self._start_mpi, message)
                case "interrupt":
                    self._link.send("interrupted")
                    self._finish(signal.SIGTERM, GRACE_SECONDS)
                case "stop":
                    self._finish(message["signal"], message["grace"])
        if not self._stopping.is_set():
            self._log.say(f"The main node is gone: {message.get('how')}.")
            self._finish(signal.SIGTERM, _ORPHAN_GRACE_SECONDS)
        self._ranks.release()
        if self._mpi:
            self._mpi.end()

    def clean_up(self) -> None:
        """Delete this node's working folder, unless it holds files that could not be uploaded."""
        if self._uploaded:
            shutil.rmtree(self._context.scratch, ignore_errors=True)

    def _guarded(self, work: Callable[..., None], *arguments: object) -> None:
        """Do a step of getting ready, and tell the main node if it fails."""
        try:
            work(*arguments)
        except Exception as error:
            self._link.send("failed", failure=vars(failure_from(error, "staging", "to get ready", self._context.node)))

    def _fetch(self) -> None:
        self._mpi = Mpi(self._context.private, self._log, self._link.send)
        self._workspace.fetch()
        checkpoint = self._workspace.choose_checkpoint() if self._context.node == 0 else None
        self._link.send("staged", socket=str(self._socket), checkpoint=checkpoint)

    def _prepare(self, message: Message) -> None:
        if message["checkpoint"]:
            folder, own = message["checkpoint"]
            self._workspace.use_checkpoint(folder, own)
            # The main node uploads a checkpoint from another run again, so that this run stands alone.
            if own or self._context.node != 0:
                self._uploader.skip_present_checkpoints()
        self._world = {"MASTER_ADDR": message["master_address"], "MASTER_PORT": str(message["master_port"])}
        if interface := interface_with(message["address"]):
            self._world |= dict.fromkeys(_INTERFACE_VARIABLES, interface)
        if self._mpi and self._context.nodes_here > 1:
            self._world |= self._mpi.separate_shared_memory()
        self._launched.set()
        self._link.send("ready")

    def _start_mpi(self, message: Message) -> None:
        assert self._mpi
        if message["type"] == "daemon":
            self._mpi.start_daemon(message["command"])
        else:
            apart = not self._world["MASTER_ADDR"].startswith("127.")
            interface = interface_with(self._world["MASTER_ADDR"]) if apart else None
            self._mpi.start_mpirun(message["sockets"], self._spec.ranks_per_node, interface)

    def _program_for(self, rank: int) -> Message:
        """The command, folder and environment that a rank's shim is to start."""
        spec, context = self._spec, self._context
        cores = _physical_cores()
        share = min(cores / context.nodes_here, spec.cpus or cores) / spec.ranks_per_node
        defaults = {
            "OMP_NUM_THREADS": max(1, int(share)),
            "PYTHONUNBUFFERED": 1,
            "PYTHONFAULTHANDLER": 1,  # Prints every thread's stack on the SIGABRT that ends a stall.
            "TMPDIR": tempfile.gettempdir(),
        }
        identity = {
            "RANK": rank,
            "WORLD_SIZE": spec.world_size,
            "LOCAL_RANK": rank % spec.ranks_per_node,
            "LOCAL_WORLD_SIZE": spec.ranks_per_node,
            "RANKYARD_RUN_ID": spec.run_id,
            "RANKYARD_ATTEMPT": context.attempt,
            "RANKYARD_NODE": context.node,
            "RANKYARD_NODES": spec.nodes,
        }
        variables = {
            **defaults,
            **os.environ,
            **self._world,
            **spec.environment,
            **self._workspace.variables,
            **identity,
        }
        return {
            "command": [sys.executable, *spec.command[1:]] if spec.built_in else spec.command,
            "folder": str(self._workspace.source_dir),
            "environment": {name: str(value) for name, value in variables.items()},
        }

    def _watch_activity(self) -> None:
        """Tell the main node of output, new files and uploads, as a run with none of them has stalled."""
        self._launched.wait()
        seen: object = []
        checked = time.monotonic()
        while not self._stopping.wait(min(self._spec.stall_timeout / 4, 10)):
            folders = [self._workspace.run_dir, self._context.scratch / "prepared"]
            files = [item for each in folders for item in finished_files(each).items() if not LOG_NAME.match(item[0])]
            if files != seen or self._ranks.last_output > checked or self._is_uploading():
                self._link.send("active")
            seen, checked = files, time.monotonic()

    def _is_uploading(self) -> bool:
        return any(uploader.sending for uploader in (self._uploader, *self._workspace.prepared))

    def _upload(self, final: bool) -> None:
        with self._uploading:
            for uploader in (self._uploader, *self._workspace.prepared):
                uploader.upload(final)

    def _upload_periodically(self) -> None:
        self._launched.wait()
        pause = 0.5
        while not self._stopping.wait(pause):
            began = time.monotonic()
            try:
                self._upload(final=False)
                pause = min(0.5 + 4 * (time.monotonic() - began), 5)  # Looking through many files is not free.
            except Exception as error:
                self._log.say(f"An upload failed, and will be tried again: {error}")
                pause = 15

    def _finish(self, number: int, grace: float) -> None:
        if self._stopping.is_set():
            return
        self._stopping.set()
        if self._mpi:
            self._mpi.quiet = True
        self._ranks.stop(number, grace)
        try:
            if self._launched.is_set():  # Until then the folder holds only what was being restored.
                self._upload(final=True)
            self._uploaded = True
            self._link.send("finished", failure=None)
        except Exception as error:
            failure = failure_from(error, "upload", "to upload its files", self._context.node)
            self._log.say(failure.message)
            self._link.send("finished", failure=vars(failure))
