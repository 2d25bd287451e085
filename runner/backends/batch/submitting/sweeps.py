"""Hands a sweep to the stack's controller."""

from ....base.aws import Aws
from ....base.clock import aws_time
from ....contract.control.plan import OF_A_SWEEP, ControlPlan, plans_folder
from ....contract.control.sweeps import SweepRecord
from ....contract.records import dump
from ....contract.storage.stores import S3Store
from ....contract.system.threads import in_parallel
from ....controller.sweeps import TrialsInBucket, reconcile_sweep
from ..watching.watcher import reconcile_on_batch


def _plans(sweep: SweepRecord, store: S3Store) -> S3Store:
    return S3Store(f"s3://{store.bucket}/{plans_folder(*str(sweep.stack).split('/'))}", store.client)


def store_sweep(sweep: SweepRecord, store: S3Store) -> None:
    store.write(SweepRecord.NAME, dump(sweep))
    _plans(sweep, store).write(sweep.id + OF_A_SWEEP, store.address.encode())


def reconcile_now(aws: Aws, store: S3Store) -> None:
    """Do what the controller would at its next pass, for the sweep and for the trials that it has admitted."""
    sweep = reconcile_sweep(store, TrialsInBucket(store), aws_time())

    def reconcile_trial(run_id: str) -> None:
        if content := _plans(sweep, store).read(f"{run_id}.json"):
            plan = ControlPlan.from_json(content)
            reconcile_on_batch(aws, plan, S3Store(plan.store, store.client))

    in_parallel(reconcile_trial, [trial.id for trial in sweep.live])
    reconcile_sweep(store, TrialsInBucket(store), aws_time())
