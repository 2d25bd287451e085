"""The pools that a run's record names, as the stack had them when the run was submitted."""

from pydantic import ValidationError

from ...contract.records import DamagedRecord
from ...contract.run.record import RunRecord
from ...outputs import PoolOutputs


def pool_of(record: RunRecord, name: str | None = None) -> PoolOutputs:
    """The pool of this name. Default: the first that the run tried."""
    assert record.batch
    try:
        return PoolOutputs.model_validate(record.batch.fallbacks.get(name or "", record.batch.pool))
    except ValidationError:
        raise DamagedRecord(f"The record of run {record.id} is damaged where it describes its pool.") from None
