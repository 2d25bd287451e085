"""This node's ranks, as their shims report them."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ...contract.system.threads import in_background
from ..cluster.link import Message, encode, listen_at
from ..inspect.progress import ProgressReader
from ..logs.diagnosis import RankExit
from ..logs.last_lines import LastLines
from ..logs.log import Log
from .hook import Hook


def signal_group(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


def _memory_kills() -> int:
    """How many processes the kernel has killed in this container for want of memory."""
    with contextlib.suppress(OSError, KeyError):
        return int(dict(map(str.split, Path("/sys/fs/cgroup/memory.events").read_text().splitlines()))["oom_kill"])
    return 0


@dataclass
class _Rank:
    pid: int
    shim: socket.socket
    output: threading.Thread
    exited: threading.Event = field(default_factory=threading.Event)
    has_succeeded: bool = False


class Ranks:
    def __init__(
        self,
        path: Path,
        log: Log,
        hook: Hook,
        program_for: Callable[[int], Message],
        report: Callable[..., None],
        metrics: Path,
        on_failure: Callable[[], None] = lambda: None,
    ) -> None:
        self._on_failure = on_failure
        self._log, self._hook, self._program_for, self._report = log, hook, program_for, report
        self.progress = ProgressReader(metrics)
        self._running: dict[int, _Rank] = {}
        self._starting = threading.Lock()
        self._stopping = False
        self._earlier_kills = _memory_kills()
        self.last_output = 0.0
        self._first_start: float | None = None
        listen_at(path, self._serve, log)

    def pids(self) -> dict[int, int]:
        """The process id of each rank that is running."""
        return {number: rank.pid for number, rank in self._running.copy().items() if not rank.exited.is_set()}

    def have_all_succeeded(self) -> bool:
        return all(rank.has_succeeded for rank in self._running.copy().values())

    def silent_seconds(self) -> float | None:
        """For how long the ranks have printed nothing. None before they start, and once they are told to stop."""
        if self._first_start is None or self._stopping:
            return None
        return time.monotonic() - max(self.last_output, self._first_start)

    def _serve(self, shim: socket.socket) -> None:
        text, pipes, _, _ = socket.recv_fds(shim, 16, 1)
        number, reports = int(text), shim.makefile("rb")
        last_lines = LastLines()
        with self._starting:
            if self._stopping:
                shim.shutdown(socket.SHUT_RDWR)
                return
            shim.sendall(encode(self._program_for(number)))
            pid = int(reports.readline() or 0)
            rank = _Rank(pid, shim, in_background(self._copy_output, number, pipes[0], last_lines))
            if pid:
                self._running[number] = rank
                self._first_start = self._first_start or time.monotonic()
        self._report("rank_started")
        reported = reports.readline()  # Nothing, if mpirun killed the shim.
        code, when = int(reported) if reported else None, time.time()
        if code != 0:
            self._on_failure()
        rank.has_succeeded = code == 0
        rank.exited.set()
        rank.output.join(2)  # Its own children may hold the pipe open.
        killed = _memory_kills() > self._earlier_kills
        ended = RankExit(number, code, when, last_lines.shown(), killed, self._hook.has_returned(pid))
        self._report("rank_exited", exit=vars(ended))
        if code == 0 and not self._stopping:
            self._release(number)

    def _copy_output(self, number: int, pipe: int, last_lines: LastLines) -> None:
        for lines in self._log.lines_from(pipe):
            self.last_output = time.monotonic()
            self._log.write(f"rank {number}", lines)
            last_lines.add(lines)
            if number == 0:
                self.progress.note(lines, self.last_output)
        os.close(pipe)

    def _release(self, number: int) -> None:
        if rank := self._running.pop(number, None):
            with contextlib.suppress(OSError):
                rank.shim.shutdown(socket.SHUT_RDWR)

    def stop(self, number: int, grace: float) -> None:
        """Signal the ranks, give them time to save their work, then kill what is left."""
        with self._starting:
            self._stopping = True
        ranks, deadline = list(self._running.values()), time.monotonic() + grace
        for rank in ranks:
            signal_group(rank.pid, number)
        for rank in ranks:
            rank.exited.wait(max(deadline - time.monotonic(), 0))
            rank.output.join(max(deadline - time.monotonic(), 0))
        for rank in ranks:
            signal_group(rank.pid, signal.SIGKILL)
        deadline = time.monotonic() + 2
        for rank in ranks:
            rank.output.join(max(deadline - time.monotonic(), 0))

    def release(self) -> None:
        """Let the shims exit, which tells mpirun that their ranks are over."""
        for number in list(self._running):
            self._release(number)
