"""Ends everything that a process started, also what has left its process group, as daemons do."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Have Linux make this process the parent of any descendant whose own parent exits, so that it can be found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _children() -> dict[int, dict[int, str]]:
    """Each process's children, with the letter of their state."""
    children: dict[int, dict[int, str]] = defaultdict(dict)
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):  # It has just gone.
            state, parent = (path / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            children[int(parent)][int(path.name)] = state.decode()
    return children


def process_trees(roots: Collection[int]) -> dict[int, list[int]]:
    """Each of these processes, with all that are below it. A parent comes before its children."""
    children, trees = _children(), {root: [root] for root in roots}
    for tree in trees.values():
        for pid in tree:  # It grows meanwhile.
            tree.extend(children[pid])
    return trees


def kill_descendants(spare: Collection[int] = ()) -> None:
    """Kill all below this process but for the processes in `spare`, and what is below those."""
    for _ in range(20):  # One may fork just as it is killed.
        children, pending, alive = _children(), [os.getpid()], []
        while pending:
            below = {pid: state for pid, state in children[pending.pop()].items() if pid not in spare}
            alive += [pid for pid, state in below.items() if state != "Z"]
            pending += below
        if not alive:
            return
        for pid in alive:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.05)


def reap_orphans() -> None:
    """For ever, clear away the adopted processes that have exited. Our own children are waited for far sooner."""
    earlier: set[int] = set()
    while sys.platform == "linux":
        time.sleep(1)
        exited: set[int] = set()
        with contextlib.suppress(ChildProcessError):
            if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                exited = {pid for pid, state in _children()[os.getpid()].items() if state == "Z"}
            for pid in exited & earlier:
                os.waitpid(pid, os.WNOHANG)
        earlier = exited


def kill_with_variable(name: str, value: str) -> None:
    """Kill every process that was started with this in its environment."""
    wanted = os.fsencode(f"{name}={value}")
    for file in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):  # It has gone, or is another user's.
            if wanted in file.read_bytes().split(b"\0"):
                os.kill(int(file.parent.name), signal.SIGKILL)


def open_for_writing() -> set[str]:
    """The real paths of the files that this process's descendants have open for writing. Only Linux tells."""
    found = set()
    for pid in process_trees([os.getpid()])[os.getpid()][1:]:
        with contextlib.suppress(OSError):  # It has just gone.
            for number in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    flags = Path(f"/proc/{pid}/fdinfo/{number}").read_text().partition("flags:")[2].split()[0]
                    if int(flags, 8) & os.O_ACCMODE != os.O_RDONLY:
                        found.add(os.readlink(f"/proc/{pid}/fd/{number}"))
    return found
