"""The lines of a run's jobs in CloudWatch. Each node has a stream in each of its job's attempts."""

import math
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ....base.aws import Aws
from ....base.clock import aws_time
from ....contract.control.ledger import JobEntry, Ledger
from ....contract.run.layout import OWN_LABEL, PLACE_LINE
from ....contract.run.record import RunRecord
from ....controller.batch_jobs import describe_jobs, jobs_named
from ....controller.job_states import CLAIM_SECONDS
from ...status import LogLine
from ..pools import pool_of

Json = dict[str, Any]
_PLACE = re.compile(rf"\[{OWN_LABEL}\] " + PLACE_LINE.format(node=r"(?P<node>\d+)", attempt=r"(?P<attempt>\d+)"))
_CALLS_A_SECOND = 5  # GetLogEvents allows the whole account 10 in most regions.
_PAGES_AT_A_TIME = 20  # So that one talkative node cannot hold up the others.
_LAST_LINE_SECONDS = 60  # After an attempt's end: Batch gives its other nodes 30 to stop, and lines come late.


class Pacer:
    """Keeps the calls that are made within any second to our share of the account's quota."""

    def __init__(self) -> None:
        self._calls: deque[float] = deque(maxlen=_CALLS_A_SECOND)

    def wait(self) -> None:
        if len(self._calls) == _CALLS_A_SECOND:
            time.sleep(max(self._calls[0] + 1 - time.monotonic(), 0))
        self._calls.append(time.monotonic())


@dataclass
class Stream:
    group: str
    name: str
    pacer: Pacer = field(default_factory=Pacer)
    token: str | None = None
    complete_at: float = math.inf  # When no more lines can arrive.
    exhausted: bool = False  # It was read to its end after that.

    def read(self, logs: Any, most_pages: float = float("inf")) -> Iterator[str]:
        """The stream's new lines. A page may be empty with more behind it: the end is where the token repeats."""
        pages = 0
        while pages < most_pages and not self.exhausted:
            self.pacer.wait()
            is_complete = time.monotonic() >= self.complete_at
            onward = {"nextToken": self.token} if self.token else {}
            try:
                page = logs.get_log_events(
                    logGroupName=self.group, logStreamName=self.name, startFromHead=True, **onward
                )
            except logs.exceptions.ResourceNotFoundException:
                self.exhausted = is_complete
                return  # Not made yet, or expired.
            at_end, self.token = page["nextForwardToken"] == self.token, page["nextForwardToken"]
            yield from (event["message"] for event in page["events"])
            if at_end:
                self.exhausted = is_complete
                return
            pages += 1


@dataclass
class _NodeStream:
    stream: Stream
    job: int  # Its number in the ledger.
    job_attempt: int  # Batch's count, from 0.
    # Of its next lines. An elastic run's job has a part in one attempt after another, and says so each time.
    attempt: int
    node: int


class CloudWatchLogs:
    pause, lag = 1.0, 3.0

    def __init__(
        self, aws: Aws, record: RunRecord, read_ledger: Callable[[], Ledger], node: int | None, attempt: int | None
    ) -> None:
        assert record.batch
        self._aws, self._record, self._read_ledger, self._group = aws, record, read_ledger, record.batch.log_group
        # Any job of an elastic run may have been the wanted node, in the wanted attempt.
        self._is_elastic = record.min_nodes is not None
        self._node, self._attempt = (None, None) if self._is_elastic else (node, attempt)
        self._streams: dict[str, _NodeStream] = {}
        self._tries: dict[int, float] = {}  # By job: how many of its attempts are over. Infinite once the job is.
        self._pacer = Pacer()

    def streams(self) -> tuple[list[Iterator[LogLine]], float]:
        ledger = self._read_ledger()
        self._find_streams(ledger)
        going = [entry.first_attempt - 1 + self._tries.get(entry.number, 0) for entry in ledger.jobs]
        return [self._lines(each) for each in self._streams.values()], min(going, default=0)

    def _find_streams(self, ledger: Ledger) -> None:
        settled = {number for number, tries in self._tries.items() if tries == math.inf}
        if self._is_elastic:  # Each job has one stream.
            settled |= {each.job for each in self._streams.values() if ledger.entry(each.job).is_live}
        wanted = [entry for entry in ledger.jobs if entry.number not in settled]
        entries = {job_id: entry for entry in wanted if (job_id := entry.job_id or self._unnamed_job(entry))}
        # The jobs come after their nodes, so that they know of every attempt that ended before those nodes began.
        nodes = [f"{job_id}#{node}" for job_id, entry in entries.items() for node in self._nodes_of(entry)]
        children = describe_jobs(self._aws.client("batch"), nodes)
        jobs = {job["jobId"]: job for job in describe_jobs(self._aws.client("batch"), list(entries))}
        for job_id, job in jobs.items():
            for number, tried in enumerate([*job.get("attempts", []), job]):  # Those of its main node, or only node.
                self._note(entries[job_id], number, 0, tried)
        for child in children:
            job_id = child["jobId"].partition("#")[0]
            ends = [each.get("stoppedAt", 0) for each in jobs.get(job_id, {}).get("attempts", [])]
            for tried in (each for each in [*child.get("attempts", []), child] if "startedAt" in each):
                number = sum(end < tried["startedAt"] for end in ends)
                self._note(entries[job_id], number, child["nodeDetails"]["nodeIndex"], tried)
        described = {entries[job_id].number: job for job_id, job in jobs.items()}
        for entry in wanted:
            job = described.get(entry.number, {})
            is_over = job["status"] in ("SUCCEEDED", "FAILED") if job else _is_forgotten(entry)
            self._tries[entry.number] = math.inf if is_over else len(job.get("attempts", []))

    def _unnamed_job(self, entry: JobEntry) -> str | None:
        """The client may have died before it noted the first job, which has the run's name."""
        if entry.number > 1 or not entry.is_live:
            return None
        return next(iter(jobs_named(self._aws.client("batch"), pool_of(self._record).queue, self._record.id)), None)

    def _nodes_of(self, entry: JobEntry) -> list[int]:
        """The nodes to ask Batch about. A job in a Spot pool is no multi-node job, and so has none."""
        is_spot = pool_of(self._record, entry.pool).spot_types
        return [] if is_spot else [node for node in range(entry.nodes) if self._node in (None, node)]

    def _note(self, entry: JobEntry, job_attempt: int, node: int, tried: Json) -> None:
        name, attempt = tried.get("container", {}).get("logStreamName"), entry.first_attempt + job_attempt
        if name and name not in self._streams and self._node in (None, node) and self._attempt in (None, attempt):
            stream = Stream(self._group, name, self._pacer)
            self._streams[name] = _NodeStream(stream, entry.number, job_attempt, attempt, entry.slot + node)

    def _lines(self, found: _NodeStream) -> Iterator[LogLine]:
        if is_over := found.job_attempt < self._tries[found.job]:
            found.stream.complete_at = min(found.stream.complete_at, time.monotonic() + _LAST_LINE_SECONDS)
        for text in found.stream.read(self._aws.client("logs"), math.inf if is_over else _PAGES_AT_A_TIME):
            if place := _PLACE.fullmatch(text):
                found.attempt, found.node = int(place["attempt"]), int(place["node"])
            else:
                yield LogLine.parse(found.attempt, found.node, text)


def _is_forgotten(entry: JobEntry) -> bool:
    """Whether a job that Batch does not list is over. Batch forgets old jobs, and is slow to list new ones."""
    return not entry.is_live or aws_time() > entry.claimed + CLAIM_SECONDS
