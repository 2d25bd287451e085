"""What a bucket holds and when it was written, for the daily pass."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..contract.control_plan import unfinished_runs
from ..contract.records import DAMAGE
from ..contract.references import uses_by_run
from ..contract.run_folder import LEDGER, RECORD_NAME, SWEEP
from ..contract.stores import S3Store
from ..contract.threads import in_parallel

_FORMAT = 1  # Of the records. What a later one refers to cannot be known.
_LONGEST_QUEUED_SECONDS = 14 * 86400


@dataclass
class StoredRun:
    """Or a sweep."""

    id: str
    names: list[str] = field(default_factory=list)
    written: float = 0  # When its newest file was.
    is_over: bool = True
    record: dict[str, Any] | None = None  # None if it cannot be read.

    @property
    def is_sweep(self) -> bool:
        return SWEEP in self.names and RECORD_NAME not in self.names

    @property
    def group(self) -> str:
        """A sweep and its trials are kept or deleted together."""
        return str((self.record or {}).get("sweep") or self.id)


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
    with contextlib.suppress(*DAMAGE):
        record = json.loads(bucket.read(f"runs/{run.id}/{SWEEP if run.is_sweep else RECORD_NAME}") or b"")
        if not run.is_sweep:
            uses_by_run(record, bucket.bucket, is_over=run.is_over)
        run.record = record if record["format"] <= _FORMAT else None


def by_folder(bucket: S3Store, prefix: str) -> dict[str, dict[str, float]]:
    folders: dict[str, dict[str, float]] = defaultdict(dict)
    for name, written in times_written(bucket, prefix):
        folder, _, file = name.partition("/")
        folders[folder][file] = written
    return folders
