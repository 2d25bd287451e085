"""What a platform engineer asks of a stack: its network, its safeguards, and refusals before anything is made."""

import json
import os
from pathlib import Path

import pulumi
import pulumi_aws as aws
import pytest

from rankyard import components as ry
from rankyard.components import SettingsError
from rankyard.components.iam.role import Role
from tests.support import pulumi_mocks as mocks
from tests.support.iam import allows
from tests.support.pulumi_mocks import ACCOUNT, ECR_HOST, OWN_VPC, REGION, ZONES, as_deployed, deploy, deploy_stack

IMAGE = f"{ECR_HOST}/mine@sha256:{'0' * 64}"
POOL = {"instanceType": "m6i.large", "image": IMAGE}
SERVING = {"fleet": {}, "service": {"model": "none", "image": IMAGE, "loadBalancer": {}, "queue": {}}}
WHOLE = {"pools": {"a": POOL | {"sharedFolder": True}}, **SERVING}


def denies(policy, action, resource):
    """Even to someone whom IAM allows everything."""
    statements = [{"Resource": "*"} | each if "NotResource" not in each else each for each in policy["Statement"]]
    return not allows(
        {"Statement": [*statements, {"Effect": "Allow", "Action": "*", "Resource": "*"}]}, action, resource
    )


def test_a_nat_gateway_in_each_zone_adds_to_the_single_one():
    single, each = (deploy_stack({"network": {"nat": nat}}) for nat in ("single", "perZone"))
    assert {made.urn for made in single.resources} < {made.urn for made in each.resources}
    for zone in ZONES:
        table = each.one("RouteTableAssociation", f"private-{zone[-1]}")["routeTableId"]
        [route] = [route for route in each.all("Route") if route["routeTableId"] == table]
        [gateway] = [nat for nat in each.all("NatGateway") if f"{nat.name}-id" == route["natGatewayId"]]
        assert gateway["subnetId"] == f"rankyard-dev-public-{zone[-1]}-id"
        assert table in each.one("VpcEndpoint")["routeTableIds"]


def test_with_no_nat_there_is_an_endpoint_for_each_service_that_the_stack_uses():
    def endpoints(config):
        made = deploy_stack(config | {"network": {"nat": "none"}})
        assert made.all("NatGateway") == made.all("Eip") == made.all("Route", "private") == []
        return made, {each["serviceName"].partition(f"{REGION}.")[2] for each in made.all("VpcEndpoint")}

    made, for_jobs = endpoints({"pools": {"a": POOL | {"shell": True}}})
    _, for_serving = endpoints(SERVING)
    assert (for_jobs - for_serving, for_serving - for_jobs) == ({"batch", "ssmmessages"}, {"sqs"})
    assert {"ecr.dkr", "logs", "s3", "secretsmanager", "ssm"} <= for_jobs
    assert made.one("VpcEndpoint", "ecs-agent").urn in made.one("ComputeEnvironment").request.dependencies


def test_with_no_nat_nothing_may_come_from_the_internet():
    config = {"network": {"nat": "none"}, "pools": {"a": POOL | {"image": "ghcr.io/a/b:1"}}, "fleet": {}, "service": {}}
    with pytest.raises(SettingsError, match=r"(?s)service.model is on the hub.*pools.a.image is not in this region"):
        deploy_stack(config)


def test_a_vpc_with_no_way_out_has_each_missing_endpoint_named(monkeypatch):
    def endpoint(args):
        if args["serviceName"].endswith(("sqs", "ssm", "batch", "secretsmanager")):
            raise LookupError("no results")
        return {}

    monkeypatch.setattr("pulumi.log.warn", (said := []).append)
    network = {"vpcId": OWN_VPC, "privateSubnetIds": ["subnet-0a", "subnet-0b"]}
    look_ups = {"getRouteTable": lambda _: {"routes": []}, "getVpcEndpoint": endpoint}
    deploy_stack(WHOLE | {"network": network}, look_ups=look_ups)
    assert said and all(each.endswith("endpoints for secretsmanager, ssm, batch, sqs.") for each in said)


def test_the_outputs_give_a_network_that_another_stack_takes_as_it_is():
    outputs = deploy_stack(WHOLE).result
    assert outputs["network"]["vpcId"] == "rankyard-dev-id" and len(outputs["network"]["privateSubnetIds"]) == 3
    assert outputs["network"].keys() < {field.alias for field in ry.NetworkSettings.model_fields.values()}
    service = outputs["service"]
    assert service["securityGroupIds"] == ["rankyard-dev-service-id"] and ":listener/" in service["listenerArn"]
    assert service["loadBalancerSecurityGroupIds"] == ["rankyard-dev-service-http-id"]
    assert outputs["cluster"]["securityGroupId"] == "rankyard-dev-fleet-id"


def test_protect_guards_each_store_and_the_load_balancer_against_pulumi_and_the_console():
    plain, made = deploy_stack(WHOLE), deploy_stack(WHOLE | {"protect": True})
    assert [each.name for each in plain.resources if each.request.protect] == []
    kinds = ("Bucket", "Repository", "FileSystem", "Queue", "lb/loadBalancer:LoadBalancer")
    assert [each.request.protect for kind in kinds for each in made.all(kind)] == [True] * 6
    assert made.one("lb/loadBalancer:LoadBalancer")["enableDeletionProtection"] and made.all("BackupPolicy")
    bucket, policy = f"arn:aws:s3:::{made.result['bucket']}", made.one("BucketPolicy").json("policy")
    assert denies(policy, "s3:DeleteBucket", bucket) and denies(policy, "s3:DeleteObjectVersion", f"{bucket}/runs/a")
    assert not denies(policy, "s3:DeleteObject", f"{bucket}/runs/a")
    assert not denies(policy, "s3:DeleteObjectVersion", f"{bucket}/stack/code.zip")
    assert denies(made.one("RepositoryPolicy").json("policy"), "ecr:DeleteRepository", "any")
    assert all(denies(queue.json("policy"), "sqs:DeleteQueue", "any") for queue in made.all("Queue"))
    for queue in plain.all("Queue"):
        [statement] = queue.json("policy")["Statement"]
        assert (statement["Effect"], statement["Condition"]) == ("Deny", {"Bool": {"aws:SecureTransport": "false"}})
    with pytest.raises(SettingsError, match="protect and deleteData are both true"):
        deploy_stack({"protect": True, "deleteData": True})


def test_hardened_logs_and_encrypts_everything_with_one_key_that_the_roles_may_use():
    made = deploy_stack(WHOLE | {"hardened": True})
    key, logs = f"arn:aws:kms:{REGION}:{ACCOUNT}:key/rankyard-dev-1234567", "rankyard-dev-logs-1234567"
    encryption = made.one("BucketServerSideEncryptionConfiguration", "runs")["rules"][0]
    assert {
        encryption["applyServerSideEncryptionByDefault"]["kmsMasterKeyId"],
        made.one("Repository")["encryptionConfigurations"][0]["kmsKey"],
        made.one("FileSystem")["kmsKeyId"],
        made.one("LogGroup")["kmsKeyId"],
        *(queue["kmsMasterKeyId"] for queue in made.all("Queue")),
    } == {key}
    assert made.one("Key").request.retainOnDelete and made.one("Repository")["imageTagMutability"].startswith(
        "IMMUTABLE"
    )
    assert made.one("FlowLog")["logDestination"] == f"arn:aws:s3:::{logs}"
    assert made.one("BucketLogging")["targetBucket"] == logs
    assert made.one("lb/loadBalancer:LoadBalancer")["accessLogs"] == {"bucket": logs, "enabled": True}
    for role in ("a-job", "service-task"):
        assert allows(made.one("RolePolicy", role).json("policy"), "kms:Decrypt", key)
    for person, service in (("submitter", "s3"), ("operator", "sqs")):
        through = {"kms:ViaService": f"{service}.{REGION}.amazonaws.com"}
        assert allows(made.one("Policy", person).json("policy"), "kms:GenerateDataKey", key, through)

    assert deploy_stack(WHOLE | {"hardened": True}, look_ups=as_deployed(made)).result == made.result
    with pytest.raises(SettingsError, match="the runs so far stay encrypted with that"):
        deploy_stack(WHOLE, look_ups=as_deployed(made))
    assert deploy_stack({"hardened": True, "storage": {"kmsKey": key}}).all("Key") == []


def test_a_bucket_that_was_deleted_by_hand_is_not_made_again_unasked():
    before = deploy_stack({})
    gone = as_deployed(before) | {"getBucket": mocks.LOOK_UPS["getBucket"]}
    with pytest.raises(SettingsError, match="was deleted outside Pulumi, and its runs and models are gone"):
        deploy_stack({}, look_ups=gone)
    assert deploy_stack({"leaveBehind": [before.result["bucket"]]}, look_ups=gone).all("Bucket")


def forbidden(_):
    raise LookupError("operation error S3: HeadBucket, https response error StatusCode: 403, Forbidden")


@pytest.mark.parametrize(
    ("config", "look_ups", "message"),
    [
        ({"storage": {"name": "my-runs"}}, {}, "storage.name is my-runs, but a bucket has that name already"),
        ({"storage": {"name": "theirs"}}, {"getBucket": forbidden}, "a bucket has that name already"),
        ({"registry": {"name": "mine"}}, {}, "registry.name is mine, but a repository has that name already"),
        (
            {"storage": {"name": "far", "existing": True}},
            {"getBucket": lambda _: {"bucketRegion": "eu-west-1"}},
            "that bucket is in another region, eu-west-1",
        ),
        ({"alerts": {"topicArn": f"arn:aws:sns:eu-west-1:{ACCOUNT}:t"}}, {}, "alerts.topicArn is in eu-west-1"),
        ({"alerts": {"topicArn": f"arn:aws:sns:{REGION}:{'9' * 12}:t"}, "budget": 5}, {}, "only a topic in its own"),
    ],
)
def test_what_would_fail_halfway_through_is_refused_first(config, look_ups, message):
    with pytest.raises(SettingsError, match=message):
        deploy_stack(config, look_ups=look_ups)


def test_a_name_is_the_stacks_own_even_if_its_first_deploy_failed_just_after_making_the_store():
    config = {"storage": {"name": "my-runs"}, "registry": {"name": "mine"}}
    first = deploy_stack(
        config,
        look_ups={
            "getBucket": lambda _: mocks.LOOK_UPS["getBucket"]({"bucket": ""}),
            "getRepositories": lambda _: {"names": []},
        },
    )
    claims = first.all("Parameter", "-name")
    stores = (first.one("Bucket"), first.one("Repository"))
    assert all(any(claim.urn in store.request.dependencies for claim in claims) for store in stores)
    assert deploy_stack(config, look_ups=as_deployed(mocks.Deployment(claims))).result["bucket"] == "my-runs"


def test_a_pool_stays_in_its_zone_when_an_earlier_one_begins_to_offer_its_type(monkeypatch):
    config = {"pools": {"a": POOL | {"instanceType": "p4d.24xlarge"}}}
    before = deploy_stack(config)
    monkeypatch.setattr(mocks.INSTANCE_TYPES["p4d.24xlarge"], "zones", tuple(ZONES))
    zones = [deploy_stack(config, look_ups=each).result["pools"]["a"]["zone"] for each in ({}, as_deployed(before))]
    assert zones == [ZONES[0], before.result["pools"]["a"]["zone"]] == ZONES[:2]


def test_a_users_topic_may_have_a_key_and_credits_do_not_silence_the_budget():
    topic = f"arn:aws:sns:{REGION}:{ACCOUNT}:mine"
    made = deploy_stack(
        {"pools": {"a": POOL}, "alerts": {"topicArn": topic}, "budget": 5, "tags": {"Équipe": "Zürich"}}
    )
    policy = made.one("RolePolicy", "controller").json("policy")
    by = {name: {"kms:ViaService": f"{name}.{REGION}.amazonaws.com"} for name in ("sns", "s3")}
    assert [allows(policy, "kms:GenerateDataKey", "any", each) for each in by.values()] == [True, False]
    assert made.one("Budget")["costTypes"]["includeCredit"] is False
    assert "costFilters" not in made.one("Budget").inputs  # By a tag, it would count nothing until that is activated.
    assert made.one("Bucket")["tags"]["Équipe"] == "Zürich"


@pytest.mark.parametrize("where", ["pool", "service", "command"])
def test_a_secret_output_is_refused_where_it_would_stand_in_plain_text(where):
    def program():
        secret, placed = pulumi.Output.secret("hunter2"), {"vpc_id": OWN_VPC, "subnets": ["subnet-0a"]}
        placed |= {"image": IMAGE, "bucket": "runs", "log_group": "logs"}
        if where == "pool":
            settings = ry.PoolSettings(instance_type="m6i.large", environment={"A": secret})
            return ry.BatchPool("p", settings, **placed).job_definition.urn
        given = {"environment": {"A": secret}} if where == "service" else {"command": ["serve", secret]}
        placed |= {"cluster_name": "c", "capacity_provider": "c", "fleet": ry.FleetSettings()}
        return ry.Service("s", ry.ServiceSettings(**given), **placed).task_definition.urn

    with pytest.raises(SettingsError, match=r"holds a Pulumi secret.*name it under `secrets`"):
        deploy(program)


def test_removing_a_policy_that_is_an_output_detaches_that_one():
    def attached(*names):
        arns = (f"arn:aws:iam::{ACCOUNT}:policy/{name}" for name in names)
        made = deploy(lambda: Role("r", "ec2", policy_arns=list(map(pulumi.Output.from_input, arns))).arn)
        return {each["policyArn"][-1]: each for each in made.all("RolePolicyAttachment")}

    both = attached("a", "b")
    assert attached("b")["b"].urn == both["b"].urn and next(both["b"].former_urns).endswith("::r-policy-1")


def test_images_ask_the_registrys_provider_for_their_token():
    def program():
        opts = pulumi.ResourceOptions(provider=aws.Provider("far", region="eu-west-1"))
        return ry.Images("i", ry.Registry("r", opts=opts)).reference(ry.ImageSettings(), "cpu")

    assert ["::far::" in provider for name, _, provider in deploy(program).look_ups if "Token" in name] == [True]


def test_a_shared_folders_targets_are_previewed_before_its_subnets_exist():
    def program():
        subnets = pulumi.Output.from_input(pulumi.output.UNKNOWN)
        return ry.SharedFolder("f", vpc_id=OWN_VPC, subnets=subnets).urn

    assert sorted(each.name for each in deploy(program, preview=True).all("MountTarget")) == [f"f-{z}" for z in ZONES]


def test_a_preview_leaves_the_context_of_a_running_build_alone_and_shows_it_to_nobody(tmp_path, monkeypatch):
    def context():
        made = deploy(lambda: ry.Image("i", ry.ImageSettings(context="app"), repository_url=ECR_HOST).reference)
        return Path(made.one("Image")["build"]["context"])

    monkeypatch.chdir(tmp_path)
    Path("app").mkdir()
    Path("app/Dockerfile").write_text("FROM scratch")
    first = context()
    written = (first / "Dockerfile").stat()
    assert context() == first and (first / "Dockerfile").stat() == written
    Path("app/Dockerfile").write_text("FROM other")
    assert context() != first and (first / "Dockerfile").read_text() == "FROM scratch"
    assert Path(".rankyard/images").stat().st_mode & 0o077 == 0
    os.utime(first.parent, (0, 0))
    assert context().exists() and not first.exists()


def test_the_program_merges_its_settings_over_those_that_it_extends_and_the_projects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Pulumi.yaml").write_text("name: rankyard\nconfig: {tags: {value: {team: ml}}}")
    dev = {"rankyard:pools": {"a": POOL, "b": POOL}, "rankyard:mine": 1}
    Path("Pulumi.dev.yaml").write_text(json.dumps({"config": dev}))
    own = {"extends": "dev", "pools": {"a": {"maxNodes": 5}, "b": None}, "tags": {"env": "pr"}}
    outputs = deploy_stack(own, stack="pr").result
    assert {name: pool["maxNodes"] for name, pool in outputs["pools"].items()} == {"a": 5}
    assert outputs["tags"].items() >= {"team": "ml", "env": "pr"}.items()
    Path("Pulumi.dev.yaml").write_text("config: {rankyard:tags: {python: 3.10}}")
    with pytest.raises(SettingsError, match=r'Put it in quotes: "3\.10"'):
        deploy_stack({"extends": "dev"}, stack="pr")
