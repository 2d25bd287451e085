"""Asks each Python process of this node's ranks for its tracebacks, through the hook that it started with."""

import contextlib
import os
import re
import shlex
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from ...contract.run.tracebacks import Traceback
from ...contract.system.processes import process_trees
from ..logs.log import Log
from ..ranks.hook import Hook
from ..scripts import sitecustomize

_THREAD_SECONDS, _SIGNAL_SECONDS = 2, 1
_MOST_PROCESSES = 128
_LONGEST_TRACEBACKS, _LONGEST_COMMAND = 16_000, 200  # So that a node's answer fits one message.
_THREAD_START = re.compile(r"^(?=(?:Current thread|Thread) 0x)", re.MULTILINE)
_NO_PYTHON = (
    "It has no Python traceback to give: it is not Python, or it was started with -I, -E, -S or another PYTHONPATH."
)
_NO_ANSWER = "It did not answer. It may be stopped, or be waiting in the kernel for a disk or a device."


class _Hooked:
    """A process that has the hook's two files open."""

    def __init__(self, about: Traceback, requests: Path, tracebacks: Path) -> None:
        self.about, self._requests, self._tracebacks = about, requests, tracebacks
        self._written = b""

    def ask(self) -> None:
        with contextlib.suppress(OSError):  # It has just gone.
            os.truncate(self._tracebacks, 0)
            pipe = os.open(self._requests, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(pipe, b"?")
            finally:
                os.close(pipe)

    def interrupt(self) -> None:
        """Signal the process, unless it is stopped: it would get the signal later, when its threads run again."""
        with contextlib.suppress(OSError):
            state = Path(f"/proc/{self.about.pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
            if self.about.pid and not self._written and state not in (b"T", b"t"):
                os.kill(self.about.pid, signal.SIGURG)

    def has_answered(self) -> bool:
        with contextlib.suppress(OSError):
            self._written = self._tracebacks.read_bytes()
        return sitecustomize.END in self._written

    def text(self, hook: Path) -> str:
        """faulthandler puts the main thread last, and lists the hook's own."""
        threads = _THREAD_START.split(self._written.partition(sitecustomize.END)[0].decode(errors="replace"))
        return "\n".join(each.strip() for each in reversed(threads) if each.strip() and str(hook) not in each)


class TracebackCollector:
    def __init__(self, node: int, hook: Hook, log: Log) -> None:
        self._node, self._hook, self._log = node, hook, log

    def collect(self, pids: dict[int, int]) -> list[Traceback]:
        """`pids` are those of the ranks that run here, by rank."""
        if sys.platform != "linux":
            return [Traceback(self._node, problem="Tracebacks can be read only on Linux.")]
        if not pids:
            return [Traceback(self._node, problem="No rank is running here: they have yet to start, or have ended.")]
        found, trees = [], process_trees(pids.values())
        placed: list[tuple[int, _Hooked]] = []
        for rank, pid in sorted(pids.items()):
            own = [each for member in trees[pid] if (each := self._hooked(rank, member))]
            placed += enumerate(own)
            if not own:
                found.append(replace(self._about(rank, pid), problem=_NO_PYTHON))
        # Every rank comes before any data loader. Process ids would not say which is which, as they wrap round.
        hooked = [each for _, each in sorted(placed, key=lambda pair: pair[0])]
        if more := hooked[_MOST_PROCESSES:]:
            found.append(Traceback(self._node, problem=f"{len(more)} more Python processes are left out."))
        found += self._ask(hooked[:_MOST_PROCESSES])
        return sorted(found, key=lambda each: (each.rank is None, each.rank))

    def _ask(self, hooked: list[_Hooked]) -> list[Traceback]:
        for each in hooked:
            each.ask()
        silent = _wait_for(hooked, _THREAD_SECONDS)
        for each in silent:
            each.interrupt()
        _wait_for(silent, _SIGNAL_SECONDS)
        found = []
        for each in hooked:
            text = self._log.redact(each.text(self._hook.file))
            if len(text) > _LONGEST_TRACEBACKS:
                text = text[:_LONGEST_TRACEBACKS].rpartition("\n")[0] + "\n... and more, which is left out."
            found.append(replace(each.about, text=text, problem="" if text else _NO_ANSWER))
        return found

    def _hooked(self, rank: int, pid: int) -> _Hooked | None:
        targets = {}
        with contextlib.suppress(OSError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    targets[os.readlink(link).removesuffix(" (deleted)")] = link
        requests, tracebacks = (
            targets.get(f"{self._hook.folder}/{n}-{pid}") for n in (sitecustomize.REQUESTS, sitecustomize.TRACEBACKS)
        )
        return _Hooked(self._about(rank, pid), requests, tracebacks) if requests and tracebacks else None

    def _about(self, rank: int, pid: int) -> Traceback:
        words, variables = _words_in(pid, "cmdline"), _words_in(pid, "environ")
        own_rank = next((int(each[5:]) for each in variables if re.fullmatch(r"RANK=[0-9]{1,9}", each)), rank)
        command = " ".join(shlex.join(map(self._log.redact, words)).split())
        if len(command) > _LONGEST_COMMAND:
            command = f"{command[:_LONGEST_COMMAND]}..."
        return Traceback(self._node, own_rank, pid, command)


def _words_in(pid: int, name: str) -> list[str]:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_bytes().decode(errors="replace").rstrip("\0").split("\0")
    return []


def _wait_for(hooked: list[_Hooked], seconds: float) -> list[_Hooked]:
    """Returns the processes that have not answered in that time."""
    deadline = time.monotonic() + seconds
    while (hooked := [each for each in hooked if not each.has_answered()]) and time.monotonic() < deadline:
        time.sleep(0.02)
    return hooked
