"""Notices a node that Batch could not start. Batch itself does nothing about it, and the others would wait."""

import os
import time
from collections.abc import Callable

from ...contract.run.failures import Failure, FailureKind
from ...contract.storage.stores import node_client
from .coordinator import Coordinator

_LOOK_SECONDS = 10


def watch_missing_nodes(coordinator: Coordinator, say: Callable[[str], None]) -> None:
    """Ask Batch about the nodes that have not joined, until all have."""
    job_id = os.environ["AWS_BATCH_JOB_ID"].partition("#")[0]
    while True:
        time.sleep(_LOOK_SECONDS)
        if not (missing := coordinator.missing_nodes()):
            return
        try:
            failure = _first_ended(job_id, missing)
        except Exception as error:
            say(f"Batch cannot be asked about the other nodes, so only join_timeout ends the wait for them: {error}")
            return
        if failure:
            coordinator.fail(failure)
            return


def _first_ended(job_id: str, nodes: list[int]) -> Failure | None:
    for start in range(0, len(nodes), 99):
        ids = [f"{job_id}#{node}" for node in (0, *nodes[start : start + 99])]
        found = {job["nodeDetails"]["nodeIndex"]: job for job in node_client("batch").describe_jobs(jobs=ids)["jobs"]}
        started = found.pop(0, {}).get("startedAt", float("inf"))
        for node, job in sorted(found.items()):
            # Until it is started again, a node's record may be that of an earlier attempt.
            if job["status"] in ("FAILED", "SUCCEEDED") and job.get("stoppedAt", 0) > started:
                reasons = (job.get("statusReason"), job.get("container", {}).get("reason"))
                said = "; ".join(reason for reason in reasons if reason)
                return Failure(FailureKind.JOIN, f"Node {node} ended before it joined. (Batch says: {said})", node)
    return None
