"""Does for a run on this machine what Batch does on AWS: start the nodes, stop them after the main one, try again.

`python -m rankyard.runner.backends.scheduler FOLDER LOCK [--watch-stdin]` outlives a client that detaches.
"""

import contextlib
import copy
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

from ..contract.attempts import Attempt, read_attempts
from ..contract.bootstrap import RETRY_EXIT_CODE
from ..contract.failures import LAST_LINES, Failure, how_it_ended, lost_files
from ..contract.losses import earlier_losses
from ..contract.ports import free_port
from ..contract.processes import adopt_orphans, kill_descendants
from ..contract.run_folder import RESERVE, STOP_REQUEST, WORK, log_name
from ..contract.spec import Spec
from ..contract.stores import FolderStore
from ..contract.threads import in_background

_KILL_SECONDS = 30
_FROZEN_SECONDS = 40  # With no sign of life from the main node.
_FULL_BYTES = 64 << 10
_STARTING_SECONDS = 120  # Before its first, as a container may be slow to start.


class Scheduler:
    def __init__(self, folder: Path, lock: int) -> None:
        self._folder, self._lock, self._store = folder, lock, FolderStore(folder)
        self._spec = Spec.from_json((folder / WORK / "spec.json").read_bytes())
        self._request = json.loads((folder / WORK / "request.json").read_bytes())
        self._stop_request = folder / STOP_REQUEST
        self._froze = False

    def cancel(self, reason: str) -> None:
        with contextlib.suppress(OSError), self._stop_request.open("x") as file:
            file.write(reason)

    def run(self) -> None:
        for number in range(self._spec.first_attempt, self._spec.first_attempt + self._spec.attempts):
            started, code = time.time(), self._attempt(number)
            record = self._complete_record(number, started, code)
            killed = record.failure and record.failure.kind == "lost" and code in (-9, 137)
            if record.state != "failed" or not (code == RETRY_EXIT_CODE or killed):
                break
        self._clean_up(succeeded=record.state == "succeeded")

    def _clean_up(self, succeeded: bool) -> None:
        # A node that was killed, or could not upload, leaves the only copy of its files here.
        scratch = self._folder / WORK / "scratch"
        unsaved = not succeeded and any(path.is_file() for path in scratch.glob("*/run/**/*"))
        # The lock goes last, as the run is over once it has gone.
        for path in sorted((self._folder / WORK).iterdir(), key=lambda path: path.name == "lock"):
            if not path.is_dir():
                path.unlink(missing_ok=True)
            elif not (unsaved and path == scratch):
                shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):
            (self._folder / WORK).rmdir()

    def _attempt(self, number: int) -> int:
        """Run one attempt, and return the main node's exit code."""
        nodes: list[subprocess.Popen[bytes]] = []
        (self._folder / log_name(number, 0)).parent.mkdir(parents=True, exist_ok=True)
        janitor, in_use = self._start_janitor()
        try:
            with (self._folder / log_name(number, 0)).open("ab") as log:
                for command in self._request["before"]:
                    if code := subprocess.run(command, stdout=subprocess.DEVNULL, stderr=log, timeout=120).returncode:
                        return code
            port = free_port()
            for index, node in enumerate(self._request["nodes"]):
                nodes.append(self._start(index, node, number, port, in_use))
            self._watch(nodes[0])
        finally:
            self._stop(nodes)
            kill_descendants(spare=[janitor.pid])
            os.close(in_use)
            with contextlib.suppress(subprocess.TimeoutExpired):
                janitor.wait(120)
            janitor.kill()
        return nodes[0].returncode

    def _start_janitor(self) -> tuple[subprocess.Popen[bytes], int]:
        """A shell that cleans up once we and the nodes have all closed a pipe, and so even if we are killed."""
        waits_on, in_use = os.pipe()
        janitor = subprocess.Popen(
            ["/bin/sh", "-c", "; ".join(["read -r _", *map(shlex.join, self._request["after"])])],
            stdin=waits_on,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._lock],
            start_new_session=True,
        )
        os.close(waits_on)
        return janitor, in_use

    def _start(self, index: int, node: dict[str, Any], attempt: int, port: int, in_use: int) -> subprocess.Popen[bytes]:
        with (self._folder / log_name(attempt, index)).open("ab") as log:
            # Each holds the lock, so the run counts as running until the last has gone, and stops when we go.
            return subprocess.Popen(
                [*node["command"], f"--attempt={attempt}", f"--port={port}", "--watch-stdin"],
                env=os.environ | node["environment"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[self._lock, in_use],
                start_new_session=True,
            )

    def _watch(self, main_node: subprocess.Popen[bytes]) -> None:
        """Until the main node has exited, or is killed as frozen. It sees a request to stop by itself."""
        first = last = os.fstat(self._lock).st_mtime_ns
        silent = 0.0
        while main_node.poll() is None:
            time.sleep(0.05)
            # Counted in turns of this loop, so that a pause of the whole machine is not taken for the node's.
            touched = os.fstat(self._lock).st_mtime_ns
            silent, last = (silent + 0.05 if touched == last else 0), touched
            self._froze = silent > (_STARTING_SECONDS if last == first else _FROZEN_SECONDS)
            if self._froze:
                main_node.kill()
                main_node.wait()

    def _stop(self, nodes: list[subprocess.Popen[bytes]]) -> None:
        """Stop the nodes by closing their stdin, which works through Docker, and before they can handle a signal."""
        for node in nodes:
            assert node.stdin
            node.stdin.close()
        deadline = time.monotonic() + _KILL_SECONDS
        for node in nodes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                node.wait(max(deadline - time.monotonic(), 0))
            node.kill()
            node.wait()

    def _complete_record(self, number: int, started: float, code: int) -> Attempt:
        """Add what the main node could not know, or did not live to write."""
        attempts = [each for each in read_attempts(self._store) if each.attempt >= self._spec.first_attempt]
        stored = next((each for each in attempts if each.attempt == number), None)
        record = copy.deepcopy(stored) or Attempt(number, started, started, warnings=earlier_losses(attempts))
        if record.state == "running":
            record.state, record.failure = "failed", self._main_nodes_failure(number, code)
            if record.launched:
                record.warnings.append(lost_files(0))
        if self._stop_request.exists() and record.state == "failed":
            if record.failure and record.failure.kind in ("upload", "disk"):
                record.warnings.append(record.failure.message)
            record.state, record.failure = "cancelled", Failure("cancelled", self._stop_request.read_text())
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
                "lost", f"The main node froze: it gave no sign of life for {_FROZEN_SECONDS} s.", 0, lines=lines
            )
        if shutil.disk_usage(self._folder).free < _FULL_BYTES:
            return Failure("disk", f"The disk of {self._folder} is full, so the main node failed. Free some space.", 0)
        kind = "lost" if code in (-9, 137) else "start"
        advice = " The image needs python3 on its PATH." if code == 127 else ""
        return Failure(kind, f"The main node {how_it_ended(code)}.{advice}", 0, lines=lines)


def main(folder: str, lock: str, *flags: str) -> None:
    scheduler = Scheduler(Path(folder), int(lock))

    def cancel_when_the_client_goes() -> None:
        os.read(0, 1)
        scheduler.cancel("Cancelled, because the command that started it has gone.")

    signal.signal(signal.SIGTERM, lambda *_: scheduler.cancel("Cancelled by SIGTERM."))
    if "--watch-stdin" in flags:
        in_background(cancel_when_the_client_goes)
    adopt_orphans()
    scheduler.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
