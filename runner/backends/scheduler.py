"""Does for a run on this machine what Batch does on AWS: start the nodes, stop them after the main one, try again.

`python -m rankyard.runner.backends.scheduler FOLDER LOCK [--watch-stdin]` outlives a client that detaches.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..contract.attempts import Attempt, read_attempts
from ..contract.failures import LAST_LINES, Failure, how_it_ended
from ..contract.ports import free_port
from ..contract.run_folder import WORK, log_name
from ..contract.spec import RETRY_EXIT_CODE, Spec
from ..contract.stores import FolderStore
from ..contract.threads import in_background

_KILL_SECONDS = 30


class Scheduler:
    def __init__(self, folder: Path, lock: int) -> None:
        self._folder, self._lock, self._store = folder, lock, FolderStore(folder)
        self._spec = Spec.from_json((folder / WORK / "spec.json").read_bytes())
        self._request = json.loads((folder / WORK / "request.json").read_bytes())
        self._cancel_file = folder / WORK / "cancel"

    def cancel(self, reason: str) -> None:
        with contextlib.suppress(OSError), self._cancel_file.open("x") as file:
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
        try:
            with (self._folder / log_name(number, 0)).open("ab") as log:
                for command in self._request["before"]:
                    if code := subprocess.run(command, stdout=subprocess.DEVNULL, stderr=log, timeout=120).returncode:
                        return code
            port = free_port()
            nodes.extend(self._start(index, node, number, port) for index, node in enumerate(self._request["nodes"]))
            while nodes[0].poll() is None and not self._cancel_file.exists():
                time.sleep(0.05)
        finally:
            self._stop(nodes)
            for command in self._request["after"]:
                subprocess.run(command, capture_output=True, timeout=120)
        return nodes[0].returncode

    def _start(self, index: int, node: dict[str, Any], attempt: int, port: int) -> subprocess.Popen[bytes]:
        with (self._folder / log_name(attempt, index)).open("ab") as log:
            # Each holds the lock, so the run counts as running until the last has gone, and stops when we go.
            return subprocess.Popen(
                [*node["command"], f"--attempt={attempt}", f"--port={port}", "--watch-stdin"],
                env=os.environ | node["environment"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[self._lock],
                start_new_session=True,
            )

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
        held = {attempt.attempt: attempt for attempt in read_attempts(self._store)}
        record = held.get(number) or Attempt(number, started, started)
        if self._cancel_file.exists() and record.state != "succeeded":
            record = replace(record, state="cancelled", failure=Failure("cancelled", self._cancel_file.read_text()))
        elif record.state == "running":
            with (self._folder / log_name(number, 0)).open(errors="replace") as log:
                lines = [line.rstrip() for line in deque(log, LAST_LINES)]
            kind = "lost" if code in (-9, 137) else "start"
            advice = " The image needs python3 on its PATH." if code == 127 else ""
            failure = Failure(kind, f"The main node {how_it_ended(code)}.{advice}", 0, lines=lines)
            record = replace(record, state="failed", failure=failure)
        if not record.ended:
            record = replace(record, ended=time.time(), updated=time.time())
        record.save(self._store)
        return record


def main(folder: str, lock: str, *flags: str) -> None:
    scheduler = Scheduler(Path(folder), int(lock))

    def cancel_when_the_client_goes() -> None:
        os.read(0, 1)
        scheduler.cancel("Cancelled, because the command that started it has gone.")

    signal.signal(signal.SIGTERM, lambda *_: scheduler.cancel("Cancelled by SIGTERM."))
    if "--watch-stdin" in flags:
        in_background(cancel_when_the_client_goes)
    scheduler.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
