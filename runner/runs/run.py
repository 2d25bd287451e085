"""A run, wherever it ran."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from ..backends import backend_named
from ..backends.shell import ShellRequest, ShellResult
from ..backends.status import LogLine, Status
from ..base.units import show_seconds
from ..contract.control.notifications import Deliveries
from ..contract.data.prepared import FOLDERS_DIGEST, parse_folders
from ..contract.metrics.score import Metric, read_metric
from ..contract.run.attempts import Attempt, last_warnings, read_attempts
from ..contract.run.failures import RunState
from ..contract.run.layout import RECORD_NAME
from ..contract.run.record import RunRecord
from ..contract.run.tracebacks import Traceback, request_address
from ..contract.run.usage import read_usage
from ..contract.storage.stores import S3Store, store_holding
from ..errors import RankyardError
from .download import download
from .submitted import NoSuchRun, StillWaiting, Submitted
from .tracebacks import ask_for_tracebacks
from .usage import Usage, usage_of

if TYPE_CHECKING:
    from ..base.aws import Aws

_EXPLAIN_AFTER_SECONDS = 3  # When to first ask why a job is queued.
_EXPLAIN_EVERY_SECONDS = 30


class Run(Submitted):
    """A job that was submitted, wherever it runs or ran. `submit`, `open_run` and `list_runs` return these.

    Args:
        location: The run's folder: a path or, given `aws`, an s3:// address.
        aws: The clients with which to reach a run in S3.

    Attributes:
        id: The run's id.
        location: Its folder.
        profile: The AWS profile with which it was reached, if one was chosen.
        record: Its run.json: the job, who submitted it, when and where.

    Raises:
        RankyardError: The folder holds no run, or one from a later release.
    """

    _NOUN, _FOLLOWED_BY = "Run", "logs {} --follow"
    record: RunRecord

    def __init__(self, location: str, aws: "Aws | None" = None) -> None:
        super().__init__(location, aws)
        if (content := self.store.read(RECORD_NAME)) is None:
            raise NoSuchRun(f"There is no run at {location}: it has no {RECORD_NAME}. See: rankyard jobs")
        self.record = RunRecord.from_json(content, self.location)
        self.id = self.record.id
        self.backend = backend_named(self.record.backend)
        self._watcher = self.backend.watch(self.store, self.record, aws)

    def read(self, name: str) -> bytes | None:
        """Return the content of a file in the run's folder, such as summary.json, or None if there is no such file."""
        return self.store.read(name)

    def open(self, name: str) -> BinaryIO | None:
        """Open a file in the run's folder for reading, or return None if there is no such file. Close it afterwards."""
        return self.store.open(name)

    def attempts(self) -> list[Attempt]:
        """Return the attempts that have started, oldest first."""
        return read_attempts(self.store)

    def status(self, explain: bool = True) -> Status:
        """Return how the run is doing now.

        Args:
            explain: Whether to find out why a queued run waits, which takes several more calls to AWS.
        """
        status = self._watcher.status()
        if explain and status.state == RunState.QUEUED and not status.waits_for:
            return replace(status, reason=self._watcher.why_queued())
        if not status.finished:
            return status
        damaged: list[int] = []
        warnings = last_warnings(self.store, damaged.append)
        warnings += [f"attempts/{n}.json is damaged, so that attempt's time and warnings are missing." for n in damaged]
        if self.record.job.get("notify") and (deliveries := Deliveries.read(self.store)):
            warnings += deliveries.warnings
        return replace(status, warnings=warnings)

    def metric(self, name: str | None = None) -> Metric | None:
        """Return the last value of one of the run's figures, or None if it has no such figure.

        Args:
            name: Such as accuracy or eval/loss. Default: its sweep's metric, its task's main one, or its loss.
        """
        return read_metric(self.store, name or self.record.ranked_by)

    def logs(
        self, follow: bool = False, node: int | None = None, rank: int | None = None, attempt: int | None = None
    ) -> Iterator[LogLine]:
        """Return the lines of the run's logs.

        Args:
            follow: Whether to go on yielding new lines until the run is over.
            node: Only this node's lines.
            rank: Only this rank's lines.
            attempt: Only this attempt's lines.

        Raises:
            RankyardError: The run has no such node or rank.
        """
        nodes = self.record.max_nodes or self.record.nodes
        if node is not None and not 0 <= node < nodes:
            raise RankyardError(f"There is no node {node}: the run's are 0 to {nodes - 1}.")
        if rank is not None and not self.record.may_change_pool:  # Another pool may have more ranks on a node.
            size = nodes * self.record.ranks_per_node
            if not 0 <= rank < size:
                raise RankyardError(f"There is no rank {rank}: the run's are 0 to {size - 1}.")
            node = rank // self.record.ranks_per_node if node is None else node
        lines = self._follow(node, attempt) if follow else self._watcher.logs(node, attempt).read()
        return (line for line in lines if isinstance(line, LogLine) and rank in (None, line.rank))

    def wait(
        self,
        timeout: float | None = None,
        on_line: Callable[[LogLine], None] | None = None,
        on_queued: Callable[[str], None] | None = None,
    ) -> Status:
        """Wait until the run is over. A failed run raises nothing: look at the result.

        Args:
            timeout: The most seconds to wait. Default: no limit.
            on_line: Called with each line of the logs.
            on_queued: Called with each new reason why the run is queued.

        Returns:
            The run's final status.

        Raises:
            StillWaiting: `timeout` passed. The run is not cancelled.
        """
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
        reader = self._watcher.logs(node, attempt)
        began = last_line = time.monotonic()
        explain_at, reason = began + _EXPLAIN_AFTER_SECONDS, ""
        while not (status := self._watcher.status()).finished:
            now = time.monotonic()
            if status.state != RunState.QUEUED:
                explain_at = now + _EXPLAIN_AFTER_SECONDS
            elif now >= explain_at:
                explain_at = now + _EXPLAIN_EVERY_SECONDS
                self._watcher.keep_limits()
                if explain and (why := self._watcher.why_queued()) != reason:
                    reason = why
                    yield reason
            if timeout is not None and now - began > timeout:
                raise StillWaiting(f"The run is still {status.state} after {show_seconds(timeout)}.\n{self.still_on()}")
            if with_lines:
                yield from reader.read()
            time.sleep(reader.pause)
            last_line = time.monotonic()
        # The last lines may arrive after the end.
        while with_lines:
            asked = time.monotonic()  # With many nodes, one read takes longer than the lag.
            for line in reader.read():
                last_line = time.monotonic()
                yield line
            if asked - last_line >= reader.lag:
                break
            time.sleep(reader.pause)

    def cancel(self, force: bool = False) -> None:
        """Ask the run to stop, in any state, and return once it has heard.

        Its ranks get 20 s to save their work, and its nodes 10 minutes to store it. `wait` sees it end.

        Args:
            force: Whether to cancel it even if another person submitted it.

        Raises:
            RankyardError: The run is another person's, and `force` is false.
        """
        if self._watcher.status().finished:
            return
        self._watcher.cancel(f"Cancelled by {self.owner_or_forced('cancel', force)}")

    def resize(self, nodes: int, force: bool = False) -> None:
        """Have an elastic run give nodes up, or ask for more, and return at once. Its ranks then start again.

        Args:
            nodes: The most nodes that it is to have from now on. It may be above the range that it began with.
            force: Whether to resize it even if another person submitted it.

        Raises:
            RankyardError: The run is over, has a fixed size or is another person's, or it cannot have so many nodes.
        """
        record = self.record
        if (status := self._watcher.status()).finished:
            raise RankyardError(f"Run {self.id} is over ({status.state}). Continue it with --resume and --nodes.")
        if record.min_nodes is None or record.max_nodes is None or record.min_nodes == record.nodes:
            raise RankyardError(
                f"Run {self.id} has a fixed size of {record.nodes}. To change that, cancel it, and continue it with "
                "--resume and a range such as --nodes 2-8."
            )
        if not record.min_nodes <= nodes <= record.max_nodes:
            raise RankyardError(
                f"--nodes is {nodes}, but run {self.id} can have {record.min_nodes} to {record.max_nodes}. "
                "For another size, cancel it, and continue it with --resume."
            )
        self.owner_or_forced("resize", force)
        self._watcher.resize(nodes)

    def usage(self, status: Status | None = None) -> Usage:
        """Return the nodes' last readings, the step and the time left, and where the run wastes money.

        Args:
            status: The run's status, if you have just asked for it. Default: it is asked for.
        """
        notes: list[str] = []
        return usage_of(read_usage(self.store, notes), notes, self.store, status or self.status(explain=False))

    def tracebacks(self) -> list[Traceback]:
        """Return where each Python process of each rank is just now. The ranks go on.

        Raises:
            RankyardError: The run is not running, or its main node does not answer.
        """
        self._require_running("no traceback to show")
        address = request_address(self._watcher.stop_request)
        requests, name = store_holding(address, self.aws and self.aws.client("s3"))
        return ask_for_tracebacks(self.store, requests, name, self.id)

    def shell(
        self, command: Sequence[str] | None = None, node: int = 0, *, capture: bool = False, force: bool = False
    ) -> ShellResult:
        """Run a command on a node, in the folder and the environment of its first rank, and wait for it.

        Args:
            command: The program and its arguments. Default: a shell on this process's terminal.
            node: The node, from 0.
            capture: Whether to return the output. Default: it goes to this process's stdout and stderr.
            force: Whether to do so even if another person submitted the run.

        Raises:
            RankyardError: The run is not running, has no such node or is another person's; or, on Batch, its pool
                allows no shell, you lack that pool's policy, or session-manager-plugin is not installed.
        """
        if isinstance(command, str):
            raise RankyardError('A command is a list of words, and no shell reads it. Write it like ["ls", "-l"].')
        status = self._require_running("no node to enter")
        nodes = status.size or self.record.nodes
        if not 0 <= node < nodes:
            raise RankyardError(f"There is no node {node}: the run's are 0 to {nodes - 1}.")
        self.owner_or_forced("open a shell in", force)
        request = ShellRequest(status.attempt, node, [*map(os.fspath, command or ())], capture)
        return self.backend.open_shell(self.store, self.record, self.aws, request)

    def _require_running(self, lack: str) -> Status:
        status = self._watcher.status()
        if status.finished:
            raise RankyardError(f"Run {self.id} is over, so it has {lack}. See: rankyard logs {self.id}")
        if status.state != RunState.RUNNING or status.size == 0:
            raise RankyardError(f"Run {self.id} is waiting for nodes, so it has {lack} yet. See: rankyard status")
        return status

    def _caller(self) -> str:
        return self._watcher.caller()

    def runs(self) -> "list[Run]":
        return [self]

    def warnings_at_end(self) -> list[str] | None:
        return next((last.warnings for last in self.attempts()[-1:] if last.ended), None)

    def prepares(self) -> frozenset[str]:
        if not isinstance(self.store, S3Store):
            return frozenset()
        blobs = S3Store(f"s3://{self.store.bucket}/blobs", self.store.client)
        lists = [digest for what, digest in self.record.digests.items() if what.startswith(FOLDERS_DIGEST)]
        return frozenset(folder for digest in lists for folder in parse_folders(blobs.read(digest) or b""))

    def download(self, folder: Path | str, *, only: Sequence[str] = ()) -> Path:
        """Copy the run's folder to this machine. Called again, it fetches only what is missing or has changed.

        Args:
            folder: A new or empty folder, or one that holds this run already.
            only: The files and folders to fetch, such as model. Default: all.

        Returns:
            That folder.

        Raises:
            RankyardError: The folder holds something else; or a file does not match its hash, cannot be written or
                would overwrite one of yours, in which case all others have been fetched.
        """
        download(self.store, self.id, Path(folder), only)
        return Path(folder)
