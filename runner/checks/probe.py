"""Runs the probe's program as an ordinary job."""

import contextlib
import json
import tempfile
from pathlib import Path
from typing import Any

from ..backends import backend_named
from ..backends.batch.planning.price import price_per_hour
from ..base.terminal import say
from ..base.units import show_seconds
from ..contract.run.failures import RunState
from ..errors import RankyardError
from ..jobs.job import Job
from ..launch import submit
from ..outputs import PoolOutputs
from ..runs.run import Run
from ..runs.submitted import StillWaiting
from ..target import Target
from .findings import Finding
from .readings import all_reduce_findings, kernels_finding, node_findings

_RUNNING_SECONDS = 15 * 60  # The second node starts only once the first runs, so this covers its image pull.
_WAITING_SECONDS = 45 * 60
_USUAL_MINUTES = 10


def probe(job: Job, target: Target) -> list[Finding]:
    stack = target.batch_stack
    pool = stack.pools[stack.pool_name(job.pool)] if stack else None
    nodes = min(2, pool.max_nodes) if pool else 2
    say(_what_it_costs(target, pool, nodes))
    with tempfile.TemporaryDirectory(prefix="rankyard-probe-") as folder:
        try:
            run = submit(_probe_job(job, target, nodes), target, output=folder)
        except RankyardError as error:
            return [Finding.refusal("Probe job", error)]
        findings = [_await(run)]
        seen = {node: found for node in range(nodes) if (found := _read(run, f"node-{node}"))}
        if seen:
            findings += node_findings(seen, job, pool)
        if measured := _read(run, "all-reduce"):
            findings += all_reduce_findings(measured, nodes, pool)
        if timed := _read(run, "kernels"):
            findings.append(kernels_finding(timed))
    return findings


def _what_it_costs(target: Target, pool: PoolOutputs | None, nodes: int) -> str:
    if pool is None:
        return "Starting the probe on this machine, which costs nothing."
    price = price_per_hour(target.aws, pool)
    cost = "an unknown price"
    if price is not None:
        cost = f"${price * nodes:.2f} an hour, so about ${price * nodes * _USUAL_MINUTES / 60:.2f}"
    return (
        f"Starting the probe on {nodes} x {pool.node.instance_type}, at {cost} for {_USUAL_MINUTES} minutes with "
        f"start-up. It is stopped after {show_seconds(_RUNNING_SECONDS)} of running."
    )


def _probe_job(job: Job, target: Target, nodes: int) -> Job:
    # The image is settled first, as "@image" is found through the job's own source folder.
    image = backend_named(target.backend).image_of(job, target)
    remote_inputs = {name: address for name, address in job.all_inputs.items() if address.startswith("s3://")}
    return Job(
        name="probe",
        command=["python3", "probe.py", json.dumps(remote_inputs)],
        source=Path(__file__).with_name("probe_program"),
        nodes=nodes,
        ranks_per_node=job.ranks_per_node,
        pool=job.pool,
        image=image,
        resources=job.resources,
        # The probe is given no inputs, so no variable can name one.
        environment={name: text for name, text in job.environment.items() if "$(RANKYARD_INPUT_" not in text},
        secrets=job.secrets,
        attempts=1,
        timeout=_RUNNING_SECONDS,
        stall_timeout=300,  # Compiling kernels is silent.
    )


def _await(run: Run) -> Finding:
    """Wait for the probe. Unlike a user's job, it is cancelled as soon as nobody waits for it."""
    try:
        status = run.wait(_WAITING_SECONDS, on_queued=say)
    except BaseException as error:
        reason = run.status().reason if isinstance(error, StillWaiting) else ""
        run.cancel()
        say(f"Cancelled {run.id}.")
        with contextlib.suppress(StillWaiting):
            run.wait(0 if run.record.stack else 30)  # On this machine, its folder is about to be deleted.
        if not isinstance(error, StillWaiting):
            raise
        detail = f"{run.id} did not end within {show_seconds(_WAITING_SECONDS)}, and was cancelled."
        return Finding("Probe job", "fail", detail, reason or "Check again.")
    if status.state == RunState.SUCCEEDED:
        return Finding("Probe job", "pass", f"{run.id} ran on {run.record.nodes} node(s).")
    last_lines = status.failure.lines[-5:] if status.failure else []
    where = f"See its log: rankyard logs {run.id}" if run.record.stack else "Put that right, then check again."
    return Finding("Probe job", "fail", "\n".join([f"{run.id} {status.state}. {status.reason}", *last_lines]), where)


def _read(run: Run, name: str) -> dict[str, Any]:
    return dict(json.loads(run.read(f"probe/{name}.json") or "{}"))
