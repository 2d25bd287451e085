"""One seeded schedule of a run. The controller and every decision of the nodes are the product's own."""

import contextlib
import json

from rankyard.runner.contract.control.heartbeats import Heartbeat
from rankyard.runner.contract.control.ledger import Ledger
from rankyard.runner.contract.control.membership import Member, Membership
from rankyard.runner.contract.control.plan import ControlPlan, PlannedPool
from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.contract.records import dump
from rankyard.runner.contract.run import checkpoints
from rankyard.runner.contract.run.attempts import Attempt
from rankyard.runner.contract.run.failures import Failure
from rankyard.runner.controller.decide import SubmitJob
from rankyard.runner.controller.reconcile import reconcile, send
from rankyard.runner.errors import RankyardError
from rankyard.runner.node.cluster.fencing import admit, is_replaced, why_end, why_leave, why_stop
from tests.controller.world import BOOT, HANG, TICK, Crash, FakeBatch, MemoryStore, World

MARGIN_SECONDS = 360  # As docs/many-runs.md states it.
GOAL, STALE_STEP = 10, 999
_STORMY_TICKS, _MOST_TICKS = 40, 400


class Node:
    """What a job's container does at each tick, unless it is frozen."""

    def __init__(self, run, job):
        self.run, self.job, self.started = run, job, run.world.now
        self.entry, self.wakes_at, self.was_frozen, self.has_notice = None, 0, False, False
        self.attempt = None  # The one that it is training in.
        self.step = 0

    def exit(self, code):
        if self.job.node is self:
            self.run.batch.end_attempt(self.job, code)

    @property
    def is_awake(self):
        return self.job.node is self and self.run.world.now >= self.wakes_at

    def tick(self):
        run = self.run
        if not self.is_awake:
            return
        ledger = Ledger.require(run.store)
        if not self.entry:
            try:
                self.entry = admit(run.spec, ledger, self.job.id, run.world.now - self.started)
            except RankyardError:
                self.exit(1)
        if self.entry:
            self.work(ledger)
        self.was_frozen = False

    def save(self, step):
        self.step = step
        path = f"checkpoints/step-{step}/"
        manifest = checkpoints.manifest(
            path, step, {"DONE": ""}, node=0, nodes=1, attempt=self.attempt, in_source=False
        )
        self.run.store.write(*manifest)


class PlainNode(Node):
    def work(self, ledger):
        run, now = self.run, self.run.world.now
        if self.attempt is None:
            self.attempt = self.entry.first_attempt + len(self.job.spans) - 1
            self.record, self.step = Attempt(self.attempt, now, now), checkpoints.newest_step(run.store) or 0
            run.note_main(self)
        if is_replaced(ledger, None, self.entry.number, self.attempt):
            return self.exit(3)
        failure = why_stop(run.spec, ledger, None, self.entry.number, now) or run.trouble()
        assert self.attempt == max(run.mains), "a job that was replaced saves a checkpoint"
        self.save(self.step if failure else self.step + 1)  # Ranks that are told to stop save too.
        self.record.updated = now
        if failure or self.step >= GOAL:
            self.record.finish(failure, now)
            self.exit(0 if not failure else 75 if failure.worth_a_retry else 1)
        self.record.save(run.store)


class ElasticNode(Node):
    served = 0

    def change(self, change):
        return Membership.update(self.run.store, change, Membership())

    def work(self, ledger):
        Heartbeat(self.run.world.now, "cheap").save(self.run.store, self.entry.number)
        record = self.change(lambda _: None)
        if self.attempt is None:
            self.wait(record, ledger)
        elif not is_replaced(ledger, record, self.entry.number, self.attempt):
            (self.lead if self.roster[0].job == self.entry.number else self.follow)(record, ledger)
        else:
            if self.was_frozen and self.roster[0].job == self.entry.number and record.generation > self.attempt:
                # It was frozen just after its last look, and goes on with the writes that it had begun.
                self.run.stale_writes += 1
                self.save(STALE_STEP)
                self.change(lambda found: found.close(self.attempt, None, [], self.run.spec))
            self.attempt = None

    def wait(self, record, ledger):
        run, spec, now, number = self.run, self.run.spec, self.run.world.now, self.entry.number
        if record.outcome:
            return self.exit(int(bool(record.outcome.failure)))
        if why := why_end(spec, ledger, [*record.roster, *record.waiting], now):
            self.change(lambda found: found.roster or found.close(found.generation, why, [], spec))
            return self.exit(1)
        if self.has_notice or why_leave(spec, ledger, number, now) or not ledger.is_active(number):
            return self.exit(75)
        me = Member(number, self.entry.slot, "", 0, self.started, now)
        record = self.change(
            lambda found: found.rendezvous(
                me, self.served, spec, ledger, now, lambda: checkpoints.newest_step(run.store)
            )
        )
        if record.generation != self.served and record.node_of(number) is not None:
            self.attempt = self.served = record.generation
            self.roster, self.began, self.step = record.roster, now, checkpoints.newest_step(run.store) or 0
            assert self.step != STALE_STEP, "an old main node's checkpoint was resumed"
            assert len({member.slot for member in self.roster}) == len(self.roster) >= spec.min_nodes
            if record.node_of(number) == 0:
                run.note_main(self)

    def peer(self, member):
        """The member's node, if it is answering in this attempt."""
        awake = (node for node in self.run.nodes if node.entry and node.is_awake)
        return next((node for node in awake if (node.entry.number, node.attempt) == (member.job, self.attempt)), None)

    def lead(self, record, ledger):
        run, now = self.run, self.run.world.now
        peers = [self.peer(member) for member in self.roster]
        gone = [index for index, peer in enumerate(peers) if not peer or peer.has_notice]
        failure = why_stop(run.spec, ledger, record, self.entry.number, now) or run.trouble()
        if not failure and not all(peers):
            if now <= self.began + TICK:
                return
            failure = Failure("lost", "A node was lost.")
        if not failure:
            self.save(self.step + 1)
            failure = Failure("notice", "Taken back.") if gone and self.step < GOAL else None
        if failure or self.step >= GOAL:
            attempt = self.attempt
            self.change(lambda found: found.close(attempt, failure, gone, run.spec))
            for peer in filter(None, peers):
                peer.attempt = None

    def follow(self, record, ledger):
        if not self.peer(self.roster[0]) and self.run.world.now > self.began + TICK:
            attempt, self.attempt = self.attempt, None
            self.change(
                lambda found: found.close(attempt, Failure("lost", "The main node was lost."), [0], self.run.spec)
            )


class Run:
    def __init__(self, seed):
        self.world = world = World(seed)
        choose = world.random.choice
        nodes = choose([1, 2, 3, 4])
        min_nodes = choose([None, choose(range(1, nodes + 1)), choose(range(1, nodes + 1))])
        max_cost, timeout = choose([None, None, 0.6 * nodes, 0.3 * nodes]), choose([None, None, None, 150])
        soon, later = world.now + 200, world.now + 500
        block = choose([{}] * 5 + [{"closes_at": soon}, {"opens_at": soon, "closes_at": later}])
        pools = [
            PlannedPool(name, {}, {"cheap": price, "dear": price + 1}, {}, BOOT, **block if name == "a" else {})
            for name, price in (("a", 2), ("b", 4), ("c", 3))[: choose([1, 2, 3])]
        ]
        self.plan = ControlPlan("run", "", "", pools, nodes, min_nodes, 3, timeout, max_cost, 120, 100, 60)
        limits = {"attempts": 3, "timeout": timeout, "max_cost": max_cost, "min_nodes": min_nodes, "gather_seconds": 30}
        self.spec = Spec("run", [], nodes, 1, "", "", **limits)
        self.store, self.batch = MemoryStore(world), FakeBatch(world, self.plan, self._start_node)
        self.store.on_write = self._check_write
        self.nodes, self.mains, self.stale_writes, self.lost_races = [], {}, 0, 0
        self._ids = []  # Of the ledger's jobs, as it was last written.
        self.most_nodes, self._acting = nodes, None

    def _check_write(self, name, content):
        if name == Ledger.NAME:
            before, self._ids = self._ids, [entry["job_id"] for entry in json.loads(content)["jobs"]]
            is_kept = [old in (None, new) for old, new in zip(before, self._ids, strict=False)]
            assert sum(is_kept) == len(before), "the ledger forgets a job"

    def _start_node(self, job):
        self.lost_races += job.is_terminated
        self.nodes.append((ElasticNode if self.plan.min_nodes else PlainNode)(self, job))
        return self.nodes[-1]

    def note_main(self, node):
        assert self.mains.setdefault(node.attempt, node) is node, f"attempt {node.attempt} has two main nodes"

    def trouble(self):
        if self.batch.stop_reason:
            return Failure("cancelled", self.batch.stop_reason)
        kind = "program" if self.world.chance(0.005) else "stall" if self.world.chance(0.02) else None
        return kind and Failure(kind, "Something went wrong.")

    def controller_pass(self, may_crash=True):
        self.world.may_crash = may_crash
        with contextlib.suppress(Crash):
            reconcile(self.plan, self.store, self.batch, lambda: self.world.now)
        self.world.may_crash = False

    def _mishaps(self):
        world, batch = self.world, self.batch
        for node in [each for each in self.nodes if each.is_awake]:
            if world.chance(0.03):
                batch.end_attempt(node.job, None, "Host EC2 (instance i-1) terminated.")
            elif world.chance(0.03):
                node.wakes_at, node.was_frozen = world.now + world.random.choice([50, 90, 250, 1000, 10**9]), True
            elif self.plan.min_nodes and world.chance(0.03):
                node.has_notice = True
        if world.chance(0.15):
            batch.capacity[world.random.choice(self.plan.pools).name] = world.random.choice([0, 1, 2, 3, 9, 9])
        if world.chance(0.05):
            batch.used_by_others[world.random.choice(self.plan.pools).name] = world.random.choice([0, 0, 2, 4])
        if world.chance(0.004):
            batch.stop_reason = "Cancelled by someone"
        if world.chance(0.004) and (named := [job for job in batch.unfinished if job.is_named]):
            batch.stop(world.random.choice(named).id, "Cancelled by someone in the console")
        if self.plan.min_nodes and world.chance(0.05):
            wanted = world.random.randint(self.plan.min_nodes, 5)
            self.most_nodes = max(self.most_nodes, wanted)
            Ledger.update(self.store, lambda ledger: ledger.resize(wanted))

    def _check_slots(self, ledger):
        for entry in ledger.jobs:
            if entry.job_id:
                self.batch.jobs[entry.job_id].is_named = True
        newest = max(self.mains, default=0)
        training = [node for node in self.nodes if node.is_awake and node.attempt is not None]
        slots = [node.entry.slot for node in training if not self.plan.min_nodes or node.attempt >= newest]
        assert len(slots) == len(set(slots)), "two jobs train in one slot"

    def _spent(self):
        """By Batch's own account. A job that Batch has accepted to terminate is counted for a minute more at most."""
        dollars = 0
        for job in self.batch.jobs.values():
            if job.is_named and job.spans:
                seconds = sum((self.world.now if stop is None else stop) - start for start, stop in job.spans)
                hung = max((job.spans[-1][1] or self.world.now) - (job.kill_at - HANG) - 60, 0) if job.hangs else 0
                dollars += job.nodes * self.plan.pool(job.pool).prices["cheap"] * (BOOT + seconds - hung) / 3600
        return dollars

    def play(self):
        """Returns the last ledger."""
        world, batch = self.world, self.batch
        ledger = self.plan.new_ledger(world.now)
        self.store.write(Ledger.NAME, dump(ledger))
        world.may_crash = True
        with contextlib.suppress(Crash):  # The client.
            send(SubmitJob(ledger.entry(1), 1 if self.plan.min_nodes else 3), self.store, batch, lambda: world.now)
        world.may_crash = False
        world.others = [self.controller_pass, self._another_node_waits]
        for tick in range(_MOST_TICKS):
            world.now += TICK
            world.is_stormy = tick < _STORMY_TICKS
            batch.tick()
            self._mishaps()
            self.nodes = [node for node in self.nodes if node.job.node is node]
            for node in world.random.sample(self.nodes, len(self.nodes)):
                self._acting = node
                node.tick()
            self._acting = None
            # An event may be lost, or come twice. Only the schedule is sure.
            for _ in range(world.random.choice([0, 1, 1, 2]) if batch.has_changed else 0):
                self.controller_pass()
            batch.has_changed = False
            if tick % (60 // TICK) == 0:
                self.controller_pass(may_crash=False)
            self._check_slots(ledger := Ledger.require(self.store))
            if ledger.outcome and not batch.unfinished:
                self._check_end(ledger)
                return ledger
            # A node that never wakes, in a job that no record names, is beyond any controller.
            for job in batch.unfinished if not world.is_stormy else ():
                if job.node and not job.is_named:
                    job.node.wakes_at = 0
        raise AssertionError(f"the run has no end: {ledger}")

    def _another_node_waits(self):
        idle = [node for node in self.nodes if node is not self._acting and node.attempt is None]
        if idle and self.plan.min_nodes:
            self.world.random.choice(idle).tick()

    def _check_end(self, ledger):
        if not ledger.outcome.failure:
            assert self.mains[ledger.outcome.attempt].step >= GOAL
            assert checkpoints.newest_step(self.store) >= GOAL
        assert checkpoints.newest_step(self.store) != STALE_STEP, "an old main node's checkpoint counts"
        if ledger.path[1:] and not any(entry.outcome == "refused" for entry in ledger.jobs):
            assert ledger.path[1].since >= self.plan.pools[0].opens_at, "it left a block that had not begun"
        if self.plan.max_cost:
            dearest = max(pool.prices["cheap"] for pool in self.plan.pools)
            margin = self.most_nodes * dearest * MARGIN_SECONDS / 3600
            assert self._spent() <= self.plan.max_cost + margin, "it spent past its limit"
