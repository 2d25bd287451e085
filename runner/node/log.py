"""A node's log: its ranks' lines and its own, each with a label, and with secrets redacted."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..contract.run_folder import OWN_LABEL

_LONGEST_LINE = 15_000  # CloudWatch would split a longer one, and the rest would lose its label.
_HELD_BACK = 8192  # The end of an unfinished line, which may be the start of a secret.


class Log:
    def __init__(self, copy: Path | None = None) -> None:
        self._files = [sys.stdout.buffer]
        if copy:
            copy.parent.mkdir(parents=True, exist_ok=True)
            self._files.append(copy.open("ab"))
        self._writing = threading.Lock()
        self._secrets: list[bytes] = []

    def add_secrets(self, values: Iterable[str]) -> None:
        lines = {line.strip().encode() for value in values for line in value.splitlines()}
        self._secrets = sorted(filter(None, lines), key=len, reverse=True)

    def losses(self) -> list[str]:
        """Sentences about the lines that could not be written."""
        return []

    def say(self, message: str) -> None:
        self.write(OWN_LABEL, self._redacted(message.encode(errors="replace")).decode().splitlines())

    def write(self, label: str, lines: list[str]) -> None:
        content = "".join(f"[{label}] {line}\n" for line in lines).encode()
        with self._writing:
            for file in self._files:
                with contextlib.suppress(OSError):  # A full disk must not hide the failure that it causes.
                    file.write(content)
                    file.flush()

    def _redacted(self, content: bytes) -> bytes:
        for secret in self._secrets:
            content = content.replace(secret, b"***")
        return content

    def lines_from(self, pipe: int) -> Iterator[list[str]]:
        """The lines that each read completes, which may be none."""
        rest = b""
        while chunk := os.read(pipe, 1 << 16):
            *lines, rest = self._redacted(rest + chunk).split(b"\n")
            if len(rest) > _LONGEST_LINE + _HELD_BACK:
                lines, rest = [*lines, rest[:-_HELD_BACK]], rest[-_HELD_BACK:]
            yield [piece for line in lines for piece in _as_shown(line)]
        if rest:
            yield _as_shown(rest)


def _as_shown(line: bytes) -> list[str]:
    """A line as a terminal would show it, in pieces that CloudWatch takes. Of a progress bar that is its last state."""
    text = line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace")
    return [text[start : start + _LONGEST_LINE] for start in range(0, len(text) or 1, _LONGEST_LINE)]
