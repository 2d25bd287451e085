"""A plan: exactly what a backend will send or start. Making one changes nothing."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..base.clock import time_at
from ..base.units import show_seconds
from ..contract.control.plan import ControlPlan, PlannedPool
from ..contract.job.launchers import find_launcher
from ..contract.job.spec import Spec
from ..contract.job.timeouts import requested_scale
from ..contract.records import as_values
from ..contract.run.record import RunRecord
from ..contract.storage.files import DRAFT_SUFFIX
from ..contract.text import counted
from ..errors import RankyardError
from ..jobs.command import with_own_values
from ..jobs.inputs import LocalInput
from ..jobs.job import BuiltInJob, Job
from ..jobs.launchers import processes_per_node
from .batch.pools import pool_of

_FIXED_NODE, _ELASTIC_AGENT = "rankyard.runner.node", "rankyard.runner.node.cluster.elastic_agent"


@dataclass(frozen=True)
class Upload:
    """One upload: a blob, and any files that it lists. They go first, so a stored blob means that all are there."""

    what: str  # Such as "source" or "input data".
    content: bytes
    files: dict[str, Path] = field(default_factory=dict)  # By hash.
    listed_size: int = 0  # The size of those files together.

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


@dataclass(frozen=True)
class Plan:
    """What a backend would send or start for one job.

    Attributes:
        record: What would be stored as the run's run.json.
        spec: What the nodes would be told.
        location: The run's folder: a path, or an s3:// address.
        request: For Batch, the SubmitJob call. Otherwise the commands that start the nodes.
        definition: A RegisterJobDefinition call, when a job on Batch has an image of its own.
        uploads: What would be uploaded, unless the bucket has it already.
        notices: Sentences for the user, about what was guessed, left out or is yet to be built.
        fallbacks: The plan for each pool that the run may fall back to, in order.
        control: What the controller would be allowed to do, if the run has a ledger.
        unprepared: For each input that is not wholly prepared, the last folder in the bucket that the run would fill.
    """

    record: RunRecord
    spec: Spec
    location: str
    request: dict[str, Any]
    definition: dict[str, Any] | None = None
    uploads: list[Upload] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    fallbacks: list["Plan"] = field(default_factory=list)
    control: ControlPlan | None = None
    unprepared: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the plan as `--dry-run` prints it, ready for `json.dumps`."""
        return {
            "request": self.request,
            "definition": self.definition,
            "spec": as_values(self.spec),
            "uploads": [
                {"what": upload.what, "sha256": upload.sha256, "bytes": len(upload.content) + upload.listed_size}
                for upload in self.uploads
            ],
            "run": as_values(self.record),
            "notices": self.notices,
            "control": as_values(self.control) if self.control else None,
        }

    def summary(self, subject: str | None = None) -> str:
        """Return a few lines for a person: where the job runs, its hourly cost, its limits and the notices.

        Args:
            subject: What the first line calls it. Default: the run, by its id.
        """
        record, spec = self.record, self.spec
        if record.batch:
            where = f"{self._pool()} of stack {record.stack}"
        else:
            where = "Docker" if record.backend == "docker" else "this machine"
        subject = subject or f"Run {record.id}"
        nodes = "1 node" if record.size == "1" else f"{record.size} nodes, each"
        lines = [f"{subject}: {nodes} with {counted(spec.ranks_per_node, 'rank')}, on {where}."]
        if record.batch:
            lines.append(f"Cost: {self._hourly()}.")
        for other in self.fallbacks:
            assert self.control
            lines.append(
                f"If nodes are lacking, or after {show_seconds(self.control.fallback_after)}: {other._pool()}, "
                f"with {counted(other.spec.ranks_per_node, 'rank')} on each node. Cost: {other._hourly()}."
            )
        if not (record.batch or spec.timeout or spec.idle_timeout):
            return "\n".join([*lines, *self.notices])
        limits = [
            counted(spec.attempts, "attempt"),
            f"timeout {show_seconds(spec.timeout) if spec.timeout else 'none'}",
        ]
        limits += [f"stall after {show_seconds(spec.stall_timeout)}", f"join within {show_seconds(spec.join_timeout)}"]
        if spec.idle_timeout:
            limits.append(f"idle GPUs for {show_seconds(spec.idle_timeout)}")
        if (
            self.control
            and not record.sweep
            and (paid := paid_seconds(spec.max_cost, record.price_per_hour, spec.nodes))
        ):
            bought = show_seconds(max(paid - self.control.pools[0].boot_seconds, 0))
            bought += f" on {spec.nodes} nodes" if spec.min_nodes else ""
            limits.append(f"at most ${record.job['max_cost']:.2f}, which buys {bought}")
        return "\n".join([*lines, f"Limits: {', '.join(limits)}.", *self.notices])

    def _pool(self) -> str:
        spot_types = pool_of(self.record).spot_types
        kind = f"Spot {' or '.join(spot_types)}" if spot_types else self.record.instance_type
        return f"pool {self.record.pool} ({kind})"

    def _hourly(self) -> str:
        if (price := self.record.price_per_hour) is None:
            return "unknown"
        prices = self.control.pools[0].prices.values() if self.control else [price]
        ends = (min(prices) * (self.spec.min_nodes or self.spec.nodes), price * self.spec.nodes)
        return " to ".join(dict.fromkeys(f"${each:.2f}" for each in ends)) + " an hour"


def spec_for(job: Job, run_id: str, *, ranks_per_node: int, **particular: Any) -> Spec:
    """A spec from the job. `particular` holds the fields that differ from backend to backend."""
    if isinstance(job, BuiltInJob) and job.needs_cpu and particular.get("gpus_per_node"):
        raise RankyardError(
            "--precision int8 is for CPUs, but the job has GPUs. Leave it out, or choose a --pool of CPUs."
        )
    job, launcher_processes = with_own_values(job), None
    if launcher := find_launcher(job.command):
        launcher_processes = processes_per_node(job, launcher, ranks_per_node)
        ranks_per_node = 1
    elif job.parameter_servers:
        ranks_per_node = job.ranks_per_node or 1  # One TensorFlow process takes all of a node's GPUs.
    return Spec(
        run_id=run_id,
        command=job.command,
        nodes=job.nodes,
        ranks_per_node=ranks_per_node,
        launcher_processes=launcher_processes,
        cpus=job.resources.cpu,
        environment=job.environment,
        secrets=job.secrets,
        artifacts=job.artifacts,
        exclude=[f"*{DRAFT_SUFFIX}"] if isinstance(job, BuiltInJob) else job.exclude,
        restores_files=job.restore == "all",
        restored_on=job.restored_on if isinstance(job, BuiltInJob) else {},
        requirements=job.requirements,
        parameter_servers=job.parameter_servers,
        independent=job.independent,
        built_in=isinstance(job, BuiltInJob),
        attempts=job.attempts,
        timeout=job.timeout,
        stall_timeout=job.stall_timeout,
        idle_timeout=job.idle_timeout,
        min_nodes=job.min_nodes,
        module=_ELASTIC_AGENT if job.min_nodes else _FIXED_NODE,
        timeout_scale=requested_scale(),
        **particular,
    )


def control_for(
    job: Job, spec: Spec, pool: PlannedPool, *, store: str, stop_request: str, frozen: float
) -> ControlPlan:
    """`store` and `stop_request` are as the controller reaches them, which a container may not."""
    return ControlPlan(
        run_id=spec.run_id,
        store=store,
        stop_request=stop_request,
        pools=[pool],
        nodes=spec.nodes,
        min_nodes=spec.min_nodes,
        attempts=spec.attempts,
        timeout=spec.timeout,
        max_cost=spec.max_cost,
        fallback_after=job.fallback_after,
        join_timeout=spec.join_timeout,
        frozen_seconds=frozen,
        queue_timeout=job.queue_timeout,
        first_attempt=spec.first_attempt,
    )


def record_for(job: Job, spec: Spec, digests: dict[str, str] | None = None, **particular: Any) -> RunRecord:
    return RunRecord(
        id=spec.run_id,
        job=job.model_dump(mode="json"),
        digests=(digests or {}) | (job.digests if isinstance(job, BuiltInJob) else {}),
        created=time_at(spec.store),
        nodes=spec.nodes,
        ranks_per_node=spec.ranks_per_node,
        first_attempt=spec.first_attempt,
        min_nodes=spec.min_nodes,
        **particular,
    )


def with_finished_image(plan: Plan, image: str) -> Plan:
    """The plan once its image is ready. The run is dated now, so that the build does not count as time in the queue."""
    digests = plan.record.digests | {"image": image}
    return replace(plan, record=replace(plan.record, digests=digests, created=time_at(plan.location)))


def paid_seconds(max_cost: float | None, price_per_hour: float | None, nodes: int) -> float | None:
    """The running time that a cost limit buys, if the price is known."""
    return 3600 * max_cost / (price_per_hour * nodes) if max_cost and price_per_hour else None


def link_notices(inputs: Mapping[str, LocalInput]) -> list[str]:
    return [
        f"{link} in input {name} is {what}, so it stays behind."
        for name, found in inputs.items()
        for link, what in found.bad_links().items()
    ]
