"""A run on Batch, by its ledger. Each look does what the controller would, but stores nothing.

So a status is never a minute old, and a fixed run's is true even with no controller.
"""

import time
from dataclasses import replace
from functools import cached_property

from ....base.aws import Aws
from ....base.clock import aws_time
from ....base.units import show_seconds
from ....contract.compatibility.runs import plan_and_ledger_of
from ....contract.control.ledger import JobEntry, JobOutcome, Ledger
from ....contract.control.membership import Membership
from ....contract.control.plan import ControlPlan
from ....contract.control.retention import stop_request_of
from ....contract.job.timeouts import CANCEL_SECONDS
from ....contract.run.attempts import read_attempts
from ....contract.run.failures import LAST_LINES, Failure, FailureKind, RunState
from ....contract.run.record import RunRecord
from ....contract.storage.stores import S3Store, store_holding
from ....controller.batch_jobs import BatchJobs, describe_jobs
from ....controller.decide import decide
from ....controller.observation import Observation
from ....controller.reconcile import observe, reconcile
from ....controller.reports import container_fault
from ...logs import LogReader
from ...status import Status
from ..pools import pool_of
from .cloudwatch import CloudWatchLogs
from .queued import why_queued

_ANSWER_SECONDS = 20  # For a main node to show that it has seen a request to stop.


def batch_jobs(aws: Aws, plan: ControlPlan) -> BatchJobs:
    return BatchJobs(plan, aws.client("batch"), aws.client_without_retries("batch"), aws.client("s3"))


def reconcile_on_batch(aws: Aws, plan: ControlPlan, store: S3Store) -> Ledger:
    return reconcile(plan, store, batch_jobs(aws, plan), aws_time)


def watcher_for(aws: Aws, store: S3Store, record: RunRecord) -> "BatchWatcher":
    assert record.batch
    kind = ElasticWatcher if record.min_nodes else BatchWatcher if record.batch.control_plan else WatcherWithoutLedger
    return kind(aws, store, record)


class BatchWatcher:
    """Watches a fixed run."""

    def __init__(self, aws: Aws, store: S3Store, record: RunRecord) -> None:
        assert record.batch
        self._aws, self._store, self._record, self._batch = aws, store, record, record.batch
        self.stop_request = f"s3://{store.bucket}/{stop_request_of(record.id)}"

    @cached_property
    def _plan(self) -> ControlPlan | None:
        """The run's plan, which the controller deletes once the run is over."""
        folder, name = store_holding(str(self._batch.control_plan), self._store.client)
        content = folder.read(name)
        return ControlPlan.from_json(content) if content else None

    def _stored_ledger(self) -> Ledger:
        return Ledger.require(self._store)

    def _look(self) -> tuple[Ledger, Ledger, Observation]:
        """The stored ledger, what the controller would make of it now, and what it would go by."""
        stored = self._stored_ledger()
        if stored.outcome:
            return stored, stored, Observation([])
        if (plan := self._plan) is None:
            stored = self._stored_ledger()
            return stored, stored, Observation([])
        seen = observe(plan, stored, self._store, batch_jobs(self._aws, plan), heartbeats=False)
        return stored, decide(plan, stored, seen, aws_time())[0], seen

    def _reconcile(self) -> Ledger:
        """Do now what the controller would at its next pass."""
        return reconcile_on_batch(self._aws, plan, self._store) if (plan := self._plan) else self._stored_ledger()

    def status(self) -> Status:
        return self._status(*self._look())

    def _status(self, stored: Ledger, ledger: Ledger, seen: Observation) -> Status:
        if outcome := ledger.outcome or (seen.membership and seen.membership.outcome):
            failure = outcome.failure and self._with_evidence(outcome.failure, outcome.attempt, ledger)
            status = Status.by_outcome(replace(outcome, failure=failure))
        elif seen.dependencies.waits_for:
            status = Status.waiting_for(seen.dependencies.waits_for, self._record.sweep)
        elif self._plan is None:
            status = Status.failed(Failure(FailureKind.START, "Its submission was interrupted. Submit it again."), 0)
        else:
            status = self._progress(ledger, seen) if ledger.jobs else Status(RunState.QUEUED)
        status = status.with_ledger(replace(ledger, path=stored.path), aws_time())
        return status if ledger.jobs else replace(status, cost=0.0)

    def _progress(self, ledger: Ledger, seen: Observation) -> Status:
        job = ledger.jobs[-1]
        return Status(RunState.RUNNING if job.is_running else RunState.QUEUED, attempt=job.last_attempt + 1)

    def _with_evidence(self, failure: Failure, attempt: int, ledger: Ledger) -> Failure:
        if not ledger.jobs or not (job_id := ledger.jobs[-1].job_id):
            return failure
        if failure.kind == FailureKind.START:
            return self._with_last_lines(failure, 0, attempt)
        if failure.kind.is_node_loss and failure.node and "(Batch says" not in failure.message:
            for child in describe_jobs(self._aws.client("batch"), [f"{job_id}#{failure.node}"]):
                fault = container_fault(child.get("container", {}).get("reason", ""))
                said = fault[1] if fault else f"(Batch says: {child.get('statusReason', 'nothing')})"
                return replace(failure, message=f"{failure.message} {said}")
        return failure

    def _with_last_lines(self, failure: Failure, node: int, attempt: int) -> Failure:
        return replace(failure, lines=[line.text for line in self.logs(node, attempt).read()][-LAST_LINES:])

    def why_queued(self) -> str:
        stored, ledger, seen = self._look()
        if seen.dependencies.waits_for:
            return Status.waiting_for(seen.dependencies.waits_for, self._record.sweep).reason
        if (pause := ledger.paused_until - aws_time()) > 0:
            within = show_seconds(pause // 300 * 300 + 300)  # Rounded, as each new wording is printed again.
            return f"It had too few nodes to train on and released them. It queues again within {within}."
        for entry in (ledger.entry(each.number) for each in stored.active):
            if entry.is_live and entry.job_id:
                where = f"In pool {stored.pool}: " if self._batch.fallbacks else ""
                for job in describe_jobs(self._aws.client("batch"), [entry.job_id]):
                    return where + why_queued(self._aws, job, entry, pool_of(self._record, entry.pool))
                return "Batch has not listed the job yet."
        return "A job is about to be sent. If this lasts for minutes, see: rankyard check"

    def keep_limits(self) -> None:
        if self._look()[1].ending:
            self._reconcile()

    def logs(self, node: int | None, attempt: int | None) -> LogReader:
        live = CloudWatchLogs(self._aws, self._record, self._stored_ledger, node, attempt)
        return LogReader(self._store, node, attempt, live=live)

    def cancel(self, reason: str) -> None:
        """The request comes first, so that no job is sent from then on, whatever else fails."""
        folder, name = store_holding(self.stop_request, self._store.client)
        folder.write(name, reason.encode())
        for job in self._reconcile().live:
            self._end_unless_stopping(job, reason)

    def _end_unless_stopping(self, job: JobEntry, reason: str) -> None:
        """Nodes that have seen the request get time to save, where Batch would allow them 30 s."""
        if job.job_id and not (job.is_running and self._is_stopping(job.last_attempt + 1)):
            # CancelJob would pass over one that has started, without a word.
            self._aws.client("batch").terminate_job(jobId=job.job_id, reason=reason)

    def _is_stopping(self, attempt: int) -> bool:
        """Whether the main node is stopping the run, and is within its time for that."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        while time.monotonic() < deadline:
            own = next((each for each in read_attempts(self._store) if each.attempt == attempt), None)
            if own and own.cancelled:
                return bool(own.ended) or aws_time() < own.cancelled + CANCEL_SECONDS
            if own and own.ended:
                return own.state == RunState.SUCCEEDED
            time.sleep(1)
        return False

    def resize(self, nodes: int) -> None:
        Ledger.update(self._store, lambda ledger: ledger.resize(nodes))
        self._reconcile()

    def caller(self) -> str:
        return self._aws.caller


class ElasticWatcher(BatchWatcher):
    def _progress(self, ledger: Ledger, seen: Observation) -> Status:
        return Status.of_members(ledger, seen.membership or Membership(), self._record.min_nodes or 1)

    def _with_evidence(self, failure: Failure, attempt: int, ledger: Ledger) -> Failure:
        failed = [entry for entry in ledger.jobs if entry.outcome == JobOutcome.FAILED]
        if failure.kind == FailureKind.START and failed:
            return self._with_last_lines(failure, failed[-1].slot, failed[-1].first_attempt)
        return failure

    def _end_unless_stopping(self, job: JobEntry, reason: str) -> None:
        """The controller ends each job that does not leave by itself."""


class WatcherWithoutLedger(BatchWatcher):
    """Watches a run that an earlier release submitted with no controller, by a ledger that is never stored."""

    @cached_property
    def _plan(self) -> ControlPlan:
        return plan_and_ledger_of(self._record, self.stop_request)[0]

    def _stored_ledger(self) -> Ledger:
        return plan_and_ledger_of(self._record, self.stop_request)[1]

    def _reconcile(self) -> Ledger:
        _, ledger, seen = self._look()
        return ledger if seen.jobs else replace(ledger, jobs=[])

    def status(self) -> Status:
        stored, ledger, seen = self._look()
        of_attempts = None if seen.jobs else Status.of_stored_attempts(self._record, self._store)
        return of_attempts or self._status(stored, ledger, seen)
