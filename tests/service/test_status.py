"""`rankyard service status`, on replies that botocore has checked against AWS's own descriptions of its calls."""

from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
from botocore.stub import Stubber

from rankyard.components.iam.policies import Account
from rankyard.components.iam.user_policies import operator_statements, submitter_statements
from rankyard.runner.base.aws import Aws
from rankyard.runner.checks.service import check_service
from rankyard.runner.errors import RankyardError
from rankyard.runner.outputs import ClusterOutputs, ServiceOutputs, ServiceVersion
from rankyard.runner.service.handle import DeployedService
from rankyard.runner.service.status import service_status
from rankyard.runner.target import Target
from tests.support.account import example_outputs
from tests.support.iam import allows

NOW, ARN = datetime.now(UTC), "arn:aws:ecs:us-east-1:123456789012:"
QUEUES = "https://sqs.us-east-1.amazonaws.com/123456789012/"
SERVICE = ServiceOutputs(
    cluster="cluster",
    name="serving",
    task_definition=f"{ARN}task-definition/serving:2",
    task_role_arn="",
    queue_url=f"{QUEUES}requests",
    dead_letter_queue_url=f"{QUEUES}dead",
    target_group_arn="arn:group",
    version=ServiceVersion(model="a/model", image="image@sha256:1"),
)
CLUSTER = ClusterOutputs(name="cluster", capacity_provider="", auto_scaling_group="fleet", instance_role_arn="")
STACK = example_outputs().model_copy(update={"service": SERVICE, "cluster": CLUSTER})


def task(name, state, **more):
    address = [{"details": [{"name": "privateIPv4Address", "value": name}]}]
    shared = {"taskDefinitionArn": SERVICE.task_definition, "createdAt": NOW, "attachments": address}
    return {"taskArn": f"{ARN}task/cluster/{name}", "lastStatus": state, **shared, **more}


@pytest.fixture
def deployed():
    """Makes a service whose calls get these replies. Each call must also be one that the operators' policies allow."""
    aws, account = Aws(region="us-east-1"), Account("123456789012", "us-east-1")
    policy = {"Statement": submitter_statements(STACK, account, []) + operator_statements(STACK, account)}
    resources = {
        "sqs": "arn:aws:sqs:us-east-1:123456789012:dead",
        "logs": account.arn("logs", f"log-group:{STACK.log_group}:x"),
    }

    def make(running, stopped=None, health=None, events=(), launch=None, dead=0, last_line=None):
        def reply(service, call, **response):
            action = "".join(word.title() for word in call.split("_"))
            prefix = {"elbv2": "elasticloadbalancing"}.get(service, service)
            assert allows(
                policy, f"{prefix}:{action}", resources.get(service, "*"), {"ecs:cluster": f"{ARN}cluster/cluster"}
            )
            stubs[service].add_response(call, response)

        described = {"status": "ACTIVE", "desiredCount": 1, "runningCount": len(running), "events": list(events)}
        reply("ecs", "describe_services", services=[described | {"taskDefinition": SERVICE.task_definition}])
        targets = [{"Target": {"Id": name}, "TargetHealth": state} for name, state in (health or {}).items()]
        reply("elbv2", "describe_target_health", TargetHealthDescriptions=targets)
        for tasks in (running, *([] if stopped is None else [stopped])):
            reply("ecs", "list_tasks", taskArns=[each["taskArn"] for each in tasks])
            if tasks:
                reply("ecs", "describe_tasks", tasks=tasks)
        for waiting in (7, dead):
            counts = {"ApproximateNumberOfMessages": str(waiting), "ApproximateNumberOfMessagesNotVisible": "0"}
            reply("sqs", "get_queue_attributes", Attributes=counts)
        if last_line:
            reply("logs", "get_log_events", events=[], nextBackwardToken="b/1")
            reply("logs", "get_log_events", events=[{"message": last_line}])
        if launch:
            activity = {"ActivityId": "1", "AutoScalingGroupName": "fleet", "Cause": "ECS", "StartTime": NOW}
            reply("autoscaling", "describe_scaling_activities", Activities=[activity | launch])
        return DeployedService(aws, STACK, SERVICE, "service")

    with ExitStack() as closing:
        names = ("ecs", "elbv2", "sqs", "logs", "autoscaling")
        stubs = {name: closing.enter_context(Stubber(aws.client(name))) for name in names}
        yield make
        for stub in stubs.values():
            stub.assert_no_pending_responses()


def test_a_healthy_service_shows_its_model_tasks_and_queue(deployed):
    status = service_status(deployed([task("one", "RUNNING")], health={"one": {"State": "healthy"}}, dead=2))
    assert status.is_healthy and not status.causes
    for said in (
        "1 of 1 task(s) ready",
        "Model: a/model",
        "7 waiting, 0 in flight, 2 dead letter(s)",
        "one  running  healthy",
    ):
        assert said in status.as_text()


def test_a_task_that_is_still_loading_is_not_ready(deployed):
    status = service_status(deployed([task("one", "RUNNING", healthStatus="UNKNOWN")], []))
    assert "0 of 1 task(s) ready" in status.as_text() and not status.is_healthy


def test_one_of_several_services_is_chosen_by_its_name():
    target = Target(outputs=example_outputs().model_copy(update={"services": {"embed": SERVICE, "rerank": SERVICE}}))
    assert DeployedService.of(target, "rerank").name == "rerank"
    for name, message in ((None, "name one with --service"), ("embd", "Did you mean embed")):
        with pytest.raises(RankyardError, match=message):
            DeployedService.of(target, name)


def test_a_task_that_keeps_stopping_gives_its_exit_code_and_last_line(deployed):
    failed = task(
        "old",
        "STOPPED",
        stoppedReason="Essential container in task exited",
        containers=[{"name": "main", "exitCode": 1}],
    )
    replaced = task("newer", "STOPPED", stoppedReason="Scaling activity initiated by (deployment ecs-svc/1)")
    health = {"new": {"State": "unhealthy", "Description": "Health checks failed"}}
    status = service_status(
        deployed([task("new", "RUNNING")], [replaced, failed], health, last_line="Cannot serve it.")
    )
    assert not status.is_healthy and status.tasks[0].health == "unhealthy: Health checks failed"
    assert status.causes == [
        "Task old stopped: Essential container in task exited; exit code 1; its last line was: Cannot serve it."
    ]


def test_a_task_with_no_instance_gives_the_launchs_failure_and_check_repeats_it(deployed):
    events = [
        {"createdAt": NOW, "message": "(service serving) was unable to place a task."},
        {"createdAt": NOW - timedelta(days=1), "message": "(service serving) deployment failed: long ago."},
    ]
    launch = {"StatusCode": "Failed", "StatusMessage": "You have requested more vCPU capacity than your limit of 0."}
    tasks, queue = check_service(deployed([task("one", "PROVISIONING")], [], events=events, launch=launch, dead=3))
    assert (tasks.result, queue.result) == ("warn", "warn") and "redrive" in queue.remedy
    assert tasks.detail.splitlines()[1:] == [
        f"An instance did not launch: {launch['StatusMessage']}",
        events[0]["message"],
    ]
