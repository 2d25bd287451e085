"""run.json: what was submitted, by whom and where."""

import os
import time
from dataclasses import dataclass, field
from typing import Any

from ..job.spec import MOUNT
from ..records import DamagedRecord, Timestamp, decode, dump
from .layout import RECORD_NAME


@dataclass
class BatchRecord:
    """Where a run is on Batch. All but `fallbacks` describe its first job."""

    log_group: str
    pool: dict[str, Any]  # As the stack's outputs had it.
    job_id: str | None = None
    stop_request: str | None = None  # The address at which the main node looks for one.
    control_plan: str | None = None  # Its address.
    fallbacks: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(kw_only=True)
class RunRecord:
    format: int = 1
    id: str
    job: dict[str, Any]
    backend: str
    submitter: str
    created: Timestamp
    nodes: int
    ranks_per_node: int
    digests: dict[str, str] = field(default_factory=dict)
    resumed_from: str | None = None
    first_attempt: int = 1
    stack: str | None = None
    region: str | None = None
    pool: str | None = None
    instance_type: str | None = None
    price_per_hour: float | None = None  # For one node.
    batch: BatchRecord | None = None
    min_nodes: int | None = None  # Set for an elastic run, as is the next.
    max_nodes: int | None = None  # The most that `resize` may ask for.
    after: list[str] = field(default_factory=list)  # The ids of the runs that it had to wait for.
    sweep: str | None = None  # The id of the sweep whose trial it is.
    ranked_by: str | None = None  # That sweep's metric.

    @property
    def size(self) -> str:
        """The nodes as they were asked for, such as 4 or 2-8."""
        return str(self.nodes) if self.min_nodes in (None, self.nodes) else f"{self.min_nodes}-{self.nodes}"

    @property
    def inputs(self) -> dict[str, str]:
        """With the mounts."""
        mounts = {MOUNT + path: given for path, given in self.job.get("mounts", {}).items()}
        return dict(self.job.get("inputs", {})) | mounts

    @property
    def may_change_pool(self) -> bool:
        return bool(self.batch and self.batch.fallbacks)

    def to_json(self) -> bytes:
        return dump(self, indent=1)

    @classmethod
    def from_json(cls, content: bytes | None, location: str) -> "RunRecord":
        name = f"{location}/{RECORD_NAME}"
        try:
            record = decode(cls, content, name)
            if record.backend != "batch" or record.batch:
                return record
        except DamagedRecord:
            pass
        raise DamagedRecord(f"{name} is damaged, or is not a run's record. Name a run's folder.")


def new_run_id(name: str) -> str:
    return f"{name}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"
