"""The limits that hold with no client attached."""

from dataclasses import replace

import pytest

from rankyard.runner.contract.control.dependencies import Dependencies
from rankyard.runner.contract.control.ledger import JobState
from rankyard.runner.contract.control.plan import ControlPlan, PlannedPool
from rankyard.runner.contract.control.sweeps import SweepRecord, TrialEntry
from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.controller.decide import StopJob, decide
from rankyard.runner.controller.observation import Observation
from rankyard.runner.controller.reports import JobReport
from rankyard.runner.controller.sweeps import TrialReport, advance
from rankyard.runner.node.cluster.fencing import why_end

POOL = PlannedPool("gpu", prices={"g5": 3600})  # A dollar a second.


@pytest.fixture(params=[None, 1], ids=["fixed", "elastic"])
def plan(request):
    return ControlPlan("run", "", "", [POOL], 1, request.param, fallback_after=7200, queue_timeout=3600)


def queued(plan, ledger, now):
    reports = [JobReport(str(job.number), plan.job_name(job), JobState.QUEUED, reason="Full") for job in ledger.live]
    return decide(plan, ledger, Observation(reports), now)


def test_a_job_that_stays_queued_is_ended_at_queue_timeout(plan):
    assert queued(plan, plan.new_ledger(1), 3600)[1] == []
    ledger, (action,) = queued(plan, plan.new_ledger(1), 3601)
    assert isinstance(action, StopJob) and "within 3600 s. (Batch says: Full)" in ledger.ending.message


def test_unless_another_pool_is_left_or_its_block_has_yet_to_begin(plan):
    with_fallback = replace(plan, pools=[POOL, PlannedPool("other")])
    assert queued(with_fallback, plan.new_ledger(1), 3601)[0].pool == "other"
    assert queued(replace(plan, pools=[replace(POOL, opens_at=9000)]), plan.new_ledger(1), 12_000)[1] == []


def test_time_on_nodes_is_no_time_in_the_queue_though_no_pass_saw_it(plan):
    again = JobReport("1", "run", JobState.QUEUED, tries=1, spans=[[10, 9000]])
    assert decide(plan, plan.new_ledger(1), Observation([again]), 9100)[1] == []
    assert decide(plan, plan.new_ledger(1), Observation([again]), 12_600)[0].ending


def test_a_trial_waits_for_as_long_as_another_of_its_sweep_runs(plan):
    sweep = SweepRecord("s", "batch", "me", 0, [TrialEntry(name, {}, is_admitted=True) for name in ("a", "run")], 2)
    advance(sweep, {"a": TrialReport(has_nodes=True), "run": TrialReport()}, Dependencies(), set(), 9000)
    seen = Observation([JobReport("1", "run", JobState.QUEUED)], dependencies=Dependencies.on_sweep(sweep, "run"))
    assert not decide(plan, plan.new_ledger(1), seen, 9100)[0].ending
    assert decide(plan, plan.new_ledger(1), seen, 12_600)[0].ending


def test_a_trials_nodes_keep_to_its_share_of_the_sweeps_money_with_no_further_pass(plan):
    plan = replace(plan, max_cost=1000)
    running = JobReport("1", "run", JobState.RUNNING, spans=[[1, None]])
    ledger, _ = decide(plan, plan.new_ledger(1), Observation([running], dependencies=Dependencies(budget=250)), 2)
    spec = Spec("run", [], 1, 1, "", "", max_cost=1000)
    assert why_end(spec, ledger, [], 200) is None and why_end(spec, ledger, [], 251).kind == "cost"
