"""A plan: exactly what a backend will send or start. Making one changes nothing."""

import hashlib
import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..base.units import show_seconds
from ..contract.spec import Spec
from ..jobs.job import BuiltInJob, Job
from .record import RunRecord


@dataclass(frozen=True)
class Parcel:
    """A small blob, and the files that it lists. It is sent after them, so its presence vouches for theirs."""

    what: str
    content: bytes
    files: dict[str, Path] = field(default_factory=dict)  # By hash.
    listed_size: int = 0

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


@dataclass(frozen=True)
class Plan:
    record: RunRecord
    spec: Spec
    location: str  # The run's folder: a path, or an s3:// address.
    request: dict[str, Any]  # For Batch, the SubmitJob call. Otherwise the commands that start the nodes.
    definition: dict[str, Any] | None = None  # A RegisterJobDefinition call, when the job has its own image.
    parcels: list[Parcel] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return {
            "request": self.request,
            "definition": self.definition,
            "spec": json.loads(self.spec.to_json()),
            "uploads": [
                {"what": parcel.what, "sha256": parcel.sha256, "bytes": len(parcel.content) + parcel.listed_size}
                for parcel in self.parcels
            ],
            "run": self.record.model_dump(mode="json"),
            "notices": self.notices,
        }

    def summary(self) -> str:
        record, spec = self.record, self.spec
        where = {"local": "this machine", "docker": "Docker"}.get(record.backend)
        where = where or f"pool {record.pool} ({record.instance_type}) of stack {record.stack}"
        lines = [f"Run {record.id}: {spec.nodes} node(s) with {spec.ranks_per_node} rank(s) each, on {where}."]
        if record.backend == "batch":
            price = record.price_per_hour
            lines.append(f"Cost: {'unknown' if price is None else f'${price * spec.nodes:.2f} an hour'}.")
        limits = [f"{spec.attempts} attempt(s)", f"timeout {show_seconds(spec.timeout) if spec.timeout else 'none'}"]
        limits += [f"stall after {show_seconds(spec.stall_timeout)}", f"join within {show_seconds(spec.join_timeout)}"]
        if spec.paid_seconds:
            limits.append(f"at most ${record.job['max_cost']:.2f}, which buys {show_seconds(spec.paid_seconds)}")
        return "\n".join([*lines, f"Limits: {', '.join(limits)}.", *self.notices])


def spec_for(job: Job, run_id: str, **particular: Any) -> Spec:
    """The part of a spec that is the same on every backend, and the part that is not."""
    return Spec(
        run_id=run_id,
        command=job.command,
        nodes=job.nodes,
        cpus=job.resources.cpu,
        environment=job.environment,
        secrets=job.secrets,
        built_in=isinstance(job, BuiltInJob),
        attempts=job.attempts,
        timeout=job.timeout,
        stall_timeout=job.stall_timeout,
        **particular,
    )


def record_for(job: Job, spec: Spec, **particular: Any) -> RunRecord:
    return RunRecord(
        id=spec.run_id,
        job=job.model_dump(mode="json"),
        created=time.time(),
        nodes=spec.nodes,
        ranks_per_node=spec.ranks_per_node,
        first_attempt=spec.first_attempt,
        **particular,
    )
