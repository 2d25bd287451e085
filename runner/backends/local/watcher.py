"""Watches a run through its folder on this machine."""

import contextlib
import getpass
import json
import socket
from dataclasses import replace

from ...contract.control.ledger import Ledger
from ...contract.control.membership import Membership
from ...contract.run.attempts import Attempt, read_attempts
from ...contract.run.failures import LAST_LINES, Failure, FailureKind, RunState
from ...contract.run.layout import STOP_REQUEST, WAITING, WORK
from ...contract.run.record import RunRecord
from ...contract.storage.stores import FolderStore
from ..logs import LogReader
from ..status import Status
from .locks import is_locked


def local_user() -> str:
    return f"{getpass.getuser()}@{socket.gethostname()}"


class FolderWatcher:
    """A run in a folder: one that runs or ran here, or a copy of one from a stack."""

    def __init__(self, store: FolderStore, record: RunRecord) -> None:
        self._store, self._record, self._work = store, record, store.folder / WORK
        self.stop_request = str(store.folder / STOP_REQUEST)

    def _is_running(self) -> bool:
        return is_locked(self._store.folder)

    def status(self) -> Status:
        running = self._is_running()
        if running and (waiting := self._store.read(WAITING)):
            return Status.waiting_for(json.loads(waiting), self._record.sweep)
        attempts = [each for each in read_attempts(self._store) if each.attempt >= self._record.first_attempt]
        if (ledger := Ledger.read(self._store)) is None:
            last = attempts[-1].attempt if attempts else self._record.first_attempt
            return Status(RunState.RUNNING, attempt=last) if running else self._by_attempts(attempts)
        membership = Membership.read(self._store) or Membership(self._record.first_attempt - 1)
        if running:
            status = Status.of_members(ledger, membership, self._record.min_nodes or 1)
            status = replace(status, state=RunState.RUNNING)
        elif outcome := ledger.outcome or membership.outcome:
            status = Status.by_outcome(outcome)
        else:
            status = self._by_attempts(attempts)
        # A copy may have been made before a controller saw the last job end.
        for entry in [] if self._record.min_nodes else ledger.live:
            entry.add_attempts(attempts)
        return status.with_ledger(ledger, max((each.updated for each in attempts), default=0))

    def _by_attempts(self, attempts: list[Attempt]) -> Status:
        status, last = Status.of_stored_attempts(self._record, self._store), attempts[-1] if attempts else None
        if status and status.failure and status.failure.kind == FailureKind.UNKNOWN:
            return status
        if self._record.batch and (not last or not last.ended or (last.failure and last.failure.is_interruption)):
            message = f"This copy does not say how the run ended. Ask the stack: rankyard status {self._record.id}"
            return Status.failed(Failure(FailureKind.UNKNOWN, message), len(attempts))
        if status:
            return status
        lines = (self._store.read(f"{WORK}/scheduler.log") or b"").decode(errors="replace").splitlines()
        return Status.failed(
            Failure(FailureKind.START, "The run ended before any node started.", lines=lines[-LAST_LINES:]), 0
        )

    def why_queued(self) -> str:
        return self.status().reason

    def keep_limits(self) -> None:
        """Its scheduler does."""

    def logs(self, node: int | None, attempt: int | None) -> LogReader:
        return LogReader(self._store, node, attempt, is_over=lambda: not self._is_running())

    def cancel(self, reason: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # It has just ended.
            draft = self._work / "cancel.tmp"
            draft.touch()
            with contextlib.suppress(OSError):  # On a full disk, an empty file says enough.
                draft.write_text(reason)
            draft.replace(self.stop_request)

    def resize(self, nodes: int) -> None:
        Ledger.update(self._store, lambda ledger: ledger.resize(nodes))

    def caller(self) -> str:
        return local_user()
