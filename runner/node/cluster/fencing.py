"""Keeps a node to what the ledger says: whether its job may train, when it must stop, and when it may write no more."""

import copy
import os
import time
from collections.abc import Callable

from ...contract.control.ledger import JobEntry, Ledger
from ...contract.control.membership import Member, Membership
from ...contract.job.spec import Spec
from ...contract.run.failures import Failure, FailureKind, block_ends
from ...contract.storage.stores import FolderStore, Store
from ...contract.system.processes import kill_descendants
from ...errors import RankyardError
from ..logs.log import Log

REPLACED_EXIT_CODE = 3
_NAMING_SECONDS = 90  # If whoever sent the job died before noting it, the controller's next pass does.


def poll_seconds(store: Store) -> float:
    return 0.1 if isinstance(store, FolderStore) else 1


def admitted(spec: Spec, store: Store, job_id: str) -> JobEntry:
    """Wait until the ledger names this job. One that was sent twice, or was given up, raises."""
    began = time.monotonic()
    while not (entry := admit(spec, Ledger.require(store), job_id, time.monotonic() - began)):
        time.sleep(poll_seconds(store))
    return entry


def admit(spec: Spec, ledger: Ledger, job_id: str, waited: float) -> JobEntry | None:
    """The job's entry, or None if the ledger may yet name it. Raises if the job is to exit."""
    unnamed = [each for each in ledger.live if each.job_id is None]
    if (entry := ledger.entry_of(job_id)) is None:
        if unnamed and waited < _NAMING_SECONDS:
            return None
        if not unnamed or len(ledger.jobs) > 1 or unnamed[0].sends > 1 or spec.min_nodes:
            raise RankyardError("The run does not use this job, so it exits without training.")
        entry = unnamed[0]  # A fixed run does not depend on the controller.
    if not entry.is_active:
        why = entry.dismissal.message if entry.dismissal else ""
        raise RankyardError(f"This job is no longer wanted, so it exits without training. {why}".strip())
    return entry


def why_end(spec: Spec, ledger: Ledger, members: list[Member], now: float) -> Failure | None:
    """Why the whole run must end. The members are counted even if the controller has failed to note their start."""
    for member in members:
        if ledger.is_active(member.job) and not (entry := ledger.entry(member.job)).spans:
            entry.has_booted, entry.spans = True, [[member.started, None]]
    return ledger.ending or ledger.limit_reached(now, spec.timeout, spec.max_cost)


def why_leave(spec: Spec, ledger: Ledger, job: int, now: float) -> Failure | None:
    """Why this job must stop, while the run may go on."""
    return block_ends() if spec.closes_at and now >= spec.closes_at else ledger.entry(job).dismissal


def why_stop(spec: Spec, ledger: Ledger, membership: Membership | None, job: int, now: float) -> Failure | None:
    """Why the main node must stop the ranks."""
    why = why_end(spec, ledger, membership.roster if membership else [], now)
    if why or not membership:
        return why or why_leave(spec, ledger, job, now)
    if not membership.roster:
        return Failure(FailureKind.LOST, "The other nodes have lost the main node.")
    return membership.why_regroup(spec, ledger, now) or why_leave(spec, ledger, job, now)


def is_replaced(ledger: Ledger, membership: Membership | None, job: int, attempt: int) -> bool:
    return ledger.is_replaced(job) or bool(membership and membership.generation > attempt)


def watch(store: Store, why_stop_now: Callable[[], Failure | None], drain: Callable[[Failure], None]) -> None:
    """For ever: pass on each new reason to stop the ranks."""
    told = None
    try:
        while True:
            if (why := why_stop_now()) and why != told:
                drain(told := why)
            time.sleep(poll_seconds(store))
    except Exception as error:
        drain(Failure(FailureKind.LOST, f"The main node can no longer keep the run's limits: {error!r}", 0))
        raise


class Fence:
    """From now on, this process exits instead of writing once its job has been replaced. `job` is its number."""

    def __init__(
        self, store: Store, job: int, attempt: int, read_membership: Callable[[], Membership | None] = lambda: None
    ) -> None:
        self._store, self._job, self._attempt, self._read_membership = store, job, attempt, read_membership
        self._log = Log()
        self._look()
        store.fence = self._check

    def latest_ledger(self) -> Ledger:
        """A copy, to count with. While the store is out of reach it is the last that was read, so limits still hold."""
        with self._log.tolerating("read the run's ledger"):
            self._look()
        return copy.deepcopy(self._ledger)

    def _check(self) -> None:
        """A node that was frozen finds its last look stale when it wakes."""
        if time.monotonic() > self._looked + 3 * poll_seconds(self._store):
            self._look()

    def _look(self) -> None:
        began = time.monotonic()
        membership, ledger = self._read_membership(), Ledger.require(self._store)
        if is_replaced(ledger, membership, self._job, self._attempt):
            self._log.say(f"The run has gone on without this node, so its part in attempt {self._attempt} ends.")
            kill_descendants()
            os._exit(REPLACED_EXIT_CODE)
        self._ledger, self.membership, self._looked = ledger, membership, began
