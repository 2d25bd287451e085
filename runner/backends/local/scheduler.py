"""Does for a run on this machine what Batch does on AWS: start the nodes, stop them after the main one, try again.

`python -m rankyard.runner.backends.local.scheduler FOLDER LOCK [--watch-stdin]` outlives a client that detaches.
"""

import contextlib
import copy
import os
import shutil
import signal
import sys
import time
from collections import deque
from pathlib import Path

from ...contract.control.ledger import Ledger, Outcome
from ...contract.job.bootstrap import RETRY_EXIT_CODE
from ...contract.job.spec import Spec
from ...contract.metrics.score import read_metric
from ...contract.records import dump
from ...contract.run.attempts import Attempt, earlier_losses, lost_files, read_attempts
from ...contract.run.failures import LAST_LINES, Failure, FailureKind, RunState, how_it_ended
from ...contract.run.layout import RESERVE, STOP_REQUEST, WAITING, WORK, log_name
from ...contract.run.own_files import record_own_files
from ...contract.storage.stores import FolderStore
from ...contract.system.ports import reserve_port
from ...contract.system.processes import adopt_orphans
from ...contract.system.threads import in_background
from ...controller.notify import Notification
from .dependencies import LocalNotifier, stop_with_sweep, wait_for_dependencies
from .elastic_jobs import LocalJobs
from .nodes import LocalNodes, Process, stop_all

_FULL_BYTES = 64 << 10
_STARTING_SECONDS = 120  # Before the main node's first heartbeat, as a container may be slow to start.


class Scheduler:
    """Runs a fixed run's attempts. `LocalJobs` does the same for an elastic run."""

    def __init__(self, nodes: LocalNodes, spec: Spec) -> None:
        self._nodes, self._spec = nodes, spec
        self._folder, self._lock, self._store = nodes.folder, nodes.lock, FolderStore(nodes.folder)
        self._stop_request = nodes.folder / STOP_REQUEST
        self._frozen_after, self._froze = spec.timeouts.frozen_here, False

    def run(self) -> Outcome:
        for number in range(self._spec.first_attempt, self._spec.first_attempt + self._spec.attempts):
            started, code = time.time(), self._attempt(number)
            record = self._complete_record(number, started, code)
            killed = record.failure and record.failure.kind == FailureKind.LOST and code in (-9, 137)
            if record.state != RunState.FAILED or not (code == RETRY_EXIT_CODE or killed):
                break
        return Outcome(number, record.failure)

    def _attempt(self, number: int) -> int:
        """Run one attempt, and return the main node's exit code."""
        nodes: list[Process] = []
        with self._nodes.tidied_afterwards():
            try:
                if code := self._nodes.set_up(number):
                    return code
                port = reserve_port()
                for node in range(self._spec.nodes):
                    nodes.append(self._nodes.start(node, number, f"--port={port}"))
                self._watch(nodes[0])
            finally:
                stop_all(nodes)
        return nodes[0].returncode

    def _watch(self, main_node: Process) -> None:
        """Until the main node has exited, or is killed as frozen. It sees a request to stop by itself."""
        first = last = os.fstat(self._lock).st_mtime_ns
        silent = 0.0
        while main_node.poll() is None:
            time.sleep(0.05)
            # Counted in turns of this loop, so that a pause of the whole machine is not taken for the node's.
            touched = os.fstat(self._lock).st_mtime_ns
            silent, last = (silent + 0.05 if touched == last else 0), touched
            self._froze = silent > (_STARTING_SECONDS if last == first else self._frozen_after)
            if self._froze:
                main_node.kill()
                main_node.wait()

    def _complete_record(self, number: int, started: float, code: int) -> Attempt:
        """Add what the main node could not know, or did not live to write."""
        attempts = [each for each in read_attempts(self._store) if each.attempt >= self._spec.first_attempt]
        stored = next((each for each in attempts if each.attempt == number), None)
        record = copy.deepcopy(stored) or Attempt(
            number, started, started, warnings=earlier_losses(self._spec, attempts)
        )
        if record.state == RunState.RUNNING:
            record.state, record.failure = RunState.FAILED, self._main_nodes_failure(number, code)
            if record.launched:
                record.warnings.append(lost_files(0))
        if self._stop_request.exists() and record.state == RunState.FAILED:
            if record.failure and record.failure.kind in (FailureKind.UPLOAD, FailureKind.DISK):
                record.warnings.append(record.failure.message)
            record.state, record.failure = (
                RunState.CANCELLED,
                Failure(FailureKind.CANCELLED, self._stop_request.read_text() or "The run was stopped."),
            )
        if not record.ended:
            record.ended = record.updated = time.time()
        if record != stored:
            (self._folder / RESERVE).unlink(missing_ok=True)
            record.save(self._store)
        return record

    def _main_nodes_failure(self, number: int, code: int) -> Failure:
        with (self._folder / log_name(number, 0)).open(errors="replace") as log:
            lines = [line.rstrip() for line in deque(log, LAST_LINES)]
        if self._froze:
            return Failure(
                FailureKind.LOST,
                f"The main node froze: it sent no heartbeat for {self._frozen_after:g} s.",
                0,
                lines=lines,
            )
        if shutil.disk_usage(self._folder).free < _FULL_BYTES:
            return Failure(
                FailureKind.DISK, f"The disk of {self._folder} is full, so the main node failed. Free some space.", 0
            )
        kind = FailureKind.LOST if code in (-9, 137) else FailureKind.START
        advice = " The image needs python3 on its PATH." if code == 127 else ""
        return Failure(kind, f"The main node {how_it_ended(code)}.{advice}", 0, lines=lines)


def _run_when_ready(nodes: LocalNodes, spec: Spec, store: FolderStore) -> Outcome:
    if nodes.waits_for or nodes.sweep:
        if why_not := wait_for_dependencies(store, spec.run_id, nodes.waits_for, nodes.sweep):
            outcome = Outcome(0, why_not)
            store.write(Ledger.NAME, dump(Ledger(0, [], outcome=outcome)))  # No attempt will say how it ended.
            return outcome
        (nodes.folder / WAITING).unlink()
    if nodes.sweep:
        in_background(stop_with_sweep, nodes.sweep, nodes.cancel)
    return (LocalJobs(nodes) if spec.min_nodes else Scheduler(nodes, spec)).run()


def main(folder: str, lock: str, *flags: str) -> None:
    nodes = LocalNodes(Path(folder), int(lock))
    spec = Spec.from_json((nodes.folder / WORK / "spec.json").read_bytes())

    def cancel_when_the_client_goes() -> None:
        os.read(0, 1)
        nodes.cancel("Cancelled, because the command that started it has gone.")

    signal.signal(signal.SIGTERM, lambda *_: nodes.cancel("Cancelled by SIGTERM."))
    if "--watch-stdin" in flags:
        in_background(cancel_when_the_client_goes)
    adopt_orphans()
    store, notifier = FolderStore(nodes.folder), LocalNotifier(nodes.notify)
    outcome = _run_when_ready(nodes, spec, store)
    with contextlib.suppress(OSError):  # The disk is full, which the outcome says.
        notifier.tell(store, lambda: Notification.of_run(spec.run_id, store, outcome, read_metric(store), None))
    with contextlib.suppress(OSError):  # Without the record, `delete` asks.
        record_own_files(nodes.folder)
    nodes.clean_up(succeeded=outcome.failure is None)


if __name__ == "__main__":
    main(*sys.argv[1:])
