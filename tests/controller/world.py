"""A made-up Batch and bucket on a clock of their own, in which anything that can go wrong between two calls does."""

import io
import itertools
import random
from dataclasses import dataclass, field

from rankyard.runner.contract.control.dependencies import Dependencies
from rankyard.runner.contract.control.ledger import JobState
from rankyard.runner.contract.storage.files import Entry
from rankyard.runner.contract.storage.stores import Store
from rankyard.runner.controller.reconcile import JobRefused
from rankyard.runner.controller.reports import JobReport

TICK = 20  # Seconds.
BOOT = 60
MAX_NODES = 5
HANG = 1100


class Crash(Exception):
    """The controller's process has died."""


class World:
    def __init__(self, seed):
        self.random, self.now = random.Random(seed), 1000.0
        self.is_stormy = True
        self.may_crash = False
        self.others = []  # What else may happen between two calls.
        self._is_interfering = False

    def chance(self, share):
        return self.is_stormy and self.random.random() < share

    def between_calls(self):
        if self.may_crash and self.chance(0.04):
            raise Crash
        if self.others and not self._is_interfering and self.chance(0.04):
            self._is_interfering, may_crash, self.may_crash = True, self.may_crash, False
            try:
                self.random.choice(self.others)()
            finally:
                self._is_interfering, self.may_crash = False, may_crash


class MemoryStore(Store):
    def __init__(self, world):
        self.world, self.files = world, {}
        self.on_write = lambda name, content: None

    def list(self, prefix=""):
        return {name: Entry(len(content), "") for name, content in self.files.items() if name.startswith(prefix)}

    def open(self, name, start=0):
        return io.BytesIO(self.files[name]) if name in self.files else None

    def read_with_version(self, name):
        return self.files.get(name), self.files.get(name)

    def write_if(self, name, content, version):
        self.world.between_calls()
        if self.files.get(name) != version or self.world.chance(0.05):  # The second is S3's 409.
            return False
        self.write(name, content)
        self.world.between_calls()
        return not self.world.chance(0.02)  # The reply was lost, and boto3's second try met its own write.

    def write(self, name, content):
        self.on_write(name, content)
        self.files[name] = content

    def delete(self, name):
        self.files.pop(name, None)

    get = put = sha256 = None


@dataclass
class FakeJob:
    id: str
    name: str
    pool: str
    nodes: int
    attempts: int
    created: float
    listed_at: float
    behind_until: float  # Until then, the job of another run is ahead of it in the queue.
    state: str = "queued"
    reason: str = ""
    blocked_since: float | None = None
    runs_at: float = 0
    kill_at: float | None = None
    is_terminated: bool = False
    hangs: bool = False  # Its host does, so that it takes Batch long to end it.
    spans: list = field(default_factory=list)
    exit_code: int | None = None
    node: object = None  # What runs in its container.
    is_named: bool = False  # The ledger has named it.

    def report(self):
        return JobReport(
            self.id,
            self.name,
            JobState(self.state),
            self.created,
            self.reason,
            tries=sum(stop is not None for _, stop in self.spans),
            spans=[list(span) for span in self.spans],
            succeeded=self.state == "ended" and self.exit_code == 0,
            is_terminated=self.is_terminated,
            exit_code=self.exit_code,
        )


class FakeBatch:
    """Each queue is first in, first out, and only its head is given a reason."""

    def __init__(self, world, plan, start_node):
        self.world, self.plan, self._start_node = world, plan, start_node
        self.jobs, self._ids = {}, itertools.count(1)
        self.capacity = {pool.name: world.random.choice([0, 1, 2, 9, 9]) for pool in plan.pools}
        self.used_by_others = dict.fromkeys(self.capacity, 0)  # Nodes, out of the pool's maxvCpus.
        self.stop_reason = None
        self.has_changed = False

    def describe(self, entries):
        self.world.between_calls()
        ids = {entry.job_id for entry in entries}
        names = {self.plan.job_name(entry) for entry in entries if entry.job_id is None or entry.sends > 1}
        reports = [
            job.report()
            for job in self.jobs.values()
            if job.id in ids or (job.name in names and job.listed_at <= self.world.now)
        ]
        self.world.between_calls()
        return reports

    def submit(self, entry, attempts):
        world = self.world
        world.between_calls()
        if entry.number > 1 and world.chance(0.02):
            raise JobRefused("the queue is disabled")
        job_id, listed_at = f"job-{next(self._ids)}", world.now + world.random.choice([0, 0, 30, 200])
        name = self.plan.job_name(entry)
        behind_until = world.now + (world.random.choice([60, 300]) if world.chance(0.1) else 0)
        self.jobs[job_id] = FakeJob(job_id, name, entry.pool, entry.nodes, attempts, world.now, listed_at, behind_until)
        self.has_changed = True
        world.between_calls()
        return job_id

    def stop(self, job_id, reason):
        self.world.between_calls()
        job = self.jobs[job_id]
        if job.state != "ended" and not job.is_terminated:
            job.hangs = bool(job.node and job.node.wakes_at > self.world.now and self.world.random.random() < 0.5)
            job.is_terminated, job.reason = True, reason
            lags = [0, TICK] if job.node else [0, TICK, 5 * TICK]  # With the last, a queued job may yet start and run.
            job.kill_at = self.world.now + (HANG if job.hangs else self.world.random.choice(lags))

    def stop_request(self):
        return self.stop_reason

    def dependencies(self, has_started):
        return Dependencies()

    @property
    def unfinished(self):
        return [job for job in self.jobs.values() if job.state != "ended"]

    def end_attempt(self, job, code, reason="Essential container in task exited"):
        if job.spans and job.spans[-1][1] is None:
            job.spans[-1][1] = self.world.now
        is_retried = code in (75, None) and len(job.spans) < job.attempts and not job.is_terminated
        job.state, job.exit_code, job.node = "queued" if is_retried else "ended", code, None
        job.reason = job.reason if job.is_terminated else reason
        self.has_changed = True

    def tick(self):
        world, blocked = self.world, set()
        for job in self.unfinished:
            before = job.state, job.reason
            if job.kill_at is not None and world.now > job.kill_at:
                self.end_attempt(job, 137 if job.node else None)
            elif job.state == "queued":
                if job.pool in blocked or not self._place(job):
                    blocked.add(job.pool)
            elif job.state == "starting" and world.now >= job.runs_at:
                job.state, job.node = "running", self._start_node(job)
                job.spans.append([world.now, None])
            self.has_changed |= before != (job.state, job.reason)

    def _place(self, job):
        """For the head of a queue. Says whether it has its instances."""
        world = self.world
        nodes = job.nodes + sum(
            each.nodes for each in self.unfinished if each.pool == job.pool and each.state != "queued"
        )
        others, capacity = (self.used_by_others[job.pool], self.capacity[job.pool]) if world.is_stormy else (0, 99)
        if world.now < job.behind_until or nodes + others > MAX_NODES:
            return False
        if nodes > capacity or world.now < self.plan.pool(job.pool).opens_at:
            self._explain(job)
            return False
        job.state, job.runs_at, job.blocked_since = "starting", world.now + world.random.choice([0, 0, BOOT]), None
        job.reason = job.reason if job.is_terminated else ""
        return True

    def _explain(self, job):
        world = self.world
        job.blocked_since = job.blocked_since or world.now
        if not job.is_terminated and world.now > job.blocked_since and world.chance(0.3):
            job.reason = world.random.choice(["CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY - none"] * 2 + ["UNDETERMINED"])
            if job.reason != "UNDETERMINED" and world.chance(0.1):
                self.end_attempt(job, 1, f"Canceled by JobStateTimeLimit action due to reason: {job.reason}")
