"""A run, wherever it ran."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from ..backends import Watcher
from ..backends.machine import FolderWatcher
from .download import download
from ..errors import RankyardError
from ..contract.attempts import Attempt, read_attempts
from ..contract.stores import FolderStore, S3Store, Store
from ..contract.run_folder import RECORD_NAME
from ..backends.record import RunRecord
from ..backends.status import LogLine, Status
from ..base.units import show_seconds

if TYPE_CHECKING:
    from ..base.aws import Aws

_EXPLAIN_SECONDS = (3, 30)  # When to first ask why a job is queued, and how often after that.


class NoSuchRun(RankyardError):
    pass


class StillWaiting(RankyardError):
    """The wait is over, but the run is not, and it has not been cancelled."""


class Run:
    def __init__(self, location: str, aws: "Aws | None" = None) -> None:
        """`location` is the run's folder: a path or, given `aws`, an s3:// address."""
        self.location = location.rstrip("/")
        self.store: Store = S3Store(location, aws.client("s3")) if aws else FolderStore(Path(location))
        if (content := self.store.read(RECORD_NAME)) is None:
            raise NoSuchRun(f"There is no run at {location}: it has no {RECORD_NAME}. See: rankyard jobs")
        self.record = RunRecord.from_json(content, self.location)
        self.id = self.record.id
        self._watcher: Watcher
        if aws and self.record.batch:
            from ..backends.batch.watcher import BatchWatcher

            self._watcher = BatchWatcher(aws.in_region(self.record.region), self.store, self.record)
        elif isinstance(self.store, FolderStore):
            self._watcher = FolderWatcher(self.store, self.record)
        else:
            raise RankyardError(f"{location} is a copy of a local run. Copy it to this machine, and name its folder.")

    def read(self, name: str) -> bytes | None:
        """A file of the run, such as summary.json."""
        return self.store.read(name)

    def open(self, name: str) -> BinaryIO | None:
        return self.store.open(name)

    def attempts(self) -> list[Attempt]:
        return read_attempts(self.store)

    def status(self, explain: bool = True) -> Status:
        """With `explain`, a queued run's reason says why it waits, which takes several more calls."""
        status, price = self._watcher.status(), self.record.price_per_hour
        if explain and status.state == "queued":
            status = replace(status, reason=self._watcher.why_queued())
        if price is None:
            return status
        return replace(status, cost=price * self.record.nodes * sum(each.seconds for each in self.attempts()) / 3600)

    def logs(
        self, follow: bool = False, node: int | None = None, rank: int | None = None, attempt: int | None = None
    ) -> Iterator[LogLine]:
        """With `follow`, until the run is over."""
        if node is not None and not 0 <= node < self.record.nodes:
            raise RankyardError(f"There is no node {node}: the run's are 0 to {self.record.nodes - 1}.")
        if rank is not None and not 0 <= rank < (size := self.record.nodes * self.record.ranks_per_node):
            raise RankyardError(f"There is no rank {rank}: the run's are 0 to {size - 1}.")
        if node is None and rank is not None:
            node = rank // self.record.ranks_per_node
        lines = self._follow(node, attempt) if follow else self._watcher.new_lines(node, attempt).read()
        return (line for line in lines if isinstance(line, LogLine) and rank in (None, line.rank))

    def wait(
        self,
        timeout: float | None = None,
        on_line: Callable[[LogLine], None] | None = None,
        on_queued: Callable[[str], None] | None = None,
    ) -> Status:
        """Until the run is over. Raises StillWaiting after `timeout` seconds, or the job's queue_timeout."""
        for event in self._follow(None, None, timeout, with_lines=bool(on_line), explain=bool(on_queued)):
            if isinstance(event, LogLine) and on_line and event.attempt >= self.record.first_attempt:
                on_line(event)
            elif isinstance(event, str) and on_queued:
                on_queued(event)
        return self.status()

    def _follow(
        self,
        node: int | None,
        attempt: int | None,
        timeout: float | None = None,
        with_lines: bool = True,
        explain: bool = False,
    ) -> Iterator[LogLine | str]:
        """New lines, and each new reason why the run is queued."""
        reader = self._watcher.new_lines(node, attempt)
        began = last_unqueued = last_line = time.monotonic()
        explain_at, reason = began + _EXPLAIN_SECONDS[0], ""
        while not (status := self._watcher.status()).finished:
            now = time.monotonic()
            if status.state != "queued":
                last_unqueued, explain_at = now, now + _EXPLAIN_SECONDS[0]
            elif now - last_unqueued > (patience := self.record.job["queue_timeout"]):
                why = self._watcher.why_queued()
                raise StillWaiting(f"The run is still queued after {show_seconds(patience)}. {why}\n{self.still_on()}")
            elif explain and now >= explain_at:
                explain_at, earlier, reason = now + _EXPLAIN_SECONDS[1], reason, self._watcher.why_queued()
                yield from [reason] if reason != earlier else []
            if timeout is not None and now - began > timeout:
                raise StillWaiting(f"The run is still {status.state} after {show_seconds(timeout)}.\n{self.still_on()}")
            yield from reader.read() if with_lines else ()
            time.sleep(reader.pause)
            last_line = time.monotonic()
        # The last lines may arrive after the end.
        while with_lines:
            for line in reader.read():
                last_line = time.monotonic()
                yield line
            if time.monotonic() - last_line >= reader.lag:
                break
            time.sleep(reader.pause)

    def still_on(self) -> str:
        """What to tell someone who stops waiting."""
        bill = "It can still start or go on, and is billed while it runs" if self.record.batch else "It goes on"
        return (
            f"It was not cancelled. {bill}.\n"
            f"  Follow it: rankyard logs {self.id} --follow\n"
            f"  Stop it:   rankyard cancel {self.id}"
        )

    def cancel(self, force: bool = False) -> None:
        """Ask the run to stop, in any state. Its ranks get time to save their work."""
        if self._watcher.status().finished:
            return
        caller = self._watcher.caller()
        if person(caller) != person(self.record.submitter) and not force:
            raise RankyardError(f"Run {self.id} is {self.record.submitter}'s, not yours. Add --force to cancel it.")
        self._watcher.cancel(f"Cancelled by {caller}")

    def download(self, folder: Path | str) -> Path:
        download(self.store, self.id, Path(folder))
        return Path(folder)


def person(identity: str) -> str:
    """An assumed role's session names the person, unless boto3 made it up for one process."""
    return identity.partition("/botocore-session-")[0]
