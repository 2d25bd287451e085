"""An elastic run on this machine. The controller's own function reconciles it, and each of its jobs is a process."""

import time
from dataclasses import dataclass, replace

from ...contract.control.dependencies import Dependencies
from ...contract.control.ledger import JobEntry, JobState, Ledger, Outcome
from ...contract.control.plan import ControlPlan
from ...contract.job import spot_host
from ...contract.job.timeouts import KILL_SECONDS
from ...contract.run.layout import CONTROL_PLAN, STOP_REQUEST, WORK
from ...contract.storage.stores import FolderStore
from ...controller.decide import SubmitJob
from ...controller.reconcile import JobRefused, complete_attempts, reconcile, send
from ...controller.reports import JobReport
from .nodes import LocalNodes, Process, stop_all, tell_to_stop

_PASS_SECONDS = 0.2


@dataclass
class _LocalJob:
    process: Process
    slot: int
    report: JobReport
    kill_at: float | None = None


class LocalJobs:
    def __init__(self, nodes: LocalNodes) -> None:
        self._nodes, self._store = nodes, FolderStore(nodes.folder)
        self._plan = ControlPlan.from_json((nodes.folder / CONTROL_PLAN).read_bytes())
        self._jobs: dict[str, _LocalJob] = {}
        self._is_set_up = False

    def run(self) -> Outcome:
        with self._nodes.tidied_afterwards():
            try:
                send(SubmitJob(Ledger.require(self._store).entry(1), 1), self._store, self, time.time)
                while not (ledger := reconcile(self._plan, self._store, self, time.time)).outcome:
                    time.sleep(_PASS_SECONDS)
            finally:
                stop_all([job.process for job in self._jobs.values()])
        complete_attempts(self._store, ledger)
        return ledger.outcome

    def describe(self, entries: list[JobEntry]) -> list[JobReport]:
        found = [self._jobs[entry.job_id] for entry in entries if entry.job_id]
        for job in found:
            if job.kill_at is not None and time.monotonic() > job.kill_at:
                job.process.kill()
            if job.report.state != JobState.ENDED and (code := job.process.poll()) is not None:
                spans = [[job.report.created, time.time()]]
                job.report = replace(
                    job.report, state=JobState.ENDED, tries=1, spans=spans, exit_code=code, succeeded=not code
                )
                self._nodes.remove(job.slot)
                self._nodes.kill_all_but([each.process for each in found if each.report.state != JobState.ENDED])
        return [job.report for job in found]

    def submit(self, entry: JobEntry, attempts: int) -> str:
        self._is_set_up = self._is_set_up or not self._nodes.set_up(entry.first_attempt)
        if not self._is_set_up:
            raise JobRefused("its network could not be made. See the logs.")
        job_id, now = str(entry.number), time.time()
        host = {spot_host.VARIABLE: str(self._nodes.folder / WORK / "hosts" / job_id)}
        process = self._nodes.start(entry.slot, entry.first_attempt, f"--job={job_id}", host)
        report = JobReport(job_id, self._plan.job_name(entry), JobState.RUNNING, now, spans=[[now, None]])
        self._jobs[job_id] = _LocalJob(process, entry.slot, report)
        return job_id

    def stop(self, job_id: str, reason: str) -> None:
        job = self._jobs[job_id]
        job.report, job.kill_at = (
            replace(job.report, is_terminated=True, reason=reason),
            time.monotonic() + KILL_SECONDS,
        )
        tell_to_stop(job.process)

    def stop_request(self) -> str | None:
        reason = self._store.read(STOP_REQUEST)
        return None if reason is None else reason.decode(errors="replace")

    def dependencies(self, has_started: bool) -> Dependencies:
        return Dependencies()  # The scheduler has waited for it already.
