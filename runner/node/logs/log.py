"""A node's log: its ranks' lines and its own, each with a label, and with secrets redacted."""

import codecs
import contextlib
import errno
import os
import re
import selectors
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from ...contract.run.failures import Failure
from ...contract.run.layout import OWN_LABEL
from ...contract.text import some_of
from .redaction import RedactedLines, Redactor, without_controls

SNAPSHOT_SECONDS = 10.0  # Between two states of a progress bar.
HOLD_SECONDS = 0.5  # For the next line, when one ends as a secret begins.
_LONGEST_LINE = 15_000  # CloudWatch would split a longer one, and the rest would lose its label.
_CURSOR_UP = "\x1b[A"
_REDRAW = re.compile(r"(?:\x1b\[A)+\n+")  # How tqdm returns to a bar that is below another.


class _LogFile:
    """Takes whole lines, and counts those that it cannot. A full disk must not hide the failure that it causes."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._gap = 0  # Lines lost since the last that was written.
        self._reason = ""
        self._lost: Counter[str] = Counter()  # By label.

    def write(self, label: str, lines: list[str]) -> None:
        entries = [f"[{label}] {line}\n" for line in lines]
        if self._gap:
            entries[0] = f"[{OWN_LABEL}] {self._gap:,} line(s) are missing here, as {self._reason}.\n{entries[0]}"
        if written := self._append([entry.encode(errors="replace") for entry in entries]):
            self._gap = 0
        if lost := len(lines) - written:
            self._gap += lost
            self._lost[label] += lost

    def loss(self) -> str | None:
        if not self._lost:
            return None
        return f"lacks {self._lost.total():,} line(s) of {some_of(self._lost)}, as {self._reason}"

    def _append(self, entries: list[bytes]) -> int:
        """How many of the entries were written. There is no buffer, which would write half of a lost one later."""
        content, done = b"".join(entries), 0
        try:
            while done < len(content):
                done += os.write(self._descriptor, content[done:])
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            self._reason = "the disk was full" if is_full else f"it could not be written ({error.strerror})"
            ends = [end for end in accumulate(map(len, entries), initial=0) if end <= done]
            if torn := done - ends[-1]:
                with contextlib.suppress(OSError):  # It is a pipe, and its reader has gone.
                    os.ftruncate(self._descriptor, os.lseek(self._descriptor, -torn, os.SEEK_END))
            return len(ends) - 1
        return len(entries)


class Log:
    def __init__(self, copy: Path | None = None) -> None:
        self._files = {"The log": _LogFile(sys.stdout.fileno())}
        if copy:
            copy.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            self._files["The log's copy in the run's folder"] = _LogFile(descriptor)
        self._writing = threading.Lock()
        self._secrets = Redactor()
        self._tolerated: set[tuple[str, type]] = set()

    def add_secrets(self, values: Iterable[str]) -> None:
        self._secrets.add(values)

    def losses(self) -> list[str]:
        """Sentences about the lines that could not be written."""
        with self._writing:
            return [f"{name} {loss}." for name, file in self._files.items() if (loss := file.loss())]

    def redact(self, text: str) -> str:
        return self._secrets.redact(text)

    def redact_failure(self, failure: Failure) -> Failure:
        lines = self.redact("\n".join(failure.lines)).split("\n") if failure.lines else []
        return replace(failure, message=self.redact(failure.message), lines=lines)

    @contextlib.contextmanager
    def tolerating(self, work: str) -> Iterator[None]:
        """For a step of a loop that must go on. Each kind of error is said once."""
        try:
            yield
        except Exception as error:
            if (work, type(error)) not in self._tolerated:
                self._tolerated.add((work, type(error)))
                self.say(f"warning: This node could not {work}, and goes on trying. {type(error).__name__}: {error}")

    def say_uncaught(self, error: BaseException | None) -> None:
        """Python's own report would pass the log by, and an error may quote a file's name."""
        self.say("".join(traceback.format_exception(error)))

    def say(self, message: str) -> None:
        self.write(OWN_LABEL, self.redact(message).splitlines())

    def write(self, label: str, lines: list[str]) -> None:
        if not lines:
            return
        with self._writing:
            for file in self._files.values():
                file.write(label, lines)

    def lines_from(self, pipe: int) -> Iterator[list[str]]:
        """The lines that each read completes, which may be none, and now and then the state of a progress bar."""
        decoder, redacted = codecs.getincrementaldecoder("utf-8")(errors="replace"), RedactedLines(self._secrets)
        rest, next_snapshot, bar_has_moved = "", time.monotonic() + SNAPSHOT_SECONDS, False
        release_at = 0.0
        with selectors.DefaultSelector() as waiting:
            waiting.register(pipe, selectors.EVENT_READ)
            while True:
                if bar_has_moved and time.monotonic() >= next_snapshot:
                    next_snapshot, bar_has_moved = time.monotonic() + SNAPSHOT_SECONDS, False
                    bar = without_controls(_as_shown(rest))
                    bar = self.redact(bar[: self._secrets.safe_length(bar)])
                    yield _pieces([bar] if bar.strip() else [])
                due = [at for at, is_due in ((next_snapshot, bar_has_moved), (release_at, redacted.held)) if is_due]
                if not waiting.select(min(due) - time.monotonic() if due else None):
                    if time.monotonic() >= release_at and redacted.held:
                        yield _pieces(redacted.release())
                    continue
                if not (chunk := os.read(pipe, 1 << 16)):
                    break
                *lines, rest = _REDRAW.sub("\r", rest + decoder.decode(chunk)).split("\n")
                rest = rest[max(rest.rstrip("\r").rfind("\r"), 0) :]  # A bar's earlier states are drawn over.
                if len(rest) > _LONGEST_LINE and (end := self._secrets.safe_length(rest)):
                    lines, rest = [*lines, rest[:end]], rest[end:]
                bar_has_moved = "\r" in rest
                ready = redacted.add([_as_shown(line) for line in lines])
                if lines:
                    release_at = time.monotonic() + HOLD_SECONDS
                elif time.monotonic() >= release_at:  # A bar that keeps moving holds no line back.
                    ready = redacted.release()
                yield _pieces(ready)
        rest += decoder.decode(b"", final=True)
        yield _pieces([*redacted.add([_as_shown(rest)] if rest else []), *redacted.release()])


def _as_shown(line: str) -> str:
    """A line as a terminal would show it. Of a bar that is its last state."""
    return line.replace(_CURSOR_UP, "").rstrip("\r").rpartition("\r")[2]


def _pieces(lines: list[str]) -> list[str]:
    """The line, in pieces that are no longer than CloudWatch takes."""
    return [line[at : at + _LONGEST_LINE] for line in lines for at in range(0, len(line) or 1, _LONGEST_LINE)]
