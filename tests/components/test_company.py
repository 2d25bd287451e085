"""What companies require of a stack, and the faults of a first deploy."""

import base64
import json

import pytest

from rankyard import components as ry
from rankyard.components.iam.policies import Account, document, job_statements
from rankyard.runner.contract.run.layout import stored_name
from rankyard.runner.outputs import StackOutputs
from tests.components.ecs.test_service import LISTENER, LOOK_UPS, OWN_NETWORK
from tests.support.iam import allows
from tests.support.pulumi_mocks import (
    ACCOUNT,
    AWS_AMI,
    ECR_HOST,
    OWN_VPC,
    REGION,
    as_deployed,
    committed_config,
    deploy,
    deploy_stack,
)

BOUNDARY = f"arn:aws:iam::{ACCOUNT}:policy/boundary"
JOB = f"arn:aws:batch:{REGION}:{ACCOUNT}:job/1"


@pytest.fixture(scope="module")
def company():
    config = committed_config("prod") | {
        "service": committed_config("prod")["service"] | {"model": None},
        "permissionsBoundary": BOUNDARY,
        "rolePath": "/ml/",
        "tags": {"team": "search"},
        "limits": {"timeout": {"default": "2h", "max": "1d"}, "maxCost": {"max": 100}},
        "alerts": {"emails": ["ml@example.com"]},
        "budget": {"dollars": "500", "scope": "stack"},
    }
    return deploy_stack(config, stack="prod", look_ups={"getDefaultTags": lambda _: {"tags": {"owner": "platform"}}})


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr("pulumi.log.warn", lambda message, *_: said.append(message))
    return said


def pool(**settings):
    network = {"vpcId": OWN_VPC, "privateSubnetIds": ["subnet-0b"]}  # A new one would be most of the stack.
    return deploy_stack(
        {"pools": {"a": {"instanceType": "m6i.large"} | settings}, "network": network, "controller": False}
    )


def test_every_role_has_the_boundary_and_the_path(company):
    roles = company.all("iam/role:Role")
    assert len(roles) == 10 and {(role["permissionsBoundary"], role["path"]) for role in roles} == {(BOUNDARY, "/ml/")}
    others = [each for each in company.resources if each.type.endswith((":InstanceProfile", "iam/policy:Policy"))]
    assert [each["path"] for each in others] == ["/ml/"] * 7


def test_the_stacks_and_the_providers_tags_reach_instances_and_volumes(company):
    found = [each["computeResources"]["tags"] for each in company.all("ComputeEnvironment")]
    found += [each["tagSpecifications"][0]["tags"] for each in company.all("LaunchTemplate")]
    found.append({tag["key"]: tag["value"] for tag in company.one("Group")["tags"] if tag["propagateAtLaunch"]})
    assert [(tags["team"], tags["owner"], tags["rankyard:stack"]) for tags in found] == [
        ("search", "platform", "prod")
    ] * 6


def test_tags_are_on_everything_that_takes_them(company):
    wanted = {"team": "search", "rankyard:project": "rankyard", "rankyard:stack": "prod"}.items()
    for kind in (
        "Vpc",
        "Subnet",
        "Bucket",
        "Repository",
        "LogGroup",
        "JobQueue",
        "Parameter",
        "Queue",
        "LaunchTemplate",
    ):
        assert company.all(kind) and all(resource["tags"].items() >= wanted for resource in company.all(kind)), kind
    assert company.one("ComputeEnvironment", "gpu")["computeResources"]["tags"].items() >= wanted


def test_limits_are_published_and_a_missing_default_is_the_greatest(company):
    wanted = {"timeout": {"default": 7200, "max": 86400}, "maxCost": {"default": 100, "max": 100}}
    assert company.result["limits"] == wanted


def test_the_topic_gets_the_budget_dead_letters_unhealthy_targets_and_failed_rollouts(company):
    topic, budget = company.result["alertsTopicArn"], company.one("Budget")
    assert (budget["limitAmount"], budget["costFilters"][0]["values"]) == ("500.00", ["user:rankyard:stack$prod"])
    assert [each["subscriberSnsTopicArns"] for each in budget["notifications"]] == [[topic]] * 3
    told = {each["metricName"]: each for each in company.all("MetricAlarm") if each["alarmActions"] == [topic]}
    assert told["ApproximateNumberOfMessagesVisible"]["dimensions"]["QueueName"].endswith("dead-letters-1234567")
    assert told["UnHealthyHostCount"]["evaluationPeriods"] > 10, "a task that is loading its model is no alarm"
    failed = company.one("EventRule", "rollouts").json("eventPattern")["detail"]
    assert failed == {"eventName": ["SERVICE_DEPLOYMENT_FAILED"]}
    assert company.one("EventTarget", "rollouts")["arn"] == company.one("TopicSubscription")["topic"] == topic
    assert [each["Sid"] for each in company.one("TopicPolicy").json("policy")["Statement"]] == [
        "budgets",
        "cloudwatch",
        "events",
    ]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"budget": "5"}, "nobody to tell"),
        ({"limits": {"timeout": {"default": "2h", "max": "1h"}}}, "limits.timeout: default is above max"),
        ({"rolePath": "ml"}, "starts and ends with a slash"),
        ({"pools": {"a": {"instanceType": "g6f.large"}}}, "pools.a.instanceType is g6f.large, which has part of a GPU"),
        ({"fleet": {"otherInstanceTypes": ["g6f.large", "m6i.large"]}}, "(?s)part of a GPU.*needs another AMI"),
        ({"pools": {"a": {"instanceType": "g5.12xlarge", "efa": True, "placementGroup": False}}}, "EFA needs"),
        ({"fleet": {}, "service": {"model": "mlm-20260101-000000-abcdef"}}, "service.model is mlm-.*no such run"),
        ({"fleet": {}, "service": {"model": "s3://theirs/none/"}}, "service.model is s3.*no config.json"),
        ({"pools": {"a": {"instanceType": "m6i.large", "image": f"{ECR_HOST}/a:gone"}}}, "pools.a.image.name is"),
        ({"pool": {}}, "Did you mean pools"),
        ({"delete_data": "x"}, "delete_data"),
        ({"instanceType": "g5.xlarge"}, "instanceType is not a known key"),
    ],
)
def test_refusals_name_the_key(config, message):
    def missing(_):
        raise LookupError("no such image")

    with pytest.raises(ry.SettingsError, match=message):
        deploy_stack(config, look_ups={"getImage": missing})


def test_a_program_of_the_first_release_does_not_silently_ignore_new_keys():
    with pytest.raises(ry.SettingsError, match=r"permissionsBoundary is set, but __main__.py .* stack init --update"):
        deploy(ry.load_settings, config={"permissionsBoundary": BOUNDARY})


def test_the_users_own_keys_and_secrets_are_left_to_them(warnings):
    config = {"databasePassword": "x", "domain": "example.com", "alert": "mine"}
    deploy(lambda: ry.load_settings(own_keys=["alert"]).tags, config=config, secret_keys=["rankyard:databasePassword"])
    assert "does nothing with them: databasePassword, domain." in warnings[0]


def test_a_second_pool_with_no_default_is_pointed_out_and_is_made_after_the_first(warnings):
    deployed = deploy_stack({"pools": {name: {"instanceType": "m6i.large"} for name in "ab"}})
    assert warnings == [
        "There are several pools and no defaultPool, so every job must name one with --pool. "
        "Set defaultPool to one of a, b."
    ]
    first, second = (deployed.one("ComputeEnvironment", f"dev-{name}") for name in "ab")
    assert first.urn in second.request.dependencies


def test_a_small_type_works_with_no_placement_group_and_more_security_groups():
    deployed = pool(instanceType="m7i-flex.large", placementGroup=False, securityGroupIds=["sg-0c"])
    resources = deployed.one("ComputeEnvironment")["computeResources"]
    assert "placementGroup" not in resources and not deployed.all("PlacementGroup")
    assert (
        resources["securityGroupIds"]
        == deployed.result["pools"]["a"]["securityGroupIds"]
        == ["rankyard-dev-a-id", "sg-0c"]
    )
    assert list(deployed.one("JobQueue").request.replaceOnChanges) == ["computeEnvironmentOrders"]


def test_a_pool_stays_on_its_ami_unless_it_is_to_follow_the_latest():
    assert list(pool().one("Parameter", "-ami-").request.ignoreChanges) == ["insecureValue"]
    following = pool(ami="latest")
    assert following.one("ComputeEnvironment")["computeResources"]["ec2Configurations"][0]["imageIdOverride"] == AWS_AMI
    assert not following.all("Parameter", "-ami-")


def test_a_p6_b300_has_efa_on_every_card_but_the_first():
    cards = pool(instanceType="p6-b300.48xlarge", efa=True).one("LaunchTemplate")["networkInterfaces"]
    found = [(card["networkCardIndex"], card["deviceIndex"], card["interfaceType"]) for card in cards]
    assert found == [(0, 0, "interface"), *((card, 0, "efa") for card in range(1, 17))]


def test_a_spot_fleet_of_several_types_sizes_its_tasks_for_the_smallest():
    fleet = {"instanceType": "g5.2xlarge", "otherInstanceTypes": ["g4dn.xlarge"], "spot": True}
    deployed = deploy_stack({"fleet": fleet, "service": {}})
    mixed = deployed.one("Group")["mixedInstancesPolicy"]
    assert [each["instanceType"] for each in mixed["launchTemplate"]["overrides"]] == ["g5.2xlarge", "g4dn.xlarge"]
    assert mixed["instancesDistribution"]["onDemandPercentageAboveBaseCapacity"] == 0
    assert b"ECS_ENABLE_SPOT_INSTANCE_DRAINING=true" in base64.b64decode(deployed.one("LaunchTemplate")["userData"])
    assert deployed.one("TaskDefinition").json("containerDefinitions")[0]["cpu"] == 4096


def test_path_patterns_share_a_listener():
    service = {"loadBalancer": {"listenerArn": LISTENER, "pathPatterns": ["/bert/*"]}}
    deployed = deploy_stack({"network": OWN_NETWORK, "fleet": {}, "service": service}, look_ups=LOOK_UPS)
    assert deployed.one("ListenerRule")["conditions"] == [{"pathPattern": {"values": ["/bert/*"]}}]
    assert deployed.result["service"]["url"] == "https://mine.aws:8443/bert"


def test_the_model_before_stays_readable_and_is_what_a_rollback_returns_to():
    deployed, found = None, {"getObjects": lambda args: {"keys": [args["prefix"]]}}
    for name in ("first", "second", "third", "third"):
        config = {"network": OWN_NETWORK, "fleet": {}, "service": {"model": f"s3://{name}/model/"}}
        deployed = deploy_stack(config, look_ups=as_deployed(deployed) if deployed else found)
    policy = deployed.one("RolePolicy", "service-task").json("policy")
    readable = [
        allows(policy, "s3:GetObject", f"arn:aws:s3:::{name}/model/config.json")
        for name in ("first", "second", "third")
    ]
    assert readable == [False, True, True]
    assert StackOutputs.parse(deployed.result, "").service.previous_version.model == "s3://second/model/"


def test_submitters_stop_only_their_stacks_jobs_and_tag_nothing_of_another_stack(company):
    policy = company.one("Policy", "submitter").json("policy")

    def tags(kind, stack):
        return {f"aws:{kind}Tag/rankyard:project": "rankyard", f"aws:{kind}Tag/rankyard:stack": stack}

    on_jobs = ({}, tags("Resource", "prod"), tags("Resource", "dev"))
    assert [allows(policy, "batch:TerminateJob", JOB, each) for each in on_jobs] == [False, True, False]
    tagging = [allows(policy, "batch:TagResource", JOB, each | tags("Request", "prod")) for each in on_jobs]
    assert tagging == [True, True, False]
    assert not any(allows(policy, "batch:TagResource", JOB, each) for each in ({}, tags("Request", "dev")))
    queue = JOB.replace("job/1", f"job-queue/{company.result['pools']['gpu']['queue']}")
    assert allows(policy, "batch:TagResource", queue, tags("Request", "prod"))
    assert not allows(policy, "batch:TagResource", queue.replace("-gpu-", "-theirs-"), tags("Request", "prod"))
    assert allows(policy, "ecr:GetAuthorizationToken", "*")


def test_a_user_asks_iam_about_no_other_user(company):
    policy = json.loads(company.one("Policy", "submitter")["policy"].replace("${aws:username}", "anna"))
    users = [f"arn:aws:iam::{ACCOUNT}:user/{name}" for name in ("anna", "ml/anna", "joanna")]
    assert [allows(policy, "iam:SimulatePrincipalPolicy", user) for user in users] == [True, True, False]


def test_builders_cannot_ask_for_privileged_and_the_fleet_reads_no_parameter(company):
    policy = company.one("Policy", "image-builder").json("policy")
    definition = JOB.replace("job/1", f"job-definition/{company.result['pools']['gpu']['jobDefinition']}-image-1")
    for context, allowed in (({}, True), ({"batch:Privileged": "false"}, True), ({"batch:Privileged": "true"}, False)):
        assert allows(policy, "batch:RegisterJobDefinition", definition, context) == allowed
    own = company.one("RolePolicy", "fleet-instance").json("policy")["Statement"]
    with_aws_policy = {"Statement": [*own, {"Effect": "Allow", "Action": "ssm:*", "Resource": "*"}]}
    assert not allows(with_aws_policy, "ssm:GetParameter", f"arn:aws:ssm:{REGION}:{ACCOUNT}:parameter/secret")
    assert allows(with_aws_policy, "ssm:GetParameter", f"arn:aws:ssm:{REGION}::parameter/aws/service/public")


def test_grants_of_many_buckets_fit_or_are_named(warnings):
    def submitter(count):
        deployed = pool(access={"read": [f"s3://bucket-{n}/folder-{n}/" for n in range(count)]})
        return deployed.one("Policy", "submitter").json("policy")

    assert allows(submitter(10), "s3:GetObject", "arn:aws:s3:::bucket-9/folder-9/a") and not warnings
    assert not allows(submitter(30), "s3:GetObject", "arn:aws:s3:::bucket-9/folder-9/a") and "no room" in warnings[0]
    with pytest.raises(ry.SettingsError, match=r"pools.a.access makes a policy of"):
        submitter(80)


@pytest.mark.parametrize("name", ["rankyard-jobs.json", "out/old/rankyard-sweep.json", "a/rankyard-notified.json"])
def test_a_programs_file_is_kept_under_a_name_that_its_role_may_write(name):
    policy = json.loads(document(job_statements("bucket", Account("1", "us-east-1"))))
    assert not allows(policy, "s3:PutObject", f"arn:aws:s3:::bucket/runs/r/{name}")
    assert allows(policy, "s3:PutObject", f"arn:aws:s3:::bucket/runs/r/{stored_name(name)}")
