"""One node of one attempt of an elastic run. The node's agent starts this for each generation that it has a part in."""

import math
import time
from dataclasses import replace
from pathlib import Path

from ...contract.control.membership import Membership
from ...contract.job.bootstrap import RETRY_EXIT_CODE
from ...contract.run.failures import Failure
from ...contract.run.layout import PLACE_LINE
from ...contract.system.threads import in_background
from ..logs.log import Log
from ..main.attempt import MainAttempt
from ..process import NodeProcess, flag_parser, run_process
from ..roles import CannotJoin, run_as_child, run_as_main
from .fencing import Fence, watch, why_stop

MAIN_IS_GONE_EXIT_CODE = 4


def _run(node: NodeProcess) -> int:
    flags, store = node.flags, node.store
    if node.spec.on_batch:
        Log().say(PLACE_LINE.format(node=flags.node, attempt=flags.attempt))
    spec = replace(node.spec, nodes=flags.size, join_timeout=math.ceil(node.spec.timeouts.rejoin))
    node, fence = replace(node, spec=spec), Fence(store, flags.entry, flags.attempt, lambda: Membership.read(store))

    def why_stop_now() -> Failure | None:
        return why_stop(spec, fence.latest_ledger(), fence.membership, flags.entry, time.time())

    def lead(main: MainAttempt) -> int:
        in_background(watch, store, why_stop_now, main.coordinator.drain)
        failure = main.run()
        if not main.record_end(failure):
            return RETRY_EXIT_CODE

        def close(membership: Membership) -> None:
            if main.record.faulty_host and main.record.faulty_host not in membership.faulty_hosts:
                membership.faulty_hosts.append(main.record.faulty_host)
            membership.close(flags.attempt, failure, main.coordinator.gone_nodes(), spec)

        Membership.update(store, close)  # The attempt's outcome counts only there.
        return 0

    if flags.node == 0:
        return run_as_main(node, flags.attempt, lead, flags.place)
    in_background(watch, store, why_stop_now, lambda why: None)  # The main node drains the ranks. This only fences.
    try:
        return 0 if run_as_child(node, flags.place) else MAIN_IS_GONE_EXIT_CODE
    except CannotJoin as error:
        Log().say(str(error))
        return MAIN_IS_GONE_EXIT_CODE


if __name__ == "__main__":
    parser = flag_parser()
    parser.add_argument("--entry", type=int, help="the job's number in the ledger")
    parser.add_argument("--size", type=int, help="how many nodes the attempt has")
    parser.add_argument("--place", type=Path, help="the node's own folder, where the agent has staged the inputs")
    run_process(parser, _run)
