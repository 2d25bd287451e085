"""Which jobs a run should have: in which pool, and how many."""

from ..contract.control.ledger import JobEntry, JobOutcome, JobState, Ledger, PoolVisit
from ..contract.job.timeouts import CANCEL_SECONDS, SAVING_SECONDS
from ..contract.run.failures import Failure, FailureKind, block_ends, out_of_money
from .modes import Mode, no_capacity, wasted_jobs
from .reports import cannot_be_placed


class Scaler:
    """One pass over a run that is to go on. `next_attempt` is the number that its next attempt would have."""

    def __init__(self, mode: Mode, ledger: Ledger, next_attempt: int, now: float, sweep_had_nodes: float) -> None:
        self._sweep_had_nodes = sweep_had_nodes
        self._mode, self._ledger, self._next_attempt, self._now = mode, ledger, next_attempt, now
        self._plan, self._fewest = mode.plan, mode.fewest_jobs

    def scale(self) -> Failure | None:
        """Claim and dismiss jobs in the ledger. Returns why the run cannot go on, if it cannot."""
        plan, ledger = self._plan, self._ledger
        self._note_shortage()
        dead_end = self._dead_end()
        if len(ledger.path) < len(plan.pools) and (why := dead_end.message if dead_end else self._why_try_another()):
            self._move(why)
        elif dead_end:
            return dead_end
        elif self._has_idled_too_long():
            self._release()
        booted = sum(entry.has_booted for entry in ledger.active)
        wanted = min(ledger.wanted, booted + self._affordable())
        if wanted < self._fewest:
            return out_of_money()
        self._give_up_extra(wanted)
        if self._now >= ledger.paused_until:
            self._fill_slots(wanted)
        return None

    def _note_shortage(self) -> None:
        ledger, active = self._ledger, self._ledger.active
        running = sum(entry.is_running for entry in active)
        placed = sum(entry.state.has_instance for entry in active)
        ledger.short_since = (ledger.short_since or self._now) if active and placed < self._fewest else None
        ledger.idle_since = (ledger.idle_since or self._now) if 0 < running < self._fewest else None

    def _dead_end(self) -> Failure | None:
        """Why this pool is of no more use."""
        plan, ledger = self._plan, self._ledger
        closes_at = plan.pool(ledger.pool).closes_at
        if closes_at is not None and self._now >= closes_at:
            return block_ends()
        if plan.queue_timeout and min(self._seconds_short(), self._seconds_since_nodes()) >= plan.queue_timeout:
            return self._queued_too_long()
        newest = {entry.slot: entry for entry in ledger.jobs if entry.pool == ledger.pool}
        if sum(entry.state.has_instance for entry in ledger.active) < self._fewest:
            for entry in newest.values():
                if entry.outcome == JobOutcome.UNPLACED and not entry.dismissal and not self._is_early(entry):
                    return no_capacity(entry)
        taken = {entry.slot for entry in ledger.active}
        faults = {slot: self._fault_of(slot) for slot in range(ledger.wanted) if slot not in taken}
        if len(taken) + sum(fault is None for fault in faults.values()) < self._fewest:
            return next(filter(None, faults.values()))
        return None

    def _seconds_short(self) -> float:
        """For how long the run has lacked nodes in this pool. A wait for a Capacity Block does not count."""
        since = self._ledger.short_since
        return 0 if since is None else self._now - max(since, self._opens_at)

    def _seconds_since_nodes(self) -> float:
        """With no controller, no pass may have seen that the run had nodes. A trial waits for its sweep's others."""
        stops = [stop for entry in self._ledger.jobs for _, stop in entry.spans if stop]
        return self._now - max([self._sweep_had_nodes, *stops])

    def _queued_too_long(self) -> Failure:
        said = next((f" (Batch says: {entry.reason})" for entry in self._ledger.active if entry.reason), "")
        return Failure(
            FailureKind.CAPACITY,
            f"The run did not get its nodes within {self._plan.queue_timeout} s.{said} Raise queue_timeout, name more "
            "pools, or see: rankyard check",
        )

    def _is_early(self, entry: JobEntry) -> bool:
        """Whether it was sent before its Capacity Block began, so that Batch's word on it may date from then."""
        return entry.claimed < self._opens_at

    @property
    def _opens_at(self) -> float:
        return self._plan.pool(self._ledger.pool).opens_at

    def _fault_of(self, slot: int) -> Failure | None:
        return self._mode.slot_fault(self._ledger, slot, self._next_attempt)

    def _why_try_another(self) -> str | None:
        ledger = self._ledger
        if self._has_idled_too_long():
            return self._idle_reason()
        if ledger.short_since is None:
            return None
        for entry in ledger.active:
            if entry.state == JobState.QUEUED and cannot_be_placed(entry.reason) and not self._is_early(entry):
                return f"Batch says: {entry.reason}"
        if self._seconds_short() >= self._plan.fallback_after:
            return f"It did not get its nodes within {self._plan.fallback_after} s."
        return None

    def _has_idled_too_long(self) -> bool:
        since = self._ledger.idle_since
        return since is not None and self._now >= since + self._plan.join_timeout

    def _idle_reason(self) -> str:
        return f"It had fewer than {self._fewest} nodes for {self._plan.join_timeout} s."

    def _move(self, why: str) -> None:
        ledger = self._ledger
        ledger.path[-1].why_left = why
        ledger.path.append(PoolVisit(self._plan.pools[len(ledger.path)].name, self._now))
        ledger.paused_until = 0
        self._dismiss_all(Failure(FailureKind.MOVED, f"The run moves to pool {ledger.pool}. {why}"))

    def _release(self) -> None:
        """Give up too few nodes. The pause grows each time in a row, or the run would hold the same few for ever."""
        times = max(len(wasted_jobs(self._ledger, entry.slot, self._next_attempt)) for entry in self._ledger.active)
        self._ledger.paused_until = self._now + times * self._plan.join_timeout
        self._dismiss_all(
            Failure(FailureKind.RESIZE, f"The run releases its nodes, and queues again. {self._idle_reason()}")
        )

    def _dismiss_all(self, why: Failure) -> None:
        for entry in self._ledger.active:
            entry.dismiss(why, self._now, CANCEL_SECONDS)
        self._ledger.short_since = self._ledger.idle_since = None

    def _affordable(self) -> int:
        """How many more jobs could boot with the money that is left."""
        plan, pool = self._plan, self._plan.pool(self._ledger.pool)
        price = max(pool.prices.values(), default=0) * plan.nodes_per_job
        if not (most := self._ledger.budget or plan.max_cost) or not price:
            return self._ledger.wanted
        left = most - (self._ledger.cost(self._now) or 0)
        return max(int(left // (price * (pool.boot_seconds + SAVING_SECONDS) / 3600)), 0)

    def _give_up_extra(self, wanted: int) -> None:
        """Those that have yet to start go first."""
        by_worth = sorted(self._ledger.active, key=lambda each: (not each.is_running, not each.has_booted, each.slot))
        for entry in by_worth[wanted:]:
            entry.dismiss(
                Failure(FailureKind.RESIZE, f"The run shrinks to {wanted} node(s)."), self._now, CANCEL_SECONDS
            )

    def _fill_slots(self, wanted: int) -> None:
        plan, ledger = self._plan, self._ledger
        taken = {entry.slot for entry in ledger.live}
        free = [slot for slot in range(ledger.wanted) if slot not in taken and not self._fault_of(slot)]
        for slot in free[: wanted - len(ledger.active)]:
            plan.claim(ledger, slot, self._next_attempt, self._now)
