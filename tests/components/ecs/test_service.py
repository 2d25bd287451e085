"""The service with its load balancer and queue, in a whole stack on Pulumi's mocks."""

import hashlib
import json

import pulumi
import pytest

from rankyard.components import SettingsError
from rankyard.runner.contract.run.record import new_run_id
from tests.support import pulumi_mocks as mocks
from tests.support.iam import allows
from tests.support.pulumi_mocks import ACCOUNT, DIGEST, OWN_VPC, REGION, deploy_stack

STEPS = {"steps": [{"messages": 150 * step, "tasks": step + 1} for step in range(4)]}
CERTIFICATE = f"arn:aws:acm:{REGION}:{ACCOUNT}:certificate/abc"
LISTENER = f"arn:aws:elasticloadbalancing:{REGION}:{ACCOUNT}:listener/app/mine/1/2"
SECRET = f"arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:token-AbCdEf"
OWN_NETWORK = {"vpcId": OWN_VPC, "privateSubnetIds": ["subnet-0a", "subnet-0b"]}
BALANCER = {"vpcId": OWN_VPC, "subnets": ["subnet-0a", "subnet-1b"], "securityGroups": ["sg-0b"], "dnsName": "mine.aws"}
LOOK_UPS = {
    "getListener": lambda _: {"arn": LISTENER, "loadBalancerArn": "arn:mine", "protocol": "HTTPS", "port": 8443},
    "getLoadBalancer": lambda _: BALANCER,
    "getQueues": lambda _: {"queueUrls": ["https://sqs/1/mine"]},
    "getQueue": lambda _: {"name": "mine", "url": "https://sqs/1/mine", "arn": "arn:mine"},
    "getSecrets": lambda _: {"names": ["token"]},
    "getSecret": lambda _: {"arn": SECRET},
}


def stack(fleet=None, network=None, outputs=None, look_ups=None, **service):
    config = {"fleet": fleet or {"maxInstances": 8}, "service": service, "network": network or {}}
    return deploy_stack(config, look_ups=LOOK_UPS | (look_ups or {}), outputs=outputs)


def container(deployment):
    [found] = deployment.one("TaskDefinition").json("containerDefinitions")
    return found


def service_of(deployment):
    return deployment.one("ecs/service:Service")


def stored(deployment, address):
    [found] = [o for o in deployment.all("BucketObjectv2") if address == f"s3://{o['bucket']}/{o['key']}"]
    assert found.request.retainOnDelete, "a rollback starts from the bundle before"
    return found.inputs.get("source") or found["content"].encode()


def spec(deployment):
    *_, address, sha256 = container(deployment)["command"]
    assert hashlib.sha256(stored(deployment, address)).hexdigest() == sha256
    return json.loads(stored(deployment, address))


@pytest.fixture(scope="module")
def whole():
    return stack(loadBalancer={}, queue={}, scaling=STEPS)


def test_the_default_task_is_our_server_on_one_gpu(whole):
    task, exported = container(whole), whole.result["service"]
    assert task["image"].endswith(f"@{DIGEST}")
    assert (task["resourceRequirements"], task["cpu"], task["memory"]) == ([{"type": "GPU", "value": "1"}], 4096, 14745)
    assert task["logConfiguration"]["options"]["awslogs-group"] == whole.result["logGroup"]
    assert {"name": "AWS_DEFAULT_REGION", "value": REGION} in task["environment"]
    assert whole.one("TaskDefinition")["networkMode"] == "awsvpc"
    given = spec(whole)
    assert given["model"] == "google-bert/bert-base-uncased@86b5e0934494bd15c9632b12f734a8a67f723594"
    assert (given["queue_url"], given["results_prefix"]) == (exported["queueUrl"], exported["resultsPrefix"])
    assert hashlib.sha256(stored(whole, given["code"]["address"])).hexdigest() == given["code"]["sha256"]


def test_another_model_or_image_digest_rolls_the_service(whole):
    checkpoint = f"{new_run_id('mlm')}/checkpoints/step-5"
    trained = stack(model=checkpoint, loadBalancer={}, queue={}, look_ups=mocks.as_deployed(whole))
    assert spec(trained)["model"] == f"s3://{trained.result['bucket']}/runs/{checkpoint}"
    assert container(trained)["command"] != container(whole)["command"]
    rebuilt = stack(image={"tag": "v1"}, outputs={"Image": {"repoDigest": "repository@sha256:new"}})
    assert container(rebuilt)["image"] == "repository@sha256:new"


def test_the_server_is_told_a_task_and_a_pooling_only_if_they_are_set(whole):
    given = spec(stack(modelTask="embed", modelPooling="cls"))
    assert (given["task"], given["pooling"]) == ("embed", "cls")
    assert (spec(whole)["task"], spec(whole)["pooling"]) == (None, None)


def test_rollouts_keep_capacity_roll_back_and_are_waited_for(whole):
    service = service_of(whole)
    assert (service["deploymentMinimumHealthyPercent"], service["deploymentMaximumPercent"]) == (100, 200)
    assert service["deploymentCircuitBreaker"] == {"enable": True, "rollback": True}
    assert service["waitForSteadyState"] and service.request.customTimeouts.update == "90m"
    assert "launchType" not in service.inputs and service["healthCheckGracePeriodSeconds"] == 600
    assert {whole.one("ListenerRule").urn, whole.one("ClusterCapacityProviders").urn} <= set(
        service.request.dependencies
    )


def test_a_rollback_fails_the_update():
    with pytest.raises(pulumi.RunError, match="went back to web:1"):
        stack(outputs={"Service": {"taskDefinition": "arn:task-definition/web:1"}})


def test_the_task_count_is_left_to_scaling_only_when_there_is_some(whole):
    assert list(service_of(whole).request.ignoreChanges) == ["desiredCount"]
    fixed = service_of(stack(tasks=3))
    assert (fixed["desiredCount"], list(fixed.request.ignoreChanges)) == (3, [])


def test_ecs_exec_and_its_permissions_are_there_only_if_asked_for(whole):
    for made, is_on in ((whole, False), (stack(shell=True), True)):
        assert service_of(made)["enableExecuteCommand"] == is_on
        for action in ("CreateControlChannel", "CreateDataChannel", "OpenControlChannel", "OpenDataChannel"):
            assert allows(made.one("RolePolicy", "task").json("policy"), f"ssmmessages:{action}", "*") == is_on


def test_a_new_load_balancer_is_internal_and_reaches_tasks_only_by_its_rule(whole):
    balancer = whole.one("lb/loadBalancer:LoadBalancer")
    assert balancer["internal"] and all("private" in subnet for subnet in balancer["subnets"])
    [default] = whole.one("Listener")["defaultActions"]
    assert (default["type"], default["fixedResponse"]["statusCode"]) == ("fixed-response", "404")
    assert whole.one("TargetGroup")["targetType"] == "ip"
    groups = {group.name.rpartition("-")[2]: group for group in whole.all("SecurityGroup")}
    assert [(rule["fromPort"], rule["cidrBlocks"]) for rule in groups["http"]["ingress"]] == [(80, ["10.0.0.0/16"])]
    [admitted] = groups["service"]["ingress"]
    assert (admitted["fromPort"], admitted["securityGroups"]) == (8080, balancer["securityGroups"])
    assert whole.result["service"]["url"] == f"http://{whole.result['service']['loadBalancerDnsName']}"


def test_a_public_load_balancer_serves_https_to_the_given_ranges():
    chosen = {"public": True, "certificateArn": CERTIFICATE, "sourceRanges": ["203.0.113.0/24"]}
    made = stack(loadBalancer=chosen | {"hostNames": ["*.example.com", "bert.example.com"]})
    assert all("public" in subnet for subnet in made.one("lb/loadBalancer:LoadBalancer")["subnets"])
    assert (made.one("Listener")["protocol"], made.one("Listener")["certificateArn"]) == ("HTTPS", CERTIFICATE)
    [rule] = made.one("SecurityGroup", "http")["ingress"]
    assert (rule["fromPort"], rule["cidrBlocks"]) == (443, ["203.0.113.0/24"])
    assert made.result["service"]["url"] == "https://bert.example.com"


def test_the_users_listener_and_queue_are_used_and_not_made():
    chosen = {"listenerArn": LISTENER, "hostNames": ["bert.example.com"], "priority": 7, "healthCheck": {"path": "/ok"}}
    made = stack(network=OWN_NETWORK, loadBalancer=chosen, queue={"name": "mine", "existing": True}, scaling=STEPS)
    assert made.all("Listener") == made.all("Queue") == made.all("lb/loadBalancer:LoadBalancer") == []
    rule = made.one("ListenerRule")
    assert (rule["listenerArn"], rule["priority"]) == (LISTENER, 7)
    assert rule["conditions"] == [{"hostHeader": {"values": ["bert.example.com"]}}]
    assert made.one("TargetGroup")["healthCheck"]["path"] == "/ok"
    assert made.one("SecurityGroup", "service")["ingress"][0]["securityGroups"] == ["sg-0b"]
    exported = made.result["service"]
    assert (exported["url"], exported["queueUrl"]) == ("https://bert.example.com:8443", "https://sqs/1/mine")


def test_a_new_queue_sends_failures_to_its_dead_letter_queue(whole):
    dead, main = whole.all("Queue")
    redrive = main.json("redrivePolicy")
    assert redrive["maxReceiveCount"] == 5 and dead.name in redrive["deadLetterTargetArn"]
    assert dead["messageRetentionSeconds"] > main["messageRetentionSeconds"]


def test_the_users_own_container_is_run_as_described():
    made = stack(
        fleet={"instanceType": "g4dn.12xlarge", "maxInstances": 1},
        image="ghcr.io/team/app:v1",
        command=["serve", "a b", "$X", ""],
        port=9000,
        environment={"EMPTY": "", "ON": True, "AWS_REGION": "eu-west-1"},
        secrets={"A": "secretsmanager:token", "B": "ssm:/team/key", "C": f"{SECRET}:field::"},
        gpus=2,
        vcpus=1.5,
        sharedMemoryMiB=512,
        volumes=[
            {"path": "/cache", "hostPath": "/mnt/scratch"},
            {"path": "/data", "fileSystemId": "fs-0a", "readOnly": True},
        ],
        access={"read": ["s3://corpus/a/"]},
    )
    task = container(made)
    assert (task["image"], task["command"]) == (f"ghcr.io/team/app@{DIGEST}", ["serve", "a b", "$X", ""])
    assert (task["cpu"], task["memory"], task["linuxParameters"]["sharedMemorySize"]) == (1536, 88473, 512)
    variables = {item["name"]: item["value"] for item in task["environment"]}
    assert variables.items() >= {"EMPTY": "", "ON": "true", "AWS_REGION": "eu-west-1"}.items()
    assert "healthCheck" not in task and made.all("ServerBundle") == []
    volumes = made.one("TaskDefinition")["volumes"]
    assert [mount["sourceVolume"] for mount in task["mountPoints"]] == [volume["name"] for volume in volumes]

    parameter = f"arn:aws:ssm:{REGION}:{ACCOUNT}:parameter/team/key"
    assert [secret["valueFrom"] for secret in task["secrets"]] == [SECRET, parameter, f"{SECRET}:field::"]
    execution, own = (made.one("RolePolicy", role).json("policy") for role in ("execution", "task"))
    assert [statement["Resource"] for statement in execution["Statement"]] == [[SECRET], [parameter]]
    assert allows(execution, "ssm:GetParameters", parameter) and not allows(own, "ssm:GetParameters", parameter)
    file_system = f"arn:aws:elasticfilesystem:{REGION}:{ACCOUNT}:file-system/fs-0a"
    assert [allows(own, f"elasticfilesystem:Client{right}", file_system) for right in ("Mount", "Write")] == [
        True,
        False,
    ]
    assert [allows(own, "s3:GetObject", f"arn:aws:s3:::corpus/{key}") for key in ("a/1", "b/1")] == [True, False]


def test_the_users_task_role_is_used_as_it_is():
    role = f"arn:aws:iam::{ACCOUNT}:role/mine"
    made = stack(taskRoleArn=role)
    assert made.one("TaskDefinition")["taskRoleArn"] == made.result["service"]["taskRoleArn"] == role
    assert made.all("RolePolicy", "task") == []


def test_a_fleet_alone_exports_its_cluster():
    made = deploy_stack({"fleet": {}})
    assert made.result["service"] is None
    assert made.result["cluster"]["capacityProvider"] == made.one("ClusterCapacityProviders")["capacityProviders"][0]


FEW_INTERFACES = {
    "getInstanceType": lambda args: mocks.LOOK_UPS["getInstanceType"](args) | {"maximumNetworkInterfaces": 3}
}
OWN_LISTENER = {"listenerArn": LISTENER, "hostNames": ["a.example.com"]}
PUBLIC = {"public": True, "certificateArn": CERTIFICATE, "sourceRanges": ["203.0.113.0/24"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fleet": {"maxInstances": 1}}, "fleet.maxInstances is 1, but a rollout runs 2 tasks at once"),
        ({"fleet": {"maxInstances": 7}, "queue": {}, "scaling": STEPS}, "Raise it to 8"),
        (
            {"gpus": 0, "vcpus": 0.25, "memoryMiB": 512, "tasks": 9, "look_ups": FEW_INTERFACES},
            "18 tasks at once, which need 9",
        ),
        ({"memoryMiB": 16384}, "service.memoryMiB is 16384, but a task on g4dn.xlarge can have 14745"),
        ({"gpus": 2, "vcpus": 8}, "2 problems"),
        ({"memoryMiB": 1024, "sharedMemoryMiB": 2048}, "sharedMemoryMiB is 2048"),
        ({"model": "a/b", "command": ["x"]}, "command runs something else"),
        ({"modelTask": "embed", "command": ["x"]}, "your own program runs"),
        ({"modelTask": "embedding"}, "a model's task is one of mlm, "),
        ({"modelTask": "tag", "modelPooling": "cls"}, "modelPooling is for embed"),
        ({"model": "last"}, "a run's whole id"),
        ({"model": "./model"}, "For a folder, use `rankyard service deploy`"),
        ({"secrets": {"A": "secretsmanager:tok"}}, "no such secret"),
        ({"token": "secretsmanager:tok"}, "service.token is secretsmanager:tok, but there is no such secret"),
        ({"token": "secretsmanager:token", "command": ["x"]}, "it would guard nothing"),
        ({"token": "hunter2"}, "a secret is named, not written here"),
        ({"scaling": STEPS}, "there is no queue"),
        ({"queue": {"name": "min", "existing": True}}, "no such queue"),
        ({"loadBalancer": {"public": True, "certificateArn": CERTIFICATE}}, "Set both certificateArn and sourceRanges"),
        (
            {"loadBalancer": {"public": True, "sourceRanges": ["10.0.0.0/8"]}},
            "Set both certificateArn and sourceRanges",
        ),
        ({"loadBalancer": PUBLIC, "network": OWN_NETWORK}, "Add one to network.publicSubnetIds"),
        ({"loadBalancer": PUBLIC, "network": {"cidr": "10.0.0.0/20"}}, "too few addresses"),
        ({"loadBalancer": {"listenerArn": LISTENER}}, "would take all of your listener's requests"),
        ({"loadBalancer": OWN_LISTENER}, f"is in {OWN_VPC}, but the tasks are not"),
        ({"loadBalancer": {"healthCheck": {"interval": 5}}}, "must be less than interval"),
        ({"loadBalancer": {"hostName": []}}, "Did you mean hostNames?"),
    ],
)
def test_a_service_that_could_not_work_is_refused(settings, message):
    with pytest.raises(SettingsError) as refusal:
        stack(**settings)
    assert message in str(refusal.value)


def test_a_service_needs_a_fleet():
    with pytest.raises(SettingsError, match="no instances to run on"):
        deploy_stack({"service": {}})
