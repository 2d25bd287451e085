"""A run whose first pool is a Capacity Block that has yet to begin, and whose second is paid for by the hour."""

import pytest

from rankyard.runner.contract.control.ledger import JobState
from rankyard.runner.contract.control.plan import ControlPlan, PlannedPool
from rankyard.runner.controller.decide import SubmitJob, decide
from rankyard.runner.controller.observation import Observation
from rankyard.runner.controller.reports import JobReport

OPENS_AT, FALLBACK_AFTER = 86400, 900
NO_CAPACITY = "CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY"
CANCELLED = f"Canceled by JobStateTimeLimit action due to reason: {NO_CAPACITY}"


@pytest.fixture(params=[None, 1], ids=["plain", "elastic"])
def plan(request):
    pools = [PlannedPool("block", closes_at=2 * OPENS_AT, opens_at=OPENS_AT), PlannedPool("gpu")]
    return ControlPlan("run", "", "", pools, 1, request.param, 3, None, None, FALLBACK_AFTER, 1800, 180)


def after_a_pass(plan, ledger, now, state="queued", reason=""):
    reports = [JobReport(str(job.number), plan.job_name(job), JobState(state), reason=reason) for job in ledger.live]
    return decide(plan, ledger, Observation(reports), now)


@pytest.mark.parametrize("reason", ["", NO_CAPACITY, "MISCONFIGURATION:EC2_INSTANCE_CONFIGURATION_UNSUPPORTED"])
def test_it_waits_for_the_block_and_its_deadline_counts_from_the_start(plan, reason):
    ledger = plan.new_ledger(1)
    for now in (2, 2 + FALLBACK_AFTER, OPENS_AT + 1, OPENS_AT + FALLBACK_AFTER - 1):
        ledger, actions = after_a_pass(plan, ledger, now, reason=reason)
        assert (ledger.pool, actions) == ("block", [])
    assert after_a_pass(plan, ledger, OPENS_AT + FALLBACK_AFTER, reason=reason)[0].pool == "gpu"


def test_a_job_that_the_pools_stuck_timeout_cancels_meanwhile_is_sent_again(plan):
    ledger = plan.new_ledger(1)
    for now in range(3600, OPENS_AT + 1, 3600):
        ledger, (action,) = after_a_pass(plan, ledger, now, "ended", CANCELLED)
        assert isinstance(action, SubmitJob) and action.entry.pool == "block"
    assert after_a_pass(plan, ledger, OPENS_AT + 3600, "ended", CANCELLED)[0].pool == "gpu"


def test_it_leaves_a_block_that_has_begun_and_is_full(plan):
    assert after_a_pass(plan, plan.new_ledger(OPENS_AT + 1), OPENS_AT + 2, reason=NO_CAPACITY)[0].pool == "gpu"
