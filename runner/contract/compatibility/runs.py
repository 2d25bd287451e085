"""A run's folder."""

from ..control.ledger import Ledger
from ..control.plan import ControlPlan, PlannedPool
from ..data.prepared import RECIPE_DIGEST
from ..run.record import RunRecord


def plan_and_ledger_of(record: RunRecord, stop_request: str) -> tuple[ControlPlan, Ledger]:
    """Before 0.3, a run on a stack with no controller had neither. These are enough to watch it, and send nothing."""
    assert record.batch
    prices = {} if record.price_per_hour is None else {str(record.instance_type): record.price_per_hour}
    pool = PlannedPool(str(record.pool), {"jobQueue": record.batch.pool["queue"]}, prices, prices)
    plan = ControlPlan(record.id, "", stop_request, [pool], record.nodes, attempts=record.job.get("attempts", 1))
    ledger = plan.new_ledger(record.created)
    ledger.entry(1).job_id = record.batch.job_id
    return plan, ledger


def reads_unnamed_folder(record: RunRecord) -> bool:
    """Release 0.1 did not note which folder of prepared data a run read."""
    return any(RECIPE_DIGEST + name not in record.digests for name in record.job.get("prepared", {}))
