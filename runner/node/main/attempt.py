"""What only the main node does around an attempt: keep its record, and watch for a request to stop."""

import contextlib
import os
import socket
import threading
import time

from ...contract.job.spec import Spec
from ...contract.run.attempts import Attempt, earlier_losses, read_attempts
from ...contract.run.checkpoints import newest_step
from ...contract.run.failures import Failure, FailureKind
from ...contract.run.index import last_to_save
from ...contract.run.layout import LOCK, RESERVE
from ...contract.storage.stores import FolderStore, Store, store_holding
from ...contract.system.threads import in_background
from ..cluster.link import Link
from ..context import boot_time
from ..logs.log import Log
from ..outputs.warnings import settle_files
from .coordinator import Coordinator
from .traceback_requests import TracebackRequests
from .usage import Monitor

_RESERVE_BYTES = 256 << 10


class MainAttempt:
    def __init__(self, spec: Spec, attempt: int, store: Store, log: Log) -> None:
        self._spec, self._store, self.log = spec, store, log
        self.earlier = [each for each in read_attempts(store) if spec.first_attempt <= each.attempt < attempt]
        self.record = Attempt(attempt, time.time(), time.time(), first_step=newest_step(store), nodes=spec.nodes)
        self.record.warnings = earlier_losses(spec, self.earlier)
        self.record.booted = boot_time() if spec.on_batch else None
        self._saving = threading.Lock()
        self._save()
        if isinstance(store, FolderStore):
            with contextlib.suppress(OSError):  # On a disk that is full already, the attempt fails and says so.
                store.write(RESERVE, os.urandom(_RESERVE_BYTES))
        faulty_hosts = {each.faulty_host for each in self.earlier if each.faulty_host}
        self.coordinator = Coordinator(spec, log, faulty_hosts)
        self._monitor, self._tracebacks = Monitor(spec, attempt, store, log), TracebackRequests(spec, store, log)
        self.coordinator.receivers = {"sample": self._monitor.receive, "tracebacks": self._tracebacks.receive}

    def connect_own_node(self) -> Link:
        """A link for this node's own supervisor, which joins like any other."""
        ours, theirs = (Link(end, self._spec.timeouts.silence) for end in socket.socketpair())
        self.coordinator.add(0, ours, "127.0.0.1", "127.0.0.1")
        return theirs

    def run(self) -> Failure | None:
        """Run the attempt, until every node has stored its files."""
        in_background(self._keep_record_fresh)
        in_background(self._watch_for_cancel)
        in_background(self._monitor.run, self.coordinator.drain)
        in_background(self._tracebacks.run, self.coordinator.broadcast)
        failure = self.coordinator.run(self._note_join, self._note_launch)
        self._monitor.stop()
        with self.log.tolerating("compare the nodes' files"):
            self.coordinator.warn(settle_files(self._spec, self._store))
        return failure and self.log.redact_failure(failure)  # It may quote a file's name.

    def record_end(self, failure: Failure | None) -> bool:
        """Returns whether the record could be stored."""
        record = self.record
        if isinstance(self._store, FolderStore):
            (self._store.folder / RESERVE).unlink(missing_ok=True)
        with self._saving:
            record.finish(failure, time.time())
            record.warnings = [*record.warnings, *map(self.log.redact, self.coordinator.warnings)]
            # On a stack the next attempt may get another instance. Here there is only this machine.
            if failure and failure.kind == FailureKind.GPU and failure.node is not None and self._spec.on_batch:
                record.faulty_host = self.coordinator.boot_id(failure.node)
        try:
            self._save()
        except Exception as error:
            self.log.say(f"The attempt's record could not be stored: {error}")
            return False
        finally:
            state = "was interrupted" if failure and failure.is_interruption else record.state
            if failure or self._spec.on_batch:  # There someone may read the log with no client to say it.
                self.log.say(f"Attempt {record.attempt} {state}. {failure.message if failure else ''}".strip())
        return True

    def made_no_progress_twice(self) -> bool:
        with contextlib.suppress(Exception):  # If the store cannot be reached, another attempt may yet reach it.
            if self.earlier and (step := newest_step(self._store)) == self.earlier[-1].first_step:
                return step is not None or last_to_save(self._store) < self.earlier[-1].attempt
        return False

    def _watch_for_cancel(self) -> None:
        """A request in the store gives the nodes time to save, where Batch's own way of ending a job allows 30 s."""
        if not self._spec.stop_request:
            return
        store, name = store_holding(self._spec.stop_request)
        while True:
            with self.log.tolerating("show the scheduler that it is alive"):
                if isinstance(self._store, FolderStore):
                    os.utime(self._store.folder / LOCK)  # The scheduler takes a main node that stops this for frozen.
            with self.log.tolerating("look for a request to stop"):  # The client then ends the job in Batch's way.
                if not self.record.cancelled and (reason := store.read(name)) is not None:
                    self.record.cancelled = time.time()
                    self.coordinator.cancel(reason.decode(errors="replace") or "The run was stopped.")
                    self._save()
            time.sleep(0.1 if isinstance(store, FolderStore) else 2)

    def _note_join(self) -> None:
        self.record.joined = time.time()

    def _note_launch(self) -> None:
        self.record.launched = time.time()
        in_background(self._try_to_save)

    def _save(self) -> None:
        with self._saving:
            self.record.updated = self.record.ended or time.time()
            self.record.save(self._store)

    def _keep_record_fresh(self) -> None:
        while not self.record.ended:
            time.sleep(self._spec.timeouts.record)
            self._try_to_save()

    def _try_to_save(self) -> None:
        with self.log.tolerating("store the attempt's record"):
            self._save()
