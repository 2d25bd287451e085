"""Which changes would kill which jobs."""

import pytest

from rankyard.runner.contract.control.ledger import LEDGER, Ledger
from rankyard.runner.contract.control.plan import ControlPlan, PlannedPool
from rankyard.runner.contract.records import dump
from rankyard.runner.contract.storage.stores import S3Store
from rankyard.runner.errors import RankyardError
from rankyard.runner.stack import Change
from rankyard.runner.stack.jobs import jobs_at_risk, jobs_in, states_at_risk
from rankyard.runner.stack.state import Queue, State

POOL = "urn:pulumi:dev::rankyard::rankyard:index:BatchPool"
ENVIRONMENT = f"{POOL}$aws:batch/computeEnvironment:ComputeEnvironment::gpu"
DEFINITION = f"{POOL}$aws:batch/jobDefinition:JobDefinition::gpu"
ROLE = f"{POOL}$rankyard:index:Role$aws:iam/role:Role::gpu-job"
OTHERS_ENVIRONMENT = f"{ENVIRONMENT}-big"
PARENTS = {
    ENVIRONMENT: f"{POOL}::gpu",
    DEFINITION: f"{POOL}::gpu",
    ROLE: f"{POOL}$rankyard:index:Role::gpu-job",
    f"{POOL}$rankyard:index:Role::gpu-job": f"{POOL}::gpu",
    OTHERS_ENVIRONMENT: f"{POOL}::gpu-big",
}
STATE = State([{"urn": urn, "parent": parent} for urn, parent in PARENTS.items()])
QUEUE = Queue("arn:aws:batch:us-east-1:123456789012:job-queue/gpu", f"{POOL}::gpu")


def shared(component, kind):
    return f"urn:pulumi:dev::rankyard::rankyard:index:{component}${kind}::x"


@pytest.mark.parametrize(
    ("change", "running", "waiting"),
    [
        (Change("update", ENVIRONMENT, ("computeResources.maxVcpus", "tags.team")), False, False),
        (Change("update", ENVIRONMENT, ("computeResources.maxVcpus", "computeResources.launchTemplate")), True, False),
        (Change("update", ENVIRONMENT, ("computeResources",)), True, False),
        (Change("update", ENVIRONMENT), True, False),
        (Change("update", OTHERS_ENVIRONMENT, ("computeResources.subnets",)), False, False),
        (Change("delete", OTHERS_ENVIRONMENT), False, False),
        (Change("update", DEFINITION, ("nodeProperties",)), False, False),
        (Change("replace", ENVIRONMENT), True, True),
        (Change("delete", ROLE), True, True),
        (Change("replace", shared("Network", "aws:ec2/vpc:Vpc")), True, True),
        (Change("keep", shared("Storage", "aws:s3/bucket:Bucket")), True, True),
        (Change("delete", "urn:pulumi:dev::p::acme:ml:Platform$rankyard:index:Network$aws:ec2/vpc:Vpc::x"), True, True),
        (Change("delete", shared("Service", "aws:ecs/service:Service")), False, False),
    ],
)
def test_a_change_endangers_only_the_jobs_that_it_would_kill(change, running, waiting):
    states = states_at_risk(QUEUE, [change], STATE)
    assert ("RUNNING" in states, "RUNNABLE" in states) == (running, waiting)


def test_another_accounts_credentials_are_not_taken_for_an_empty_queue(emulator):
    assert jobs_in(QUEUE, None) == []
    with pytest.raises(RankyardError, match="its jobs cannot be seen"):
        jobs_in(Queue(QUEUE.arn.replace("123456789012", "999999999999"), QUEUE.pool_urn), None)


def test_a_run_that_only_the_controller_knows_of_stops_the_removal_of_its_pool_or_of_the_controller(bare_stack):
    plans, kind = f"s3://{bare_stack.bucket}/control/at/risk", "aws:lambda/function:Function"
    pools = [PlannedPool("spot", {"jobQueue": "spot"}), PlannedPool("gpu", {"jobQueue": QUEUE.name})]
    S3Store(plans).write(
        "held", dump(ControlPlan("held", f"s3://{bare_stack.bucket}/runs/held", "", pools, 1, frozen_seconds=60))
    )
    S3Store(f"s3://{bare_stack.bucket}/runs/held").write(LEDGER, dump(Ledger(1, [])))
    function = {
        "urn": shared("Controller", kind),
        "type": kind,
        "inputs": {"environment": {"variables": {"RANKYARD_PLANS": plans}}},
        "outputs": {"arn": "arn:aws:lambda:us-east-1:123456789012:function:f"},
    }
    queue = {"urn": f"{POOL}$q::q", "type": "aws:batch/jobQueue:JobQueue", "parent": QUEUE.pool_urn}
    state = State(
        [*(each | {"type": ""} for each in STATE.resources), function, queue | {"outputs": {"arn": QUEUE.arn}}]
    )
    for changes in (None, [Change("delete", ENVIRONMENT)], [Change("delete", function["urn"])]):
        assert jobs_at_risk(state, changes, None) == ["held (held by the controller)"]
    for change in (
        Change("delete", OTHERS_ENVIRONMENT),
        Change("update", ENVIRONMENT),
        Change("update", function["urn"]),
    ):
        assert jobs_at_risk(state, [change], None) == []
    S3Store(plans).delete("held")
