"""A shell on a node of a Batch job, by ECS Exec."""

import os
import shlex
import time
from typing import Any

from botocore.exceptions import ClientError

from ....base.aws import Aws
from ....base.terminal import say
from ....contract.control.ledger import Ledger
from ....contract.control.membership import Membership
from ....contract.run.record import RunRecord
from ....contract.run.shells import read_exits
from ....contract.storage.stores import Store
from ....errors import RankyardError
from ....outputs import PoolOutputs
from ...shell import ShellRequest, ShellResult
from ..pools import pool_of
from .session_plugin import SessionPlugin

Json = dict[str, Any]
_AGENT_SECONDS = 60


def open_shell_on_batch(aws: Aws, store: Store, record: RunRecord, request: ShellRequest) -> ShellResult:
    name, pool, job_id = _job_of(store, record, request.node)
    if not pool.shell_policy_arn:
        raise RankyardError(
            f"Pool {name} allowed no shell when run {record.id} was submitted. Set pools.{name}.shell to true, run "
            "`rankyard stack up`, and submit again. `rankyard status --tracebacks` works without that."
        )
    plugin, ecs, session = SessionPlugin(), aws.client("ecs"), os.urandom(8).hex()
    found = aws.client("batch").describe_jobs(jobs=[job_id])["jobs"]
    if not found or found[0]["status"] != "RUNNING" or not (task := found[0]["container"].get("taskArn")):
        raise RankyardError(f"Node {request.node} is not running just now. See: rankyard status {record.id}")
    _, cluster, task_id = task.split("/")
    try:
        container = _wait_for_agent(ecs, cluster, task, name)
        # It is not sent again, as that would run the command twice.
        started = aws.client_without_retries("ecs").execute_command(
            cluster=cluster,
            task=task,
            container=container["name"],
            interactive=True,
            command=shlex.join(request.on_node(session=session)),
        )
    except ClientError as error:
        if "AccessDenied" in error.response["Error"]["Code"]:
            raise RankyardError(
                f"{error}. A shell needs a policy of its own: ask for {pool.shell_policy_arn}"
            ) from None
        if error.response["Error"]["Code"] == "TargetNotConnectedException":
            raise _unreachable() from None
        raise
    target = f"ecs:{cluster}_{task_id}_{container['runtimeId']}"
    output = plugin.attach(started["session"], target, aws, capture=request.capture)
    return ShellResult(read_exits(store, request.node).get(session), output)


def _job_of(store: Store, record: RunRecord, node: int) -> tuple[str, PoolOutputs, str]:
    """The node's pool, by name too, and its id in Batch."""
    assert record.batch
    name, job_id, index = str(record.pool), record.batch.job_id, node
    if ledger := Ledger.read(store):
        entry = ledger.jobs[-1]
        if record.min_nodes:  # Each node is a job.
            roster = (Membership.read(store) or Membership()).roster
            if node >= len(roster):
                raise RankyardError(f"Node {node} has just left the run. See: rankyard status {record.id}")
            entry, index = Ledger.require(store).entry(roster[node].job), 0
        name, job_id = entry.pool, entry.job_id or job_id
    pool = pool_of(record, name)
    return name, pool, str(job_id) if pool.spot_types else f"{job_id}#{index}"


def _wait_for_agent(ecs: Any, cluster: str, task: str, pool: str) -> Json:
    """The task's container, once ECS's agent runs in it."""
    deadline, has_said = time.monotonic() + _AGENT_SECONDS, False
    while time.monotonic() < deadline:
        found = ecs.describe_tasks(cluster=cluster, tasks=[task])["tasks"]
        if not found or found[0].get("desiredStatus") == "STOPPED":
            raise RankyardError("The node has just ended. See how the run is doing with: rankyard status")
        if not found[0].get("enableExecuteCommand"):
            raise RankyardError(
                f"This job was started without ECS Exec. Check that pools.{pool}.shell is true, and submit again."
            )
        container: Json = found[0]["containers"][0]
        agents = [each for each in container.get("managedAgents", []) if each["name"] == "ExecuteCommandAgent"]
        if agents and agents[0]["lastStatus"] == "RUNNING":
            return container
        if agents and agents[0]["lastStatus"] == "STOPPED":
            raise _unreachable(agents[0].get("reason"))
        if not has_said:
            has_said = True
            say("Waiting for ECS Exec to start on the node.")
        time.sleep(1)
    raise _unreachable()


def _unreachable(reason: str | None = None) -> RankyardError:
    return RankyardError(
        f"ECS Exec is not connected on the node{f' ({reason})' if reason else ''}. Try again in a minute. If that "
        "lasts, check that the pool's subnet reaches ssmmessages, by a NAT gateway or an endpoint, and that no "
        "permissions boundary denies it."
    )
