"""The stack's Lambda function. A job's event has it reconcile that run, and its schedule all that are unfinished.

$RANKYARD_PLANS is the s3:// folder of the plans of those runs and sweeps.
"""

import os
import random
import time
import traceback
from typing import Any

from ..contract.control.ledger import Ledger
from ..contract.control.plan import OF_A_SWEEP, ControlPlan, run_of_job
from ..contract.control.sweeps import SweepRecord
from ..contract.run.layout import RECORD_NAME
from ..contract.storage.stores import S3Store, node_client
from ..contract.system.threads import in_parallel
from .batch_jobs import BatchJobs
from .clients import client_without_retries
from .conclude import conclude_run, conclude_sweep
from .job_states import CLAIM_SECONDS
from .reconcile import reconcile
from .sweeps import TrialsInBucket, reconcile_sweep

_MOST_ROUNDS = 4  # What is left of a longer chain waits for the next minute.


def handle(event: dict[str, Any], context: object) -> None:
    this = _Pass(S3Store(os.environ["RANKYARD_PLANS"], node_client("s3")))
    if event.get("source") != "aws.batch":
        this.reconcile_all(only_held=False)
    elif "#" not in event["detail"]["jobId"]:  # Each node of a multi-node job has events too, which add nothing.
        this.reconcile_one(f"{run_of_job(event['detail']['jobName'])}.json", only_held=False)
    # Whatever has ended may have others waiting for it.
    known = 0
    for _ in range(_MOST_ROUNDS):
        if len(this.ended) > known:
            known = len(this.ended)
            this.reconcile_all(only_held=True)
    if this.failed:  # The alarm counts these.
        raise RuntimeError(f"These runs could not be reconciled: {', '.join(sorted(this.failed))}")


class _Pass:
    def __init__(self, plans: S3Store) -> None:
        self._plans = plans
        self._clients = node_client("batch"), client_without_retries("batch"), plans.client
        self.ended: set[str] = set()
        self.failed: set[str] = set()

    def reconcile_all(self, *, only_held: bool) -> None:
        """Sweeps come first, so that the trials which they admit start in the same round."""
        names = [name for name in self._plans.list() if name not in self.ended | self.failed]
        random.shuffle(names)  # Should time run out, it is not the same runs that go without.
        for is_sweep in (True, False):
            group = [name for name in names if name.endswith(OF_A_SWEEP) == is_sweep]
            in_parallel(lambda name: self.reconcile_one(name, only_held=only_held), group)

    def reconcile_one(self, name: str, *, only_held: bool) -> None:
        """One run's trouble holds up no other."""
        try:
            if (content := self._plans.read(name)) is None:  # The run is over.
                return
            if name.endswith(OF_A_SWEEP):
                is_done = self._reconcile_sweep(name, S3Store(content.decode(), self._plans.client))
            else:
                plan = ControlPlan.from_json(content)
                is_done = (plan.is_held or not only_held) and self._reconcile_run(name, plan)
            if is_done:
                self._plans.delete(name)
        except Exception:
            traceback.print_exc()
            self.failed.add(name)

    def _reconcile_run(self, name: str, plan: ControlPlan) -> bool:
        store = S3Store(plan.store, self._plans.client)
        if not store.head(RECORD_NAME):  # It has been deleted, or its client has yet to store that, or never will.
            ledger = Ledger.read(store)
            return ledger is None or time.time() > ledger.path[0].since + CLAIM_SECONDS
        if not (ledger := reconcile(plan, store, BatchJobs(plan, *self._clients), time.time)).outcome:
            return False
        self.ended.add(name)
        return conclude_run(plan, store, ledger)

    def _reconcile_sweep(self, name: str, store: S3Store) -> bool:
        if not store.head(SweepRecord.NAME):
            return True
        if not (sweep := reconcile_sweep(store, TrialsInBucket(store), time.time())).outcome:
            return False
        self.ended.add(name)
        return conclude_sweep(sweep, store)
