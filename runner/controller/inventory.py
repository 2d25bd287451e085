"""What a bucket holds and when it was written, for the daily pass."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..contract.control.plan import unfinished_runs
from ..contract.control.sweeps import SweepRecord
from ..contract.run.layout import LEDGER, RECORD_NAME, SWEEP
from ..contract.run.record import RunRecord
from ..contract.storage.stores import S3Store
from ..contract.system.threads import in_parallel
from ..errors import RankyardError

_LONGEST_QUEUED_SECONDS = 14 * 86400


@dataclass
class StoredRun:
    """A run or a sweep."""

    id: str
    names: list[str] = field(default_factory=list)
    written: float = 0  # When its newest file was.
    is_over: bool = True
    record: RunRecord | SweepRecord | None = None  # None if it is damaged, or from a later release.

    @property
    def is_sweep(self) -> bool:
        return SWEEP in self.names and RECORD_NAME not in self.names

    @property
    def group(self) -> str:
        """A sweep and its trials are kept or deleted together."""
        return (self.record.sweep if isinstance(self.record, RunRecord) else None) or self.id

    @property
    def digests(self) -> dict[str, str]:
        return self.record.digests if isinstance(self.record, RunRecord) else {}


def times_written(bucket: S3Store, prefix: str) -> Iterator[tuple[str, float]]:
    """Each name below the prefix."""
    for page in bucket.client.get_paginator("list_objects_v2").paginate(Bucket=bucket.bucket, Prefix=prefix):
        for item in page.get("Contents", []):
            yield item["Key"][len(prefix) :], item["LastModified"].timestamp()


def read_runs(bucket: S3Store, now: float, only: str = "") -> list[StoredRun]:
    """Those of every stack that shares the bucket. A folder with no record is not ours to judge, and is left out."""
    unfinished = unfinished_runs(bucket)
    runs: dict[str, StoredRun] = {}
    start = f"{only}/" if only else ""
    for name, written in times_written(bucket, f"runs/{start}"):
        run_id, _, file = (start + name).partition("/")
        run = runs.setdefault(run_id, StoredRun(run_id))
        run.names.append(file)
        run.written = max(run.written, written)
    found = [run for run in runs.values() if RECORD_NAME in run.names or run.is_sweep]
    for run in found:
        # With no ledger, nothing here says whether Batch has yet to start it.
        may_be_queued = LEDGER not in run.names and not run.is_sweep and now < run.written + _LONGEST_QUEUED_SECONDS
        run.is_over = run.id not in unfinished and not may_be_queued
    in_parallel(lambda run: _read_records(bucket, run), found)
    return found


def _read_records(bucket: S3Store, run: StoredRun) -> None:
    folder = S3Store(f"{bucket.address}/runs/{run.id}", bucket.client)
    with contextlib.suppress(RankyardError):
        run.record = SweepRecord.read(folder) if run.is_sweep else RunRecord.from_json(folder.read(RECORD_NAME), run.id)


def by_folder(bucket: S3Store, prefix: str) -> dict[str, dict[str, float]]:
    folders: dict[str, dict[str, float]] = defaultdict(dict)
    for name, written in times_written(bucket, prefix):
        folder, _, file = name.partition("/")
        folders[folder][file] = written
    return folders
