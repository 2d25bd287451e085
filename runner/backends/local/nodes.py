"""The processes of a run's nodes on this machine, as its plan gives their commands."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from ...contract.job.timeouts import KILL_SECONDS
from ...contract.run.layout import STOP_REQUEST, WORK, log_name
from ...contract.system.processes import kill_descendants

Process = subprocess.Popen[bytes]


class LocalNodes:
    def __init__(self, folder: Path, lock: int) -> None:
        self.folder, self.lock = folder, lock
        self._request = json.loads((folder / WORK / "request.json").read_bytes())
        self.waits_for: dict[str, str] = self._request["waits_for"]
        self.sweep: str | None = self._request["sweep"]
        self.notify: list[str] = self._request["notify"]
        self._janitor: Process | None = None
        self._in_use = -1

    def cancel(self, reason: str) -> None:
        with contextlib.suppress(OSError), (self.folder / STOP_REQUEST).open("x") as file:
            file.write(reason)

    @contextlib.contextmanager
    def tidied_afterwards(self) -> Iterator[None]:
        """A shell cleans up once we and the nodes have all closed a pipe, and so even if we are killed."""
        waits_on, self._in_use = os.pipe()
        self._janitor = janitor = subprocess.Popen(
            ["/bin/sh", "-c", "; ".join(["read -r _", *map(shlex.join, self._request["after"])])],
            stdin=waits_on,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self.lock],
            start_new_session=True,
        )
        os.close(waits_on)
        try:
            yield
        finally:
            self.kill_all_but([])
            os.close(self._in_use)
            with contextlib.suppress(subprocess.TimeoutExpired):
                janitor.wait(120)
            janitor.kill()

    def kill_all_but(self, nodes: Collection[Process]) -> None:
        kill_descendants(spare=[each.pid for each in (self._janitor, *nodes) if each])

    def set_up(self, attempt: int) -> int:
        """Make what the nodes share, such as a network. Returns the exit code of a command that fails, or 0."""
        with self._log(attempt, 0).open("ab") as log:
            for command in self._request["before"]:
                if code := subprocess.run(command, stdout=subprocess.DEVNULL, stderr=log, timeout=120).returncode:
                    return code
        return 0

    def _log(self, attempt: int, node: int) -> Path:
        path = self.folder / log_name(attempt, node)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def start(self, node: int, attempt: int, flag: str, variables: Mapping[str, str] | None = None) -> Process:
        planned = self._request["nodes"][node]
        with self._log(attempt, node).open("ab") as log:
            # Each holds the lock, so the run counts as running until the last has gone, and stops when we go.
            return subprocess.Popen(
                [*planned["command"], f"--attempt={attempt}", flag, "--watch-stdin"],
                env={**os.environ, **planned["environment"], **(variables or {})},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[self.lock, self._in_use],
                start_new_session=True,
            )

    def remove(self, node: int) -> None:
        """Remove any container that is left once the node's process has gone."""
        if command := self._request["nodes"][node].get("remove"):
            subprocess.run(command, capture_output=True, timeout=120)

    def clean_up(self, succeeded: bool) -> None:
        # A node that was killed, or could not upload, leaves the only copy of its files here.
        scratch = self.folder / WORK / "scratch"
        unsaved = not succeeded and any(scratch.glob("*/run"))
        # The lock goes last, as the run is over once it has gone.
        for path in sorted((self.folder / WORK).iterdir(), key=lambda path: path.name == "lock"):
            if not path.is_dir():
                path.unlink(missing_ok=True)
            elif not (unsaved and path == scratch):
                shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):
            (self.folder / WORK).rmdir()


def tell_to_stop(node: Process) -> None:
    """Close the node's stdin, which works through Docker, and before the node can handle a signal."""
    assert node.stdin
    node.stdin.close()


def stop_all(nodes: Collection[Process]) -> None:
    for node in nodes:
        tell_to_stop(node)
    deadline = time.monotonic() + KILL_SECONDS
    for node in nodes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            node.wait(max(deadline - time.monotonic(), 0))
        node.kill()
        node.wait()
