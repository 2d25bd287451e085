"""A run that the controller tends, and that may therefore have had several jobs."""

from dataclasses import replace
from functools import cached_property

from ...base.aws import Aws
from ...base.clock import aws_time
from ...base.units import show_seconds
from ...contract.control_plan import ControlPlan
from ...contract.failures import LAST_LINES, Failure
from ...contract.ledger import JobEntry, Ledger
from ...contract.membership import Membership
from ...contract.stores import Store, store_holding
from ...controller.batch_jobs import BatchJobs
from ...controller.decide import decide
from ...controller.observation import Observation
from ...controller.tend import observe, tend
from ..backend import LogReader
from ..record import RunRecord
from ..status import Status
from .tended_logs import MemberLogs, SuccessiveLogs
from .watcher import BatchWatcher

_LONGEST_SUBMISSION_SECONDS = 6 * 3600  # A run is dated before its data is uploaded.


def tend_on_batch(aws: Aws, plan: ControlPlan, store: Store) -> Ledger:
    return tend(plan, store, _batch_jobs(aws, plan), aws_time)


def _batch_jobs(aws: Aws, plan: ControlPlan) -> BatchJobs:
    return BatchJobs(plan, aws.client("batch"), aws.client_without_retries("batch"), aws.client("s3"))


class TendedWatcher:
    def __init__(self, aws: Aws, store: Store, record: RunRecord) -> None:
        assert record.batch
        self._aws, self._store, self._record, self._batch = aws, store, record, record.batch

    @cached_property
    def _plan(self) -> ControlPlan | None:
        """The controller deletes it once the run is over."""
        folder, name = store_holding(str(self._batch.control_plan), self._aws.client("s3"))
        content = folder.read(name)
        return ControlPlan.from_json(content) if content else None

    def _look(self) -> tuple[Ledger, Ledger, Observation]:
        """The stored ledger, what the controller would make of it now, and what it would go by.

        So a status is never a minute old, and a plain job's is true even if the controller has failed.
        """
        stored = Ledger.require(self._store)
        if stored.verdict:
            return stored, stored, Observation([])
        if (plan := self._plan) is None:
            stored = Ledger.require(self._store)
            del self._plan  # If the run is not over after all, it is only just being submitted.
            return stored, stored, Observation([])
        seen = observe(plan, stored, self._store, _batch_jobs(self._aws, plan), signs=False)
        return stored, decide(plan, stored, seen, aws_time())[0], seen

    def _watcher_of(self, entry: JobEntry) -> BatchWatcher:
        """As if that job were the run's only one."""
        pool = self._batch.fallbacks.get(entry.pool, self._batch.pool)
        batch = self._batch.model_copy(update={"job_id": entry.job_id, "pool": pool})
        changes = {"batch": batch, "pool": entry.pool, "nodes": entry.nodes, "first_attempt": entry.first_attempt}
        return BatchWatcher(self._aws, self._store, self._record.model_copy(update=changes))

    def status(self) -> Status:
        stored, ledger, seen = self._look()
        membership = seen.membership or Membership()
        if not ledger.jobs:
            status = self._status_with_no_job(ledger, seen)
        elif verdict := ledger.verdict or membership.verdict:
            status = self._with_evidence(Status.by_verdict(verdict), ledger)
        elif self._record.min_nodes:
            status = Status.of_members(ledger, membership, self._record.min_nodes)
        elif self._plan is None:
            status = self._watcher_of(ledger.jobs[-1]).status()
        else:
            job = ledger.jobs[-1]
            status = Status("running" if job.state == "running" else "queued", attempt=job.last_attempt + 1)
        status = status.with_ledger(replace(ledger, path=stored.path), aws_time())
        return status if ledger.jobs else replace(status, cost=0.0)

    def _status_with_no_job(self, ledger: Ledger, seen: Observation) -> Status:
        if ledger.verdict:
            return Status.by_verdict(ledger.verdict)
        if seen.turn.waits_for:
            return Status.waiting_for(seen.turn.waits_for, self._record.sweep)
        if self._plan is None and aws_time() > self._record.created + _LONGEST_SUBMISSION_SECONDS:
            return Status.failed(Failure("start", "Its submission was interrupted. Submit it again."), 0)
        return Status("queued")

    def _with_evidence(self, status: Status, ledger: Ledger) -> Status:
        failure, job = status.failure, ledger.jobs[-1]
        if failure and job.job_id and not self._record.min_nodes:
            return Status.failed(
                self._watcher_of(job).with_evidence(job.job_id, failure, status.attempt), status.attempt
            )
        failed = [entry for entry in ledger.jobs if entry.outcome == "failed"]
        if failure and failure.kind == "start" and failed:
            lines = [line.text for line in self.new_lines(failed[-1].slot, failed[-1].first_attempt).read()]
            return Status.failed(replace(failure, lines=lines[-LAST_LINES:]), status.attempt)
        return status

    def why_queued(self) -> str:
        stored, ledger, seen = self._look()
        if seen.turn.waits_for:
            return Status.waiting_for(seen.turn.waits_for, self._record.sweep).reason
        if (pause := ledger.paused_until - aws_time()) > 0:
            within = show_seconds(pause // 300 * 300 + 300)  # Rounded, as each new wording is printed again.
            return f"It had too few nodes to train on and released them. It queues again within {within}."
        if waiting := [entry for entry in stored.active if entry.job_id and ledger.entry(entry.number).is_live]:
            where = f"In pool {stored.pool}: " if self._batch.fallbacks else ""
            return where + self._watcher_of(waiting[0]).why_queued()
        return "The controller is about to send a job. If this lasts for minutes, see: rankyard check"

    def new_lines(self, node: int | None, attempt: int | None) -> LogReader:
        if self._record.min_nodes:
            return MemberLogs(self._aws, self._store, self._batch, node, attempt)
        return SuccessiveLogs(self._store, lambda entry: self._watcher_of(entry).new_lines(node, attempt))

    def cancel(self, reason: str) -> None:
        """The request comes first, so that no job is sent from then on, whatever else fails."""
        folder, name = store_holding(str(self._batch.stop_request), self._aws.client("s3"))
        folder.write(name, reason.encode())
        for job in self._tend().live:
            if not self._record.min_nodes and (job.job_id or job.number == 1):
                self._watcher_of(job).cancel(reason)

    def resize(self, nodes: int) -> None:
        Ledger.update(self._store, lambda ledger: ledger.resize(nodes))
        self._tend()

    def _tend(self) -> Ledger:
        """Do now what the controller would at its next pass."""
        plan = self._plan
        return tend_on_batch(self._aws, plan, self._store) if plan else Ledger.require(self._store)

    def caller(self) -> str:
        return self._aws.caller
