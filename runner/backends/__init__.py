"""Where runs run. Each backend plans and submits a job, then reports its status and logs, and cancels it."""

from collections.abc import Iterator
from typing import Protocol

from .status import LogLine, Status


class Watcher(Protocol):
    def status(self) -> Status: ...

    def why_queued(self) -> str: ...

    def new_lines(self, node: int | None, attempt: int | None) -> "LogReader": ...

    def cancel(self, reason: str) -> None: ...

    def caller(self) -> str:
        """Who is asking, in the form of the run's submitter."""


class LogReader(Protocol):
    pause: float  # Seconds between two looks.
    lag: float  # How long a line may take to arrive.

    def read(self) -> Iterator[LogLine]:
        """Every line that has arrived since the last call, once."""
