"""Several services, who may use them, how many tasks they run, and which model."""

import pulumi
import pytest

from rankyard import components as ry
from rankyard.components import SettingsError
from rankyard.components.ecs import served_model
from rankyard.runner.contract.run.record import new_run_id
from tests.components.ecs.test_service import (
    BALANCER,
    CERTIFICATE,
    LOOK_UPS,
    OWN_LISTENER,
    OWN_NETWORK,
    SECRET,
    STEPS,
    container,
    service_of,
    spec,
    stack,
)
from tests.support.iam import allows
from tests.support.pulumi_mocks import ACCOUNT, OWN_VPC, REGION, as_deployed, deploy, deploy_stack

WORLD = {"public": True, "certificateArn": CERTIFICATE, "sourceRanges": ["0.0.0.0/0"]}
OIDC = dict.fromkeys(("issuer", "authorizationEndpoint", "tokenEndpoint", "userInfoEndpoint"), "https://id.example.com")
OIDC |= {"clientId": "ours", "clientSecret": "secretsmanager:token"}
NIGHTS = [{"at": "20:00", "maxTasks": 0}, {"at": "7:30", "days": "MON-FRI"}]


def several(fleet=8, before=None, **services):
    config = {"fleet": {"maxInstances": fleet}, "services": services}
    return deploy_stack(config, look_ups=LOOK_UPS | (as_deployed(before) if before else {}))


@pytest.fixture(scope="module")
def search():
    own = {"image": "ghcr.io/team/app:v1", "port": 9000, "loadBalancer": {}}
    return several(service={"loadBalancer": {}, "queue": {}}, embed={"loadBalancer": {}, "queue": {}}, own=own)


def test_services_share_a_fleet_and_a_load_balancer_and_the_one_with_no_path_comes_last(search):
    host = search.one("lb/loadBalancer:LoadBalancer").name + "-1234567.elb.amazonaws.com"
    services = search.result["services"]
    assert {name: each["url"] for name, each in services.items()} == {
        "service": f"http://{host}",
        "embed": f"http://{host}/embed",
        "own": f"http://{host}/own",
    }
    assert search.result["service"] is None and len(search.all("Group")) == 1
    assert max(search.all("ListenerRule"), key=lambda rule: rule["priority"]).name == "rankyard-dev-service-http"
    assert {rule["fromPort"] for rule in search.one("SecurityGroup", "http")["egress"]} == {8080, 9000}
    [task] = search.one("TaskDefinition", "embed").json("containerDefinitions")
    assert task["logConfiguration"]["options"]["awslogs-stream-prefix"] == services["embed"]["key"] == "services.embed"
    operator = search.one("Policy", "operator").json("policy")
    for name in ("service", "embed"):
        queue = services[name]["queueUrl"].rpartition("/")[2]
        assert allows(operator, "sqs:SendMessage", f"arn:aws:sqs:{REGION}:{ACCOUNT}:{queue}")


def test_a_single_service_keeps_its_resources_among_others_and_they_keep_their_address_without_it(search):
    everything = {each.urn for each in search.resources}
    assert {each.urn for each in stack(loadBalancer={}, queue={}).resources} <= everything
    alone = several(embed={"loadBalancer": {}, "queue": {}})
    assert alone.result["services"]["embed"]["url"] == search.result["services"]["embed"]["url"]
    assert alone.one("ListenerRule").inputs == search.one("ListenerRule", "embed").inputs


def test_each_services_queue_is_guarded(search):
    with pytest.raises(SettingsError, match=r"services\.embed\.queue is gone, which would leave behind the queue"):
        several(before=search, service={"queue": {}})


def test_the_dashboard_shows_the_fleet_each_service_and_each_queue(search):
    board = search.one("Dashboard")
    charts = {
        each["properties"]["title"]: each["properties"]["metrics"] for each in board.json("dashboardBody")["widgets"]
    }
    assert {"Fleet: instances", "own: tasks", "embed: requests a minute", "service: queue"} <= charts.keys()
    assert {metric[3] for metric in charts["embed: queue"]} == {
        f"{q.name}-1234567" for q in search.all("Queue", "embed")
    }
    assert board["dashboardName"] == search.result["dashboard"] == f"rankyard-rankyard-dev-{REGION}"


@pytest.mark.parametrize(
    ("services", "message"),
    [
        ({"a": {"loadBalancer": {"certificateArn": CERTIFICATE}}, "b": {"loadBalancer": {}}}, "its certificateArn"),
        ({name: {"loadBalancer": {"pathPatterns": ["/x/*"]}} for name in "ab"}, "match the same requests"),
        ({name: {"tasks": 2} for name in "abc"}, "12 tasks at once"),
        ({"a": {"memoryMiB": 16384}}, "services.a.memoryMiB is 16384"),
        ({"A_b": {}}, "a service's name is up to 20"),
    ],
)
def test_services_that_could_not_work_together_are_refused(services, message):
    with pytest.raises(SettingsError, match=message):
        several(**services)


@pytest.mark.parametrize("ranges", [["0.0.0.0/0"], ["0.0.0.0/1", "128.0.0.0/1"]])
def test_a_listener_that_is_open_to_the_world_needs_credentials(ranges):
    with pytest.raises(SettingsError, match=r"service.loadBalancer is open to the whole internet"):
        stack(loadBalancer=WORLD | {"sourceRanges": ranges})


def test_so_does_the_users_own_and_one_whose_ranges_are_outputs():
    facing = {"getLoadBalancer": lambda _: BALANCER | {"internal": False}}
    own = {"network": OWN_NETWORK, "loadBalancer": OWN_LISTENER}
    assert stack(**own, look_ups=facing | {"getSecurityGroups": lambda _: {"ids": []}}).all("ListenerRule")
    with pytest.raises(SettingsError, match="open to the whole internet"):
        stack(**own, look_ups=facing | {"getSecurityGroups": lambda _: {"ids": ["sg-0b"]}})

    def program():
        settings = ry.LoadBalancerSettings(**WORLD | {"sourceRanges": [pulumi.Output.from_input("0.0.0.0/0")]})
        subnets = ["subnet-0a", "subnet-0b"]
        return ry.LoadBalancer("l", settings, vpc_id=OWN_VPC, subnets=subnets, public_subnets=subnets, port=80).rule.urn

    with pytest.raises(SettingsError, match="open to the whole internet"):
        deploy(program)


def test_the_token_reaches_the_container_by_reference():
    made = stack(loadBalancer=WORLD, token="secretsmanager:token")
    assert container(made)["secrets"] == [{"name": "RANKYARD_TOKEN", "valueFrom": SECRET}]
    assert allows(made.one("RolePolicy", "execution").json("policy"), "secretsmanager:GetSecretValue", SECRET)


def test_a_program_that_checks_its_own_token_may_face_the_world():
    made = stack(loadBalancer=WORLD, command=["x"], secrets={"RANKYARD_TOKEN": "secretsmanager:token"})
    assert container(made)["secrets"] == [{"name": "RANKYARD_TOKEN", "valueFrom": SECRET}]


def test_oidc_comes_before_the_forward_and_its_secret_stays_one():
    made = stack(loadBalancer=WORLD | {"oidc": OIDC}, look_ups={"getSecretVersion": lambda _: {"secretString": "s3"}})
    actions = made.one("ListenerRule")["actions"]
    assert pulumi.runtime.rpc.is_rpc_secret(actions)
    sign_in, forward = actions["value"]
    assert (sign_in["type"], sign_in["authenticateOidc"]["clientSecret"]) == ("authenticate-oidc", "s3")
    assert sign_in["order"] < forward["order"]
    assert {rule["fromPort"] for rule in made.one("SecurityGroup", "http")["egress"]} == {8080, 443}
    with pytest.raises(SettingsError, match="only over HTTPS"):
        stack(loadBalancer={"oidc": OIDC})


def test_requests_and_a_schedule_set_the_count():
    scaling = {"requestsPerMinute": 600, "maxTasks": 3, "schedule": NIGHTS, "timezone": "Europe/Berlin"}
    made = stack(loadBalancer={}, scaling=scaling)
    target = made.one("Target")
    assert (target["minCapacity"], target["maxCapacity"]) == (1, 3) and "maxCapacity" in target.request.ignoreChanges
    tracking = made.one("appautoscaling/policy:Policy")["targetTrackingScalingPolicyConfiguration"]
    assert tracking["targetValue"] == 600
    assert tracking["predefinedMetricSpecification"]["resourceLabel"].split("/")[::3] == ["app", "targetgroup"]
    night, morning = made.all("ScheduledAction")
    assert [(each["schedule"], each["scalableTargetAction"]) for each in (night, morning)] == [
        ("cron(0 20 ? * * *)", {"minCapacity": 0, "maxCapacity": 0}),
        ("cron(30 7 ? * MON-FRI *)", {"minCapacity": 1, "maxCapacity": 3}),
    ]
    assert morning["timezone"] == "Europe/Berlin" and night.urn in morning.request.dependencies


@pytest.mark.parametrize(
    ("scaling", "message"),
    [
        ({}, "nothing to scale by"),
        (STEPS | {"requestsPerMinute": 5}, "steps set the count"),
        ({"requestsPerMinute": 5}, "minTasks < maxTasks"),
        ({"schedule": NIGHTS, "maxTasks": 2}, "nothing would move the count"),
        ({"schedule": NIGHTS[:1]}, "at least 2"),
        ({"schedule": [NIGHTS[0], NIGHTS[0]]}, "two entries for one time"),
        ({"schedule": NIGHTS, "timezone": "Berlin"}, "no such time zone"),
        ({"schedule": [{"at": "8pm"}, NIGHTS[0]]}, "hours and minutes"),
    ],
)
def test_scaling_that_could_not_work_is_refused(scaling, message):
    with pytest.raises(ValueError, match=message):
        ry.ScalingSettings(**scaling)


def test_one_instance_is_enough_with_downtime():
    service = service_of(stack(fleet={"maxInstances": 1}, allowDowntime=True))
    assert (service["deploymentMinimumHealthyPercent"], service["deploymentMaximumPercent"]) == (0, 100)


def test_the_task_role_reads_its_model_and_the_one_before_and_no_other():
    waiting = stack(model="none", queue={}, scaling=STEPS)
    bucket, run = waiting.result["bucket"], new_run_id("mlm")
    first = stack(model=run, queue={}, scaling=STEPS, look_ups=as_deployed(waiting))
    assert list(service_of(first).request.ignoreChanges) == [], "so that `up` waits for the first task"
    assert "previousVersion" not in first.result["service"]
    second = stack(model=f"s3://{bucket}/models/b-1/", queue={}, scaling=STEPS, look_ups=as_deployed(first))
    policy = second.one("RolePolicy", "task").json("policy")
    keys = (f"runs/{run}/model/config.json", "models/b-1/config.json", "models/b-10/config.json", "runs/other/data")
    assert [allows(policy, "s3:GetObject", f"arn:aws:s3:::{bucket}/{key}") for key in keys] == [
        True,
        True,
        False,
        False,
    ]


def test_a_hub_model_stays_at_the_commit_at_which_it_was_first_deployed(monkeypatch):
    monkeypatch.setattr(served_model, "_todays_revision", lambda *_: "a" * 40)
    first = stack(model="team/model")
    monkeypatch.setattr(served_model, "_todays_revision", lambda *_: "b" * 40)
    again = stack(model="team/model", look_ups=as_deployed(first))
    assert spec(first)["model"] == spec(again)["model"] == f"team/model@{'a' * 40}"
    assert "previousVersion" not in again.result["service"]
    named = stack(model=f"team/model@{'c' * 40}", look_ups=as_deployed(first)).result["service"]
    assert (named["version"]["modelRevision"], named["previousVersion"]["modelRevision"]) == ("c" * 40, "a" * 40)


def test_a_hub_model_that_the_tasks_could_not_fetch_is_refused():
    with pytest.raises(SettingsError, match="A private model is deployed with `rankyard service deploy team/private`"):
        stack(model="team/private")


def test_a_pinned_image_runs_instead_of_the_build():
    made = stack(
        model="s3://theirs/a/",
        image={"tag": "v2"},
        pinnedImage="old@sha256:" + "0" * 64,
        look_ups={"getObjects": lambda args: {"keys": [args["prefix"]]}},
    )
    assert container(made)["image"].startswith("old@") and spec(made)["model"] == "s3://theirs/a/"
    assert [each for each in made.resources if each.type.startswith("docker:")] == []
