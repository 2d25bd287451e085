"""Follows a run's logs: the files in its folder, one for each node and attempt, and any streams that are still live."""

import contextlib
import heapq
import math
from collections.abc import Callable, Iterator
from typing import Protocol

from ..contract.run.layout import LOG_NAME
from ..contract.storage.stores import ReadOnlyStore
from .status import LogLine

_Key = tuple[int, int]  # An attempt and a node.


class LiveLogs(Protocol):
    """Where the lines of a run that stores its logs only now and then can be read at once."""

    pause: float
    lag: float

    def streams(self) -> tuple[list[Iterator[LogLine]], float]:
        """Each stream's new lines, and the last attempt that is over."""


class LogReader:
    """`node` and `attempt` choose the lines. `is_over` says whether a last line with no end will never get one."""

    def __init__(
        self,
        store: ReadOnlyStore,
        node: int | None,
        attempt: int | None,
        *,
        live: LiveLogs | None = None,
        is_over: Callable[[], bool] = lambda: False,
    ) -> None:
        self._store, self._node, self._attempt, self._live, self._is_over = store, node, attempt, live, is_over
        # The seconds to wait between two reads, and that a line may take to arrive.
        self.pause, self.lag = (live.pause, live.lag) if live else (0.1, 0.0)
        self._offsets: dict[str, int] = {}
        self._is_from_file: dict[_Key, bool] = {}  # Each node and attempt has one source, so that no line comes twice.

    def read(self) -> Iterator[LogLine]:
        """Every line that has arrived since the last call, once."""
        is_over = self._is_over()
        streams, last_over = self._live.streams() if self._live else ([], math.inf)
        files = self._files(last_over)
        # A file takes its turn after the streams' lines of its node and attempt.
        live = [(((line.attempt, line.node), line) for line in stream) for stream in streams]
        for key, line in heapq.merge(*live, [(key, None) for key in sorted(files)], key=lambda each: each[0]):
            is_from_file = self._is_from_file.setdefault(key, line is None)
            if line is None and is_from_file:
                yield from self._new_lines(key, *files[key], is_over)
            elif line and not is_from_file and self._is_wanted(key):
                yield line

    def _is_wanted(self, key: _Key) -> bool:
        return self._attempt in (None, key[0]) and self._node in (None, key[1])

    def _files(self, last_attempt: float) -> dict[_Key, tuple[str, int]]:
        """The name and the size of each wanted log file."""
        found = {}
        for name, entry in self._store.list("logs/").items() if last_attempt >= 1 else ():
            if (match := LOG_NAME.fullmatch(name)) and self._is_wanted(key := (int(match[1]), int(match[2]))):
                found[key] = name, entry.size
        return {key: file for key, file in found.items() if key[0] <= last_attempt}

    def _new_lines(self, key: _Key, name: str, size: int, is_over: bool) -> Iterator[LogLine]:
        """Up to the size that was seen, so that one talkative node cannot hold up the others."""
        position = self._offsets.get(name, 0)
        if position >= size or (file := self._store.open(name, position)) is None:
            return
        with contextlib.closing(file):
            rest = b""
            while position + len(rest) < size and (chunk := file.read(1 << 16)):
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    self._offsets[name] = position = position + len(line) + 1
                    yield LogLine.parse(*key, line.decode(errors="replace"))
            if rest and is_over:  # A kill or a full disk cut the last line short.
                self._offsets[name] = position + len(rest)
                yield LogLine.parse(*key, rest.decode(errors="replace"))
