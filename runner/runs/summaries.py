"""Reads the summary of every run. An index spares it from opening each finished run in a bucket."""

import contextlib
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from ..backends.local.watcher import local_user
from ..base.folders import cache_folder
from ..base.terminal import say
from ..contract.control.run_index import RunIndex, RunSummary
from ..contract.run.failures import FailureKind
from ..contract.storage.stores import FolderStore, S3Store, Store
from ..contract.system.threads import in_parallel
from ..outputs import StackOutputs
from ..target import Target
from .find import open_listed
from .remembered import ListedRun, remembered
from .run import Run
from .submitted import NoSuchRun

if TYPE_CHECKING:
    from ..base.aws import Aws

_AT_A_TIME = 500  # Runs that are read before the index is saved.
_IN_A_PAGE = 900  # S3 lists 1,000 at a time, and some will be new.


class SummaryReader:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._listed: dict[str, ListedRun] = {}
        self._opened: dict[str, Run] = {}
        self._clients: list[Aws] = []
        self.unread = 0

    def open(self, run_id: str) -> Run:
        return self._opened.get(run_id) or open_listed(self._listed[run_id], self._target)

    def with_metric(self, run: RunSummary) -> RunSummary:
        """Reading one takes time, so it is done only for the runs that are shown or indexed."""
        return replace(run, metric=self._opened[run.id].metric()) if run.id in self._opened and not run.metric else run

    def own_identities(self) -> list[str]:
        return [local_user(), *(aws.caller for aws in self._clients)]

    def read(self) -> list[RunSummary]:
        """Newest first."""
        stack = self._target.batch_stack
        return sorted(self._on_stack(stack) if stack else self._started_here(), key=lambda run: -run.created)

    def _on_stack(self, outputs: StackOutputs) -> list[RunSummary]:
        aws = self._target.aws
        shared = S3Store(f"s3://{outputs.bucket}", aws.client("s3"))
        index = _BucketIndex(aws, outputs.bucket, shared)
        for run_id in index.ids:
            location = f"s3://{outputs.bucket}/runs/{run_id}"
            self._listed[run_id] = ListedRun(id=run_id, location=location, region=outputs.region)
        self._clients.append(aws)
        return [run for run in self._in_bucket(index, index.ids) if run.stack == f"{outputs.project}/{outputs.stack}"]

    def _started_here(self) -> list[RunSummary]:
        self._listed = {listed.id: listed for listed in remembered()}
        stacks: dict[tuple[str, str | None, str | None], list[str]] = defaultdict(list)
        for listed in self._listed.values():
            if listed.stack:
                stacks[listed.location.split("/")[2], listed.profile, listed.region].append(listed.id)
        found = [run for run, _ in self._summaries([each.id for each in self._listed.values() if not each.stack])]
        for (bucket, profile, region), ids in stacks.items():
            from ..base.aws import FAILED_CALL

            try:
                index = _BucketIndex(aws := self._target.aws_for(profile, region), bucket, None)
                found += self._in_bucket(index, index.ids.intersection(ids))
                self._clients.append(aws)
            except FAILED_CALL as error:
                say(f"The runs on stack {self._listed[ids[0]].stack} are left out, as it cannot be reached: {error}")
        return found

    def _in_bucket(self, index: "_BucketIndex", ids: set[str]) -> list[RunSummary]:
        found = [index.runs[run_id] for run_id in ids if run_id in index.runs]
        missing = sorted(ids - index.runs.keys() - index.sweeps)
        if len(missing) > _AT_A_TIME:
            say(f"Reading {len(missing):,} runs that are not in the index yet. Next time this is quick.")
        for start in range(0, len(missing), _AT_A_TIME):
            read = self._summaries(missing[start : start + _AT_A_TIME])
            final = in_parallel(self.with_metric, [run for run, is_final in read if is_final])
            index.add(final)
            found += final + [run for run, is_final in read if not is_final]
        return found

    def _summaries(self, ids: list[str]) -> list[tuple[RunSummary, bool]]:
        return list(filter(None, in_parallel(self._summary, ids)))

    def _summary(self, run_id: str) -> tuple[RunSummary, bool] | None:
        """With whether it will stay as it is. One run's trouble is said, and hides no other run."""
        try:
            run = self._opened[run_id] = self.open(run_id)
            status = run.status(explain=False)
        except NoSuchRun:
            return None
        except Exception as error:
            from ..base.messages import message_for

            if (message := message_for(error)) is None:
                raise
            say(f"Run {run_id} is passed over: {message}")
            self.unread += 1
            return None
        if is_unknown := bool(status.failure and status.failure.kind == FailureKind.UNKNOWN):
            say(f"Run {run_id} is listed as failed. {status.reason}")
        pool = status.path[-1].pool if status.path else run.record.pool
        summary = RunSummary.of(run.record, status.state, pool, status.cost, None, len(status.warnings))
        if status.size is not None:
            summary = replace(summary, nodes=f"{status.size} of {summary.nodes}")
        return summary, status.finished and not is_unknown


class _BucketIndex:
    """The ids of the runs in a bucket, and what is known of them. With no shared index, this machine keeps one."""

    def __init__(self, aws: "Aws", bucket: str, shared: Store | None) -> None:
        self._s3, self._bucket = aws.client("s3"), bucket
        self._store = shared or FolderStore(cache_folder() / "buckets" / bucket)
        self.runs: dict[str, RunSummary] = {}
        with contextlib.suppress(self._s3.exceptions.ClientError):  # Without the index, each run is read.
            self.runs = (RunIndex.read(self._store) or RunIndex()).runs
        self.sweeps = {run.sweep for run in self.runs.values()}
        # S3 gives one page after another. The ids that are known tell where each would start, so all come at once.
        marks = sorted(f"runs/{run_id}/" for run_id in self.runs)[_IN_A_PAGE::_IN_A_PAGE]
        self.ids: set[str] = set().union(*in_parallel(self._ids_between, pairwise(["runs/", *marks, None])))

    def _ids_between(self, ends: tuple[str | None, str | None]) -> set[str]:
        found: list[str] = []
        request = {"Bucket": self._bucket, "Prefix": "runs/", "Delimiter": "/", "StartAfter": ends[0]}
        with contextlib.suppress(self._s3.exceptions.NoSuchBucket):
            for page in self._s3.get_paginator("list_objects_v2").paginate(**request):
                found += [item["Prefix"] for item in page.get("CommonPrefixes", [])]
                if ends[1] and found and found[-1] >= ends[1]:
                    break
        return {prefix.split("/")[1] for prefix in found}

    def add(self, finished: list[RunSummary]) -> None:
        from ..base.aws import FAILED_CALL

        with contextlib.suppress(OSError, *FAILED_CALL):  # Someone who may only read still gets their list.
            RunIndex.note(self._store, finished)
