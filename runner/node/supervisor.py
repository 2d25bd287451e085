"""The work on one node, as the main node directs it: stage, run the ranks, stop them, upload."""

import contextlib
import errno
import os
import queue
import shutil
import signal
import threading
import time
from collections.abc import Callable

from ..contract.job import spot_host
from ..contract.job.spec import Spec
from ..contract.job.timeouts import SHUTDOWN_SECONDS
from ..contract.run.failures import Failure, FailureKind
from ..contract.run.layout import METRICS, TIMES_VARIABLE
from ..contract.run.tracebacks import Traceback
from ..contract.storage.stores import Store, is_transient
from ..contract.system.ports import reserve_port
from ..contract.system.processes import kill_descendants
from ..contract.system.threads import in_background
from ..contract.text import some_of
from ..errors import RankyardError
from .cluster.interfaces import interface_with
from .cluster.link import Link, Message
from .context import NodeContext, Peers, from_host, this_host
from .inspect.gpus import check_gpus
from .inspect.sampler import Sampler, times_file
from .inspect.shell_server import ShellServer
from .inspect.tracebacks import TracebackCollector
from .logs.log import Log
from .outputs.sync import Saver
from .ranks.command import rank_program
from .ranks.hook import Hook
from .ranks.mpi import Mpi
from .ranks.ranks import Ranks
from .staging.workspace import Workspace


def staging_failure(error: Exception, node: int) -> Failure:
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return Failure(
            FailureKind.DISK, f"Node {node}'s disk filled up as it got ready. Raise the pool's rootVolumeGiB.", node
        )
    detail = str(error) if isinstance(error, RankyardError) else f"{type(error).__name__}: {error}"
    kind = FailureKind.TRANSPORT if is_transient(error) else FailureKind.STAGING
    return Failure(kind, f"Node {node} failed to get ready: {detail}", node)


class Supervisor:
    """Runs on every node, the main one included, and acts on the messages from the coordinator."""

    def __init__(self, spec: Spec, context: NodeContext, store: Store, log: Log, link: Link) -> None:
        self._spec, self._context, self._log, self._link = spec, context, log, link
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._workspace = Workspace(spec, context, store, log)
        self.saver = Saver(spec, context, self._workspace, store, log, link.send)
        self._socket = context.private / "ranks.sock"
        self._hook = Hook(context.private)
        metrics = self._workspace.run_dir / METRICS
        self._ranks = Ranks(
            self._socket, log, self._hook, self._program_for, link.send, metrics, self.saver.note_trouble
        )
        self._sampler = Sampler(spec, context, self._ranks, log)
        self._collector = TracebackCollector(context.node, self._hook, log)
        self._shells = ShellServer(context, store, log, self._shell_surroundings)
        self._reading_tracebacks = threading.Lock()
        self._mpi: Mpi | None = None
        self._peers: Peers | None = None
        self._finishing: threading.Thread | None = None
        self._out_of_time = threading.Event()
        self._stored_everything = False
        self.has_lost_main = False

    def interrupt(self) -> None:
        """This node alone was told to stop. This is safe to call in a signal handler."""
        self._messages.put({"type": "interrupt"})

    def run(self) -> None:
        self._link.listen(self._messages.put)
        self._link.send("host", **this_host())
        in_background(self._guarded, self._fetch)
        if self._spec.min_nodes:
            in_background(self._watch_for_notice)
        is_dismissed = is_finished = False
        while not (is_dismissed and is_finished):
            message = self._messages.get()
            match message["type"]:
                case "prepare":
                    in_background(self._guarded, self._prepare, message)
                case "mpirun" | "daemon" if not self._finishing:
                    self._guarded(self._start_mpi, message)
                case "wanted":
                    self.saver.run.held.want(message["paths"])
                case "tracebacks":
                    in_background(self._send_tracebacks, message["request"])
                case "interrupt":
                    self._link.send("interrupted")
                    in_background(self._give_up_after, SHUTDOWN_SECONDS)
                    self._begin_to_finish(signal.SIGTERM, self._spec.timeouts.grace)
                case "stop":
                    self._begin_to_finish(
                        message["signal"], message["grace"], message["succeeded"], message["tracebacks"]
                    )
                case "claim" | "claimed" | "release":
                    self.saver.run.owners.receive(message)
                case "give_up":
                    self._give_up_after(0)
                case "finished":
                    is_finished = True
                case "leave" | "lost":
                    self.has_lost_main |= message["type"] == "lost" and not is_dismissed
                    is_dismissed = True
                    self.saver.run.owners.receive(message)
                    if not self._finishing:
                        self._log.say(f"The main node is gone: {message.get('how')}.")
                    self._begin_to_finish(signal.SIGTERM, self._spec.timeouts.fault_grace)
        self._ranks.release()
        if self._mpi:
            self._mpi.end()

    def clean_up(self) -> None:
        """End any shells, and delete this node's folder. On this machine, files that could not be stored stay."""
        self._shells.close()
        context = self._context
        if not self._stored_everything and not self._spec.on_batch:
            with contextlib.suppress(OSError):
                (kept := context.place.with_name(f"attempt-{context.attempt}-node-{context.node}")).mkdir()
                for folder in (self._workspace.run_dir, self._workspace.source_dir):
                    folder.replace(kept / folder.name)
        elif not self._spec.min_nodes:
            shutil.rmtree(context.place.resolve(), ignore_errors=True)

    def _guarded(self, work: Callable[..., None], *arguments: object) -> None:
        """Do a step of getting ready, and tell the main node if it fails."""
        try:
            work(*arguments)
        except Exception as error:
            self._link.send("failed", failure=vars(staging_failure(error, self._context.node)))

    def _fetch(self) -> None:
        self._shells.open()
        self._hook.install()
        if failure := check_gpus(self._spec, self._context.node, self._log):
            self._link.send("failed", failure=vars(failure))
            return
        in_background(self._sampler.run, self._link.send)
        self._mpi = Mpi(self._context.private, self._log, self._link.send)
        self._workspace.fetch()
        shared = self._workspace.decide_for_all() if self._context.node == 0 else None
        ports = [reserve_port() for _ in range(1 + self._spec.ranks_per_node)]
        self._link.send("staged", socket=str(self._socket), ports=ports, shared=shared)

    def _prepare(self, message: Message) -> None:
        workspace = self._workspace
        workspace.follow(message["shared"])
        if checkpoint := message["shared"]["checkpoint"]:
            # The main node sends a checkpoint from another run again, so that this run stands alone.
            is_stored = checkpoint["own"] or self._context.node != 0
            self.saver.run.note_restored(workspace.restored_checkpoints, is_stored=is_stored)
        elif (
            self._context.node == 0
            and self._context.attempt > self._spec.first_attempt
            and not workspace.plain.restored
        ):
            self.saver.warn(
                f"Attempt {self._context.attempt} started from nothing, as no earlier one stored a whole checkpoint."
            )
        self.saver.run.plain.note_restored(workspace.plain.index, workspace.plain.restored)
        if workspace.plain.lost:
            self.saver.warn(f"These files were deleted from the run's folder: {some_of(workspace.plain.lost)}.")
        self._peers = Peers(**message["peers"])
        self.saver.start()
        in_background(self._watch_activity)
        in_background(self._watch_for_leader)
        self._link.send("ready")

    def _start_mpi(self, message: Message) -> None:
        assert self._mpi and self._peers
        if message["type"] == "daemon":
            self._mpi.start_daemon(message["command"])
        else:
            address = self._peers.addresses[0]
            interface = None if address.startswith("127.") else interface_with(address)
            self._mpi.start_mpirun(message["sockets"], self._spec.ranks_per_node, interface)

    def _program_for(self, rank: int) -> Message:
        assert self._mpi and self._peers
        program = rank_program(
            self._spec,
            self._context,
            self._peers,
            rank,
            folder=self._workspace.source_dir,
            mpi=self._mpi.rank_variables(self._context.nodes_here, self._peers.addresses[0], self._peers.master_port),
            staged=self._workspace.variables | {TIMES_VARIABLE: str(times_file(self._context, rank))},
        )
        if environment := program.get("environment"):
            environment["PYTHONPATH"] = self._hook.search_path(environment.get("PYTHONPATH"))
        return program

    def _shell_surroundings(self) -> Message:
        """The folder and the variables of this node's first rank, as far as they are known yet."""
        program = self._program_for(self._context.node * self._spec.ranks_per_node) if self._peers else {}
        variables = program.get("environment") or {**os.environ, **self._workspace.variables}
        return {
            "folder": str(self._workspace.source_dir),
            "environment": {name: value for name, value in variables.items() if value is not None},
            "note": "" if "environment" in program else "The ranks have not started, so their variables are not set.",
        }

    def _tracebacks(self) -> list[Traceback]:
        with self._reading_tracebacks:
            return self._collector.collect(self._ranks.pids())

    def _send_tracebacks(self, request: str) -> None:
        self._link.send("tracebacks", request=request, tracebacks=[vars(each) for each in self._tracebacks()])

    def _watch_activity(self) -> None:
        """Tell the main node of output, new files and uploads, as a run with none of them has stalled."""
        checked = time.monotonic()
        while not self._finishing:
            time.sleep(min(self._spec.stall_timeout / 4, 10))
            if max(self._ranks.last_output, self.saver.last_activity) > checked:
                self._link.send("active")
            checked = time.monotonic()

    def _watch_for_leader(self) -> None:
        """A program may take a few steps alone before it joins the others, so it is given some time."""
        patience = self._spec.timeouts.alone
        while (self._hook.seconds_as_leader() or 0) < patience:
            time.sleep(patience / 10)
        self._link.send("leads")

    def _watch_for_notice(self) -> None:
        while from_host(spot_host.NOTICE) is None:
            time.sleep(0.2)
        self._log.say("AWS is taking this Spot instance back within two minutes, so the ranks are told to save.")
        self._link.send("notice")

    def _give_up_after(self, seconds: float) -> None:
        time.sleep(seconds)
        self._out_of_time.set()

    def _begin_to_finish(
        self, number: int, grace: float, succeeded: bool = False, log_tracebacks: bool = False
    ) -> None:
        if not self._finishing:
            self._finishing = in_background(self._finish, number, grace, succeeded, log_tracebacks)

    def _finish(self, number: int, grace: float, succeeded: bool, log_tracebacks: bool) -> None:
        node, account = self._context.node, {}
        try:
            if log_tracebacks:
                self._log.say("\n".join(map(str, self._tracebacks())))
            self._stop_ranks(number, grace)
            ended_well = succeeded or self._ranks.have_all_succeeded()
            upload = in_background(lambda: self.saver.upload_last(succeeded=succeeded, ended_well=ended_well))
            while upload.is_alive() and not self._out_of_time.is_set():
                upload.join(0.1)
            failure = self.saver.failure(succeeded=succeeded, out_of_time=upload.is_alive())
            account = self.saver.account()
        except Exception as error:
            failure = Failure(
                FailureKind.UPLOAD, f"Node {node} could not store its files. {type(error).__name__}: {error}", node
            )
        if failure:
            self._log.say(failure.message)
        self._stored_everything = failure is None
        if node != 0 and not self._out_of_time.is_set():  # The main node's log goes after the attempt's outcome.
            self.saver.upload_log()
        self._link.send("finished", failure=vars(failure) if failure else None, account=account)
        self._messages.put({"type": "finished"})

    def _stop_ranks(self, number: int, grace: float) -> None:
        if self._mpi:
            self._mpi.quiet = True
        self.saver.note_trouble()
        self._ranks.stop(number, grace)
        kill_descendants(spare=self._mpi.pids if self._mpi else ())  # What the ranks left behind may still be writing.
        self.saver.stop()
        self._link.send("stopped", leads=self._hook.seconds_as_leader() is not None)
