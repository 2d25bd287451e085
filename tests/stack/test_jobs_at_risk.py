"""Which changes would kill which jobs."""

import pytest

from rankyard.runner.errors import RankyardError
from rankyard.runner.stack import Change
from rankyard.runner.stack.jobs import jobs_in, states_at_risk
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
