"""Picks, from the end of a rank's output, the few lines that show why it failed."""

import re
from collections import deque
from collections.abc import Iterable

from ...contract.run.failures import LAST_LINES
from .diagnosis import ERROR_LINES, error_at, error_starts, is_about_a_peer

_KEPT = 1000  # Enough for a launcher's report, and the tracebacks of all its workers above it.
_LONGEST = 1000
_MOST_AFTER_CAUSE = 40  # With more lines after an error, the program went on, and that is not why it ended.
_FRAMES_SHOWN = 4

_NOISE = re.compile(
    r"frame #\d|Exception raised from |^Extension modules: | NCCL INFO |^wandb: |^  Binary file \""
    r"|^\[[\w.-]+:\d+\] \[ ?\d+\] "  # Open MPI's native stack.
)
_THREAD = re.compile(r"(Current thread|Thread) 0x\w+.*\(most recent call first\)")
# faulthandler's frames, which unlike a traceback's have no comma after the line's number.
_FRAME = re.compile(r'  (File ".*", line [\d?]+ in |<no Python frame>|Garbage-collecting|\.\.\.$)')
_WORKER = re.compile(r"\[rank(\d+)\]:")  # torch puts this before each line of a traceback.
_CHILD_FAILED = re.compile(r"[\w.]*\.(ChildFailedError|CalledProcessError|ProcessExitedException):")
_LAUNCHERS_LOG = re.compile(r"torch[/.]distributed[/.]elastic[/.]\S*\] ")
_STOPPED_BY_LAUNCHER = re.compile(r"Sending process (\d+) closing signal")
_REPORTED = re.compile(r" +rank +: (?P<rank>\d+) .*\n +exitcode +: -?\d+ \(pid: (?P<pid>\d+)\).*")


class LastLines:
    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=_KEPT)
        self._frames_wanted = 0

    def add(self, lines: Iterable[str]) -> None:
        """Dumps of tracebacks would push out the error above them, so only the top of the crashing thread's stays."""
        for line in lines:
            if thread := _THREAD.match(line):
                self._frames_wanted = _FRAMES_SHOWN if thread[1] == "Current thread" else 0
            elif _FRAME.match(line):
                if self._frames_wanted:
                    self._frames_wanted -= 1
                    self._lines.append(line[:_LONGEST])
            elif line.strip() and not _NOISE.search(line):
                self._lines.append(line[:_LONGEST])

    def shown(self) -> list[str]:
        """At most LAST_LINES lines, in which the last error is the cause."""
        lines, ending = list(self._lines), list[str]()
        while (starts := error_starts(lines)) and _CHILD_FAILED.match(lines[starts[-1]]):
            lines, ending = _workers_output(lines, starts[-1])
        return _around_last_error(lines, LAST_LINES - len(ending)) + ending


def _around_last_error(lines: list[str], room: int) -> list[str]:
    starts = error_starts(lines)
    after = len(lines) - starts[-1] if starts else 0
    if after <= room or after > _MOST_AFTER_CAUSE:
        return lines[-room:]
    return [*lines[: starts[-1] + ERROR_LINES], "...", *lines[-3:]][-room:]


def _workers_output(lines: list[str], report: int) -> tuple[list[str], list[str]]:
    """What the worker that brought a launcher down printed, and the launcher's words for how it ended."""
    traceback = max((at for at in range(report) if "Traceback (most" in lines[at]), default=report)
    output = [line for line in lines[:traceback] if not _LAUNCHERS_LOG.search(line)]
    stopped = _STOPPED_BY_LAUNCHER.findall("\n".join(lines))
    reported = _REPORTED.finditer("\n".join(lines[report:]))
    failed = {found["rank"]: found[0].splitlines() for found in reported if found["pid"] not in stopped}
    root_cause = list(failed.values())[-1] if failed else [f"  {lines[report]}"]  # Indented, it is not an error.

    errors = _last_error_of_each(output)
    own = [worker for worker, at in errors.items() if not is_about_a_peer(error_at(output, at))]
    silent = [worker for worker in failed if worker not in errors]
    if not errors or (silent and not own and "" not in errors):
        return [line for line in output if not _worker_of(line)], failed[silent[-1]] if silent else root_cause
    worker = min(own or errors, key=lambda each: (each not in failed, errors[each]))
    end = errors[worker] + len(error_at(output, errors[worker]).splitlines())
    return [line for line in output[:end] if _worker_of(line) in (worker, "")], failed.get(worker, root_cause)


def _last_error_of_each(output: list[str]) -> dict[str, int]:
    """Where each worker's last error starts. Errors that name no worker, as those of C++, are under an empty name."""
    errors = {_worker_of(output[at]): at for at in error_starts(output)}
    if sum(not _worker_of(line) for line in output[errors.get("", 0) :]) > _MOST_AFTER_CAUSE:
        errors.pop("", None)
    return errors


def _worker_of(line: str) -> str:
    found = _WORKER.search(line)
    return found[1] if found else ""
