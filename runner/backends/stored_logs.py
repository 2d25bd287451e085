"""The logs that a run's folder keeps: one file for each node and attempt."""

import contextlib
from collections.abc import Callable, Iterator

from ..contract.run_folder import LOG_NAME
from ..contract.stores import ReadOnlyStore
from .status import LogLine


class StoredLogs:
    pause, lag = 0.1, 0.0

    def __init__(
        self, store: ReadOnlyStore, node: int | None, attempt: int | None, is_over: Callable[[], bool] = lambda: False
    ) -> None:
        self._store, self._node, self._attempt, self._is_over = store, node, attempt, is_over
        self._offsets: dict[str, int] = {}

    def files(self) -> dict[tuple[int, int], tuple[str, int]]:
        """Names and sizes, by attempt and node."""
        found = {}
        for name, entry in self._store.list("logs/").items():
            if match := LOG_NAME.fullmatch(name):
                attempt, node = int(match[1]), int(match[2])
                if self._attempt in (None, attempt) and self._node in (None, node):
                    found[attempt, node] = name, entry.size
        return dict(sorted(found.items()))

    def read(self) -> Iterator[LogLine]:
        is_over = self._is_over()
        for (attempt, node), (name, size) in self.files().items():
            yield from self.read_file(attempt, node, name, size, is_over)

    def read_file(self, attempt: int, node: int, name: str, size: int, is_over: bool = False) -> Iterator[LogLine]:
        """A file's new lines, up to the size that was seen, so that one talkative node cannot hold up the others."""
        position = self._offsets.get(name, 0)
        if position >= size or (file := self._store.open(name, position)) is None:
            return
        with contextlib.closing(file):
            rest = b""
            while position + len(rest) < size and (chunk := file.read(1 << 16)):
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    self._offsets[name] = position = position + len(line) + 1
                    yield LogLine.parse(attempt, node, line.decode(errors="replace"))
            if rest and is_over:  # A kill or a full disk cut the last line short.
                self._offsets[name] = position + len(rest)
                yield LogLine.parse(attempt, node, rest.decode(errors="replace"))
