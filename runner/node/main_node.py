"""What only the main node does around an attempt: keep the run's limits, write its record, and ask for a retry."""

import contextlib
import os
import socket
import threading
import time
from dataclasses import replace

from ..contract.attempts import Attempt, read_attempts
from ..contract.bootstrap import RETRY_EXIT_CODE
from ..contract.checkpoints import newest_step
from ..contract.failures import Failure
from ..contract.losses import earlier_losses
from ..contract.membership import Membership
from ..contract.run_folder import LOCK, RESERVE
from ..contract.spec import Spec
from ..contract.stores import FolderStore, Store, store_holding
from ..contract.threads import in_background
from .batch_nodes import watch_missing_nodes
from .coordinator import Coordinator
from .host import boot_time
from .limits import remaining
from .link import Link
from .log import Log
from .monitor import Monitor
from .traceback_requests import TracebackRequests

_RESERVE_BYTES = 256 << 10


class MainNode:
    def __init__(self, spec: Spec, attempt: int, store: Store, log: Log, jobs_first_attempt: int = 1) -> None:
        """`jobs_first_attempt` is higher in a job that has taken the place of another."""
        self._spec, self._store, self._log = spec, store, log
        self._earlier = [each for each in read_attempts(store) if spec.first_attempt <= each.attempt < attempt]
        self._record = Attempt(attempt, time.time(), time.time(), first_step=newest_step(store), nodes=spec.nodes)
        self._record.warnings = earlier_losses(self._earlier)
        self._record.booted = boot_time() if spec.on_batch else None
        self._saving = threading.Lock()
        self._save()
        if isinstance(store, FolderStore):
            with contextlib.suppress(OSError):  # On a disk that is full already, the attempt fails and says so.
                store.write(RESERVE, os.urandom(_RESERVE_BYTES))
        faulty_hosts = {each.faulty_host for each in self._earlier if each.faulty_host}
        # What other jobs spent, at other prices and sizes, only the ledger knows.
        in_this_job = [each for each in self._earlier if each.attempt >= jobs_first_attempt]
        self.coordinator = Coordinator(
            spec, log, None if spec.min_nodes else remaining(spec, in_this_job), faulty_hosts
        )
        self._monitor, self._tracebacks = Monitor(spec, attempt, store), TracebackRequests(spec, store)
        self.coordinator.receivers = {"sample": self._monitor.receive, "tracebacks": self._tracebacks.receive}

    def connect_own_node(self) -> Link:
        """A link for this node's own supervisor, which joins like any other."""
        ours, theirs = (Link(end, self._spec.timeouts.silence) for end in socket.socketpair())
        self.coordinator.add(0, ours, "127.0.0.1", "127.0.0.1")
        return theirs

    def run(self) -> int:
        """Run the attempt and record it. Returns the node's exit code, which is all that Batch sees."""
        in_background(self._keep_record_fresh)
        in_background(self._watch_for_cancel)
        in_background(self._monitor.run, self.coordinator.wind_down)
        in_background(self._tracebacks.run, self.coordinator.broadcast)
        if self._spec.on_batch and not self._spec.min_nodes:
            in_background(watch_missing_nodes, self.coordinator, self._log.say)
        failure = self.coordinator.run(self._note_join, self._note_launch)
        failure = failure and self._log.redact_failure(failure)  # It may quote a file's name.
        self._monitor.stop()
        if self._spec.min_nodes:
            return self._close_generation(failure)
        retry = bool(failure and failure.worth_a_retry and not self._record.cancelled)
        if failure and retry and self._made_no_progress_twice():
            note = "Two attempts in a row added no checkpoint, so there will be no more."
            failure, retry = replace(failure, message=f"{failure.message} {note}"), False
        recorded = self._record_end(failure)
        if retry:
            return RETRY_EXIT_CODE
        return 0 if recorded and not failure else 1

    def _close_generation(self, failure: Failure | None) -> int:
        """In an elastic run the membership record decides what follows, and the verdict counts only there."""
        if not self._record_end(failure):
            return RETRY_EXIT_CODE
        record = self._record

        def close(membership: Membership) -> None:
            if record.faulty_host and record.faulty_host not in membership.faulty_hosts:
                membership.faulty_hosts.append(record.faulty_host)
            membership.close(record.attempt, failure, self.coordinator.gone_nodes(), self._spec)

        Membership.update(self._store, close)
        return 0

    def _record_end(self, failure: Failure | None) -> bool:
        record = self._record
        if isinstance(self._store, FolderStore):
            (self._store.folder / RESERVE).unlink(missing_ok=True)
        with self._saving:
            record.finish(failure, time.time())
            record.warnings = [*record.warnings, *map(self._log.redact, self.coordinator.warnings)]
            # On a stack the next attempt may get another instance. Here there is only this machine.
            if failure and failure.kind == "gpu" and failure.node is not None and self._spec.on_batch:
                record.faulty_host = self.coordinator.boot_id(failure.node)
        try:
            self._save()
        except Exception as error:
            self._log.say(f"The attempt's record could not be stored: {error}")
            return False
        finally:
            state = "was interrupted" if failure and failure.is_interruption else record.state
            self._log.say(f"Attempt {record.attempt} {state}. {failure.message if failure else ''}".strip())
        return True

    def _made_no_progress_twice(self) -> bool:
        with contextlib.suppress(Exception):  # If the store cannot be reached, another attempt may yet reach it.
            return bool(self._earlier) and newest_step(self._store) == self._earlier[-1].first_step
        return False

    def _watch_for_cancel(self) -> None:
        """A request in the store gives the nodes time to save, where Batch's own way of ending a job allows 30 s."""
        if not self._spec.stop_request:
            return
        store, name = store_holding(self._spec.stop_request)
        while True:
            with contextlib.suppress(Exception):  # If no answer comes, the client ends the job in Batch's way.
                if isinstance(self._store, FolderStore):
                    os.utime(self._store.folder / LOCK)  # The scheduler takes a main node that stops this for frozen.
                if not self._record.cancelled and (reason := store.read(name)) is not None:
                    self._record.cancelled = time.time()
                    self.coordinator.cancel(reason.decode(errors="replace") or "The run was stopped.")
                    self._save()
            time.sleep(0.1 if isinstance(store, FolderStore) else 2)

    def _note_join(self) -> None:
        self._record.joined = time.time()

    def _note_launch(self) -> None:
        self._record.launched = time.time()
        in_background(self._try_to_save)

    def _save(self) -> None:
        with self._saving:
            self._record.updated = self._record.ended or time.time()
            self._record.save(self._store)

    def _keep_record_fresh(self) -> None:
        while not self._record.ended:
            time.sleep(self._spec.timeouts.record)
            self._try_to_save()

    def _try_to_save(self) -> None:
        with contextlib.suppress(Exception):  # The next one will do.
            self._save()
