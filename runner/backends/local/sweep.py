"""Reconciles a sweep on this machine, with the controller's own function.

`python -m rankyard.runner.backends.local.sweep FOLDER LOCK [--watch-stdin]` outlives a client that detaches.
"""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

from ...contract.control.ledger import Outcome
from ...contract.control.sweeps import SweepRecord, TrialEntry, trial_location
from ...contract.metrics.score import read_metric
from ...contract.run.attempts import last_warnings
from ...contract.run.failures import Failure, FailureKind
from ...contract.run.layout import WINNER, WORK
from ...contract.storage.stores import FolderStore
from ...contract.system.threads import in_background
from ...controller.notify import Notification
from ...controller.sweeps import TrialReport, reconcile_sweep
from .dependencies import LOOK_SECONDS, LocalNotifier, outcome_in


class TrialsInFolder:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def report(self, sweep: SweepRecord, trial: TrialEntry, now: float) -> TrialReport:
        folder = trial_location(self._folder, trial.id)
        if (outcome := outcome_in(folder)) is None:
            return TrialReport()
        store = FolderStore(Path(folder))
        return TrialReport(outcome, None, read_metric(store, sweep.ranked_by), last_warnings(store))

    def outcome_of(self, folder: str) -> Outcome | None:
        return outcome_in(folder)

    def is_prepared(self, folder: str) -> bool:
        return True  # Here the ranks of all trials share one cache, with a lock.


def main(folder: str, lock: str, *flags: str) -> None:
    store = FolderStore(Path(folder))
    notifier = LocalNotifier(SweepRecord.require(store).notify)

    def cancel(reason: str) -> None:
        SweepRecord.update(store, lambda sweep: sweep.end(Failure(FailureKind.CANCELLED, reason)))

    def cancel_when_the_client_goes() -> None:
        os.read(0, 1)
        cancel("Cancelled, because the command that started it has gone.")

    signal.signal(signal.SIGTERM, lambda *_: in_background(cancel, "Cancelled by SIGTERM."))
    if "--watch-stdin" in flags:
        in_background(cancel_when_the_client_goes)
    while not (sweep := reconcile_sweep(store, TrialsInFolder(folder), time.time())).outcome:
        time.sleep(LOOK_SECONDS)
    if sweep.winner:
        (store.folder / WINNER).symlink_to(sweep.winner)
    notifier.tell(store, lambda: Notification.of_sweep(sweep, store))
    shutil.rmtree(store.folder / WORK)


if __name__ == "__main__":
    main(*sys.argv[1:])
