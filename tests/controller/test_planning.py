"""What the client plans for the controller, and what it refuses."""

import time
from dataclasses import replace

import boto3
import pytest

from rankyard.runner.api import Job, RankyardError, Target, plan, submit
from rankyard.runner.backends.batch.watching.watcher import reconcile_on_batch
from tests.support.account import SHAPES, make_stack
from tests.support.rig import wait_until


@pytest.fixture(scope="module")
def stack(emulator):
    return make_stack(tended=True, price_per_hour=3.6, boot_seconds=300)


def planned(outputs, **job):
    return plan(Job(command=["p"], **job), Target(outputs=outputs))


def changed(outputs, pool, **changes):
    return outputs.model_copy(update={"pools": outputs.pools | {pool: outputs.pools[pool].model_copy(update=changes)}})


def test_a_plain_number_on_spot_is_a_range_of_one_node_jobs_in_every_pool(stack):
    found = planned(stack, nodes=4, pool="spot,gpu", resources="cpu=1")
    assert (found.spec.min_nodes, found.record.pool, found.record.max_nodes) == (4, "spot", 6)
    spot, gpu = (pool.request for pool in found.control.pools)
    assert spot["containerOverrides"]["resourceRequirements"][0] == {"type": "VCPU", "value": "2"}
    assert gpu["nodeOverrides"]["numNodes"] == 1 and spot["retryStrategy"] == gpu["retryStrategy"] == {"attempts": 1}
    for said in (
        "(Spot m6i.xlarge or m6i.large)",
        "Cost: $0.20 to $0.24 an hour.",
        "Cost: $14.40 an hour.",
        "waits 30m",
    ):
        assert said in found.summary()


def test_a_pools_own_list_is_used_unless_the_job_has_one(stack):
    outputs = changed(stack, "cpu", fallback=["gpu", "spare"])
    for pool, expected in ((None, ["cpu", "gpu", "spare"]), ("cpu,spare", ["cpu", "spare"]), ("cpu,", ["cpu"])):
        assert [each.name for each in planned(outputs, pool=pool).control.pools] == expected


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (
            {"pool": "gpu,cpu", "resources": "gpu=1"},
            r"(?s)could not fall back to pool cpu. resources.gpu is 1.*--pool gpu,",
        ),
        ({"pool": "cpu,spaer"}, "Did you mean spare"),
        ({"pool": "cpu,gpu,cpu"}, "named twice"),
        ({"nodes": "2-7"}, "allows 6"),
        ({"nodes": 2, "max_cost": 0.5}, r"to start and stop 2 node\(s\) costs about \$0.66"),
    ],
)
def test_a_pool_that_cannot_take_the_job_is_refused(stack, job, message):
    with pytest.raises(RankyardError, match=message):
        planned(stack, **job)


@pytest.mark.parametrize("job", [{"nodes": "1-2"}, {"pool": "cpu,gpu"}])
def test_a_stack_with_no_controller_says_what_to_do(stack, job):
    with pytest.raises(RankyardError, match="Remove controller: false"):
        planned(stack.model_copy(update={"controller": None}), **job)


def test_spot_has_its_own_quota_of_which_a_range_needs_only_its_minimum(stack, emulator):
    emulator.set_faults(quota=4)
    with pytest.raises(RankyardError, match=r"quota for Spot Standard instances is 4.*L-34B43A08"):
        planned(stack, nodes=3, pool="spot")
    assert "room for only 2 nodes" in planned(stack, nodes="2-4", pool="spot").summary()


def test_a_block_needs_no_quota_costs_nothing_more_and_must_have_time_left(stack, emulator):
    outputs = changed(stack, "block", price_per_hour=None)
    emulator.set_faults(quota=0, blockEnds=(end := int(time.time()) + 3600))
    found = planned(outputs, pool="block", max_cost=1)
    assert (found.spec.closes_at, found.record.price_per_hour) == (end - 2400, 0) and "in advance" in found.summary()
    emulator.set_faults(blockEnds=time.time() + 2000)
    with pytest.raises(RankyardError, match="ends in under 40 minutes"):
        planned(outputs, pool="block")


@pytest.mark.parametrize("wrong", [{"zone": "us-east-1b"}, {"node": SHAPES["gpu"]}], ids=["zone", "type"])
def test_a_block_that_is_not_of_its_pools_zone_and_type_is_refused(stack, emulator, wrong):
    emulator.set_faults(blockEnds=time.time() + 3600)
    with pytest.raises(RankyardError, match=r"Give the pool instanceType: m6i\.large and zone: us-east-1a"):
        planned(changed(stack, "block", **wrong), pool="block,spare")


def test_a_run_says_that_it_waits_for_a_block_and_stays_whatever_batch_says(stack, emulator):
    start = 4_000_000_020
    emulator.set_faults(blockStarts=start, blockEnds=start + 86400, capacity={"dev-block": 0}, noLambda=True)
    run = submit(Job(command=["p"], pool="block,spare"), Target(outputs=stack))
    batch, ids = boto3.client("batch"), [run.record.batch.job_id]
    wait_until(lambda: batch.describe_jobs(jobs=ids)["jobs"][0].get("statusReason", "").startswith("CAPACITY"))
    assert (
        run.status().reason == "In pool block: It waits for Capacity Block cr-0a, which starts at 2096-10-02 07:07 UTC."
    )

    control = planned(stack, pool="block,spare").control
    assert reconcile_on_batch(Target().aws, replace(control, run_id=run.id), run.store).pool == "block"
