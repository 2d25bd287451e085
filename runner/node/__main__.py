"""One node of one attempt of a fixed run: `python -m rankyard.runner.node SPEC`."""

import time
from dataclasses import replace

from ..contract.control.ledger import JobEntry, Ledger
from ..contract.job.bootstrap import RETRY_EXIT_CODE
from ..contract.run.failures import Failure
from ..contract.system.threads import in_background
from .cluster.fencing import Fence, admitted, watch, why_stop
from .main.attempt import MainAttempt
from .main.missing_nodes import watch_missing_nodes
from .process import NodeProcess, flag_parser, run_process
from .roles import run_as_child, run_as_main
from .staging.place import claim_place


def _run(node: NodeProcess) -> int:
    spec, attempt = node.spec, node.flags.attempt
    place = claim_place(spec, node.flags.scratch, node.flags.node)
    # On this machine the scheduler starts each attempt, so nothing is replaced, and only the timeout is counted.
    entry, fence = JobEntry(1, 0, "", spec.nodes, spec.first_attempt, time.time()), None
    if spec.on_batch:
        entry = admitted(spec, node.store, node.flags.job)
        attempt += entry.first_attempt - 1  # Batch counts the attempts of this job alone.
        fence = Fence(node.store, entry.number, attempt)
    if node.flags.node != 0:
        run_as_child(node, place)
        return 0

    def lead(main: MainAttempt) -> int:
        def why_stop_now() -> Failure | None:
            ledger = fence.latest_ledger() if fence else Ledger(1, [], [replace(entry)])
            ledger.entry(entry.number).add_attempts([*main.earlier, main.record], running=attempt)
            return why_stop(spec, ledger, None, entry.number, time.time())

        in_background(watch, node.store, why_stop_now, main.coordinator.drain)
        if spec.on_batch:
            in_background(watch_missing_nodes, main.coordinator, main.log.say)
        return _conclude(main, main.run())

    return run_as_main(node, attempt, lead, place)


def _conclude(main: MainAttempt, failure: Failure | None) -> int:
    """Record the attempt. Returns the node's exit code, which is all that Batch sees."""
    retry = bool(failure and failure.worth_a_retry and not main.record.cancelled)
    if failure and retry and main.made_no_progress_twice():
        note = "Two attempts in a row added no checkpoint, so there will be no more."
        failure, retry = replace(failure, message=f"{failure.message} {note}"), False
    is_recorded = main.record_end(failure)
    if retry:
        return RETRY_EXIT_CODE
    return 0 if is_recorded and not failure else 1


run_process(flag_parser(), _run)
