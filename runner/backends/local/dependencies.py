"""What the controller does around a run on a stack, for one on this machine: hold it, and tell how it ended."""

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ...contract.control.dependencies import DELETED, Dependencies
from ...contract.control.ledger import Outcome
from ...contract.control.notifications import WEBHOOK_VARIABLE
from ...contract.control.sweeps import SweepRecord
from ...contract.run.failures import Failure, FailureKind
from ...contract.run.layout import RECORD_NAME, STOP_REQUEST, WAITING
from ...contract.run.record import RunRecord
from ...contract.storage.stores import FolderStore
from ...controller.notify import Notification, deliver, post
from .locks import is_locked
from .watcher import FolderWatcher

LOOK_SECONDS = 0.25
_PAUSE_SECONDS = 2


def read_sweep(folder: Path) -> SweepRecord | None:
    """The sweep's record. If its process has gone without an outcome, this gives it one."""
    is_running = is_locked(folder)
    if (sweep := SweepRecord.read(FolderStore(folder))) and not is_running and not sweep.outcome:
        of_a_copy = Failure(
            FailureKind.UNKNOWN, f"This copy does not say how it ended. Ask the stack: rankyard status {sweep.id}"
        )
        sweep.ending = (
            of_a_copy if sweep.stack else Failure(FailureKind.LOST, "The process that ran the sweep has gone.")
        )
        sweep.outcome = Outcome(0, sweep.ending)
    return sweep


def outcome_in(folder: str) -> Outcome | None:
    """How the run or the sweep in a folder ended. None if it is not over."""
    store = FolderStore(Path(folder))
    if is_locked(store.folder):
        return None
    if sweep := read_sweep(store.folder):
        return sweep.outcome
    if (content := store.read(RECORD_NAME)) is None:
        return DELETED
    status = FolderWatcher(store, RunRecord.from_json(content, folder)).status()
    return Outcome(status.attempt, status.failure) if status.finished else None


def wait_for_dependencies(
    store: FolderStore, run_id: str, after: Mapping[str, str], sweep: str | None
) -> Failure | None:
    """Returns why the run is never to start, if it is not."""
    told = None
    while True:
        if sweep:
            others = Dependencies.on_sweep(read_sweep(Path(sweep)), run_id)
        else:
            others = Dependencies.on_runs({each: outcome_in(folder) for each, folder in after.items()})
        if (reason := store.read(STOP_REQUEST)) is not None:
            others = Dependencies(
                ending=Failure(FailureKind.CANCELLED, reason.decode(errors="replace") or "It was stopped.")
            )
        if not others.waits_for:
            return others.ending
        if others.waits_for != told:
            store.write(WAITING, json.dumps(told := others.waits_for).encode())
        time.sleep(LOOK_SECONDS)


def stop_with_sweep(sweep: str, cancel: Callable[[str], None]) -> None:
    while not ((record := read_sweep(Path(sweep))) and record.ending):
        time.sleep(LOOK_SECONDS)
    cancel(record.ending.message)


class LocalNotifier:
    """Sends notifications. The webhook's address leaves the environment, where the ranks would inherit it."""

    def __init__(self, recipients: Sequence[str]) -> None:
        self._recipients, self._address = recipients, os.environ.pop(WEBHOOK_VARIABLE, "")

    def tell(self, store: FolderStore, describe: Callable[[], Notification]) -> None:
        while not deliver(store, self._recipients, lambda _: post(self._address, describe()), pause=_PAUSE_SECONDS):
            time.sleep(_PAUSE_SECONDS)
