"""All that the controller may do for one run. The client plans it, and stores it where jobs cannot write."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from ..records import decode
from ..storage.stores import ReadOnlyStore
from .ledger import JobEntry, Ledger, PoolVisit

OF_A_SWEEP = ".sweep"  # Ends the name of a sweep's file among the plans, which holds the address of its folder.


@dataclass(frozen=True)
class PlannedPool:
    name: str
    request: dict[str, Any] = field(default_factory=dict)  # The SubmitJob call for one job.
    prices: dict[str, float] = field(default_factory=dict)  # Dollars an hour, by instance type.
    on_demand_prices: dict[str, float] = field(default_factory=dict)
    boot_seconds: float = 0  # What an instance is taken to need before its container runs.
    closes_at: float | None = None  # When a Capacity Block must be left.
    opens_at: float = 0  # When it begins.

    @property
    def dearest_type(self) -> str | None:
        """What a job is priced as, until its node says which it got."""
        return max(self.prices, key=self.prices.__getitem__, default=None)

    def set_prices(self, entry: JobEntry, instance_type: str | None) -> None:
        known = instance_type if instance_type in self.prices else self.dearest_type
        entry.price, entry.on_demand_price = self.prices.get(known or ""), self.on_demand_prices.get(known or "")


@dataclass(frozen=True)
class ControlPlan:
    run_id: str
    store: str  # The run's folder.
    stop_request: str
    pools: list[PlannedPool]  # In the order in which they are tried.
    nodes: int
    min_nodes: int | None = None  # If it is set the run is elastic, and each of its nodes is a job.
    attempts: int = 1
    timeout: int | None = None
    max_cost: float | None = None
    fallback_after: int = 0
    join_timeout: int = 0
    frozen_seconds: float = math.inf  # How long a node may go without a heartbeat.
    first_attempt: int = 1
    after: dict[str, str] = field(default_factory=dict)  # The folders of the runs that it waits for, by id.
    sweep: str | None = None  # The folder of the sweep whose trial it is.
    notify: list[str] = field(default_factory=list)  # Topics' ARNs, and the names of webhooks' secrets.
    queue_timeout: int | None = None
    format: int = 1

    @property
    def is_held(self) -> bool:
        """Whether it waits for other runs or for its sweep, so that the controller sends even its first job."""
        return bool(self.after or self.sweep)

    @property
    def nodes_per_job(self) -> int:
        return 1 if self.min_nodes else self.nodes

    def pool(self, name: str) -> PlannedPool:
        return next(pool for pool in self.pools if pool.name == name)

    def job_name(self, entry: JobEntry) -> str:
        return self.run_id if entry.number == 1 else f"{self.run_id}_{entry.number}"

    def new_ledger(self, now: float) -> Ledger:
        """Unless the run is held it has the first job, which whoever submits the run sends."""
        ledger = Ledger(self.nodes // self.nodes_per_job, [PoolVisit(self.pools[0].name, now)])
        if not self.is_held:
            self.claim(ledger, 0, self.first_attempt, now)
            ledger.short_since = now
        return ledger

    def claim(self, ledger: Ledger, slot: int, first_attempt: int, now: float) -> None:
        pool = self.pool(ledger.pool)
        entry = JobEntry(len(ledger.jobs) + 1, slot, pool.name, self.nodes_per_job, first_attempt, now)
        entry.boot_seconds = pool.boot_seconds
        pool.set_prices(entry, None)
        ledger.jobs.append(entry)

    @classmethod
    def from_json(cls, content: bytes) -> "ControlPlan":
        return decode(cls, content, "The controller's plan")


def run_of_job(job_name: str) -> str:
    return re.sub(r"_\d+$", "", job_name)


def unfinished_runs(bucket: ReadOnlyStore) -> set[str]:
    """The ids of the runs and sweeps that have a plan, on any stack that shares the bucket."""
    return {name.rpartition("/")[2].partition(".")[0] for name in bucket.list("control/")}


def plans_folder(project: str, stack: str) -> str:
    """The bucket's folder with one file for each unfinished run, so that the controller need list nothing else."""
    return f"control/{project}/{stack}"
