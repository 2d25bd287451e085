"""__main__.py with the committed stacks. A resource's URN is a promise: a new one replaces the resource."""

import json
from itertools import pairwise
from pathlib import Path

import pytest

from rankyard.components import SettingsError
from rankyard.runner.outputs import StackOutputs
from tests.support.iam import allows
from tests.support.pulumi_mocks import ACCOUNT, DIGEST, REGION, committed_config, committed_stack, deploy_stack


@pytest.fixture(scope="module")
def stacks():
    return {name: committed_stack(name) for name in ("dev", "prod")}


def dev_with(**pools):
    config = committed_config("dev")
    return deploy_stack(config | {"pools": config["pools"] | pools})


def on_aws(deployed):
    return [resource for resource in deployed.resources if resource.type.startswith("aws:")]


@pytest.mark.parametrize("name", ["dev", "prod"])
def test_the_urns_are_those_that_were_promised(name):
    config = committed_config(name)
    if "service" in config:  # With a model it also has its scaling.
        config["service"]["model"] = None
    promised = Path(__file__).with_name(f"urns-{name}.txt").read_text().splitlines()
    assert sorted(resource.urn for resource in deploy_stack(config, stack=name).resources) == promised


def test_the_load_balancer_answers_to_the_urns_that_it_had_in_its_service(stacks):
    former = {
        urn for each in on_aws(stacks["prod"]) if "http" in each.name for urn in each.former_urns if urn != each.urn
    }
    within = "urn:pulumi:prod::rankyard::rankyard:index:Service$rankyard:index:LoadBalancer$aws:"
    kinds = ("ec2/securityGroup:SecurityGroup", "lb/listener:Listener", "lb/loadBalancer:LoadBalancer")
    assert former == {f"{within}{kind}::rankyard-prod-service-http" for kind in kinds}


def test_aws_is_asked_each_thing_once(stacks):
    asked = [json.dumps(each, sort_keys=True) for each in stacks["prod"].look_ups]
    assert len(asked) == len(set(asked)) <= 25


def test_components_register_their_inputs_and_no_code_stands_in_the_state(stacks):
    pool = stacks["prod"].one("BatchPool", "gpu")
    assert pool["settings"]["instanceType"] == "g5.12xlarge" and pool["tags"]["rankyard:stack"] == "prod"
    assert [
        each.name for each in stacks["prod"].resources if each.type.startswith("rankyard") and not each.inputs
    ] == []
    code = [each for each in stacks["prod"].all("BucketObjectv2") if not each["key"].endswith(".json")]
    assert [each.inputs.keys() & {"source", "content", "contentBase64"} for each in code] == [{"source"}] * 2


def test_prod_is_safe_as_shipped_and_starts_no_instance_until_it_has_a_model(stacks):
    prod, outputs = stacks["prod"], StackOutputs.parse(stacks["prod"].result, "the exports")
    assert prod.one("Bucket").request.protect and outputs.limits.timeout.max and outputs.alerts_topic_arn
    assert (prod.one("ecs/service:Service")["desiredCount"], prod.one("Group")["minSize"]) == (0, 0)
    assert prod.all("Target") == [] and stacks["dev"].result["limits"]["timeout"]["max"]


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_the_long_program_of_an_earlier_release_makes_the_same_resources(release):
    config = {key: value for key, value in committed_config("dev").items() if key != "limits"}
    long = deploy_stack(config, Path(__file__).parents[1] / f"promises/{release}/main.py.txt")
    short = deploy_stack(config)
    assert long.result | {"network": short.result["network"]} == short.result
    for made in (long, short):
        next(each for each in made.all("BucketObjectv2") if "content" in each.inputs).inputs.pop("content")
    assert {each.urn: each.inputs for each in long.resources} == {each.urn: each.inputs for each in short.resources}


@pytest.mark.parametrize("setting", [{"protect": True}, {"hardened": True}, {"network": {"nat": "none"}}])
def test_a_long_program_refuses_what_it_would_ignore(setting):
    with pytest.raises(SettingsError, match="would ignore it"):
        deploy_stack(setting, Path(__file__).parents[1] / "promises/0.2/main.py.txt")


def test_the_exports_and_the_published_outputs_are_the_same(stacks):
    for name, deployed in stacks.items():
        published = next(found for found in deployed.all("BucketObjectv2") if found["key"].endswith("outputs.json"))
        outputs = StackOutputs.parse(deployed.result, "the exports")
        assert StackOutputs.parse(published.json("content"), "the bucket") == outputs
        pointer = next(found for found in deployed.all("Parameter") if found.name == f"rankyard-{name}")
        assert pointer["name"] == f"/rankyard/rankyard/{name}/outputs"
        assert pointer["insecureValue"] == f"s3://{outputs.bucket}/{published['key']}"
        assert all(pool.image == f"{outputs.registry}@{DIGEST}" for pool in outputs.pools.values())


def test_dev_idles_with_no_instances_and_suits_a_new_accounts_quota(stacks):
    outputs = StackOutputs.parse(stacks["dev"].result, "the exports")
    assert (outputs.default_pool, outputs.service, stacks["dev"].all("Group")) == ("cpu", None, [])
    assert 2 * outputs.pools["cpu"].node.vcpus <= 5 and outputs.pools["gpu"].node.gpus == 1
    assert {found["computeResources"]["minVcpus"] for found in stacks["dev"].all("ComputeEnvironment")} == {0}


def test_prod_has_the_whole_shape_with_200_gib_roots(stacks):
    outputs = StackOutputs.parse(stacks["prod"].result, "the exports")
    assert outputs.cluster.name and outputs.service.url and outputs.service.queue_url
    roots = [
        template["blockDeviceMappings"][0]["ebs"]["volumeSize"] for template in stacks["prod"].all("LaunchTemplate")
    ]
    assert roots == [200] * 3


def test_two_stacks_choose_no_name_in_common(stacks):
    dev, prod = ({r["name"] for r in on_aws(deployed) if "name" in r.inputs} for deployed in stacks.values())
    assert dev and not dev & prod


def test_the_longest_names_fit_iam():
    pools = {"a" * 20: {"instanceType": "m6i.large"}}
    deployed = deploy_stack({"pools": pools}, stack="My.Very_Long-Feature-Branch-Name")
    assert max(len(r.name) for r in deployed.resources if r.type == "aws:iam/role:Role") + len("-1234567") <= 64
    assert deployed.one("Bucket").name == "rankyard-my-very-long-fe-runs"


def test_identical_images_are_built_once():
    deployed = dev_with(
        second={"instanceType": "g5.xlarge"},
        own={"instanceType": "g5.xlarge", "image": {"buildArgs": {"A": "1", "B": "2"}}},
        same={"instanceType": "g5.xlarge", "image": {"buildArgs": {"B": "2", "A": "1"}}},
    )
    built = [r for r in deployed.resources if r.type == "docker:index/image:Image"]
    assert [r.name.split("-")[2] for r in built] == ["cpu", "gpu", "gpu"]
    assert all(earlier.urn in later.request.dependencies for earlier, later in pairwise(built)), "one build at a time"


def test_another_zone_changes_only_that_pools_compute_environment(stacks):
    before = {resource.urn: resource.inputs for resource in stacks["dev"].resources}
    moved = dev_with(gpu=committed_config("dev")["pools"]["gpu"] | {"zone": "us-east-1c"})
    changed = {(r.type.rpartition(":")[2], r.name) for r in on_aws(moved) if r.inputs != before[r.urn]}
    assert changed == {("ComputeEnvironment", "rankyard-dev-gpu"), ("BucketObjectv2", "rankyard-dev")}


def test_pools_share_one_file_system():
    wants = {"instanceType": "m6i.large", "sharedFolder": True}
    deployed = dev_with(a=wants, b=wants)
    assert len(deployed.all("FileSystem")) == 1
    folders = {name: pool.get("sharedFolder") for name, pool in deployed.result["pools"].items()}
    assert folders == {"a": "/shared", "b": "/shared", "cpu": None, "gpu": None}
    own = deploy_stack({"pools": {"a": wants}, "sharedFileSystemId": "fs-0abc"})
    assert not own.all("FileSystem") and "fs-0abc" in own.one("JobDefinition")["nodeProperties"]


def test_a_submitter_cannot_delete_or_overwrite_results(stacks):
    policy = stacks["dev"].one("Policy", "submitter").json("policy")
    bucket = f"arn:aws:s3:::{stacks['dev'].result['bucket']}"
    assert allows(policy, "s3:PutObject", f"{bucket}/runs/a/run.json")
    for key in (
        "runs/a/model/model.safetensors",
        "runs/a/checkpoints/step-1/run.json",
        "stack/x",
        "prepared/x",
        "models/x/y",
    ):
        assert allows(policy, "s3:GetObject", f"{bucket}/{key}")
        assert not any(allows(policy, f"s3:{verb}Object", f"{bucket}/{key}") for verb in ("Put", "Delete"))
    assert not allows(policy, "batch:SubmitJob", f"arn:aws:batch:{REGION}:{ACCOUNT}:job-queue/another")
    assert not allows(policy, "iam:PassRole", stacks["dev"].result["pools"]["gpu"]["jobRoleArn"])


def test_an_image_builder_may_pass_the_pools_roles_but_not_redefine_the_pool(stacks):
    policy, pool = stacks["dev"].one("Policy", "image-builder").json("policy"), stacks["dev"].result["pools"]["gpu"]
    definition = f"arn:aws:batch:{REGION}:{ACCOUNT}:job-definition/{pool['jobDefinition']}"
    assert allows(policy, "batch:RegisterJobDefinition", f"{definition}-image-abc")
    assert not allows(policy, "batch:RegisterJobDefinition", definition)
    for role in (pool["jobRoleArn"], pool["executionRoleArn"]):
        assert allows(policy, "iam:PassRole", role, {"iam:PassedToService": "batch.amazonaws.com"})
        assert not allows(policy, "iam:PassRole", role, {"iam:PassedToService": "ec2.amazonaws.com"})


def test_the_buckets_key_is_granted_to_jobs_and_through_s3_to_submitters():
    key = f"arn:aws:kms:{REGION}:{ACCOUNT}:key/runs"
    deployed = deploy_stack(committed_config("dev") | {"storage": {"kmsKey": key}})
    assert allows(deployed.one("RolePolicy", "gpu-job").json("policy"), "kms:GenerateDataKey", key)
    submitter = deployed.one("Policy", "submitter").json("policy")
    assert allows(submitter, "kms:Decrypt", key, {"kms:ViaService": f"s3.{REGION}.amazonaws.com"})
    assert not allows(submitter, "kms:Decrypt", key, {"kms:ViaService": f"secretsmanager.{REGION}.amazonaws.com"})


def test_the_policies_of_a_dozen_pools_fit_iams_limit():
    deployed = deploy_stack({"pools": {f"pool-{n}": {"instanceType": "m6i.large"} for n in range(12)}})
    assert max(len(json.dumps(p.json("policy"), separators=(",", ":"))) for p in deployed.all("Policy")) <= 6144
    with pytest.raises(SettingsError, match="30 pools make a policy of about"):
        deploy_stack({"pools": {f"pool-{n}": {"instanceType": "m6i.large"} for n in range(30)}})
