"""The network, registry, image, storage and shared folder, each used alone."""

import itertools
from ipaddress import IPv4Network
from pathlib import Path

import pulumi
import pytest
from pulumi.runtime.rpc import is_rpc_secret

from rankyard import components as ry
from rankyard.components.vpc.network_settings import subnet_ranges
from tests.support.pulumi_mocks import DIGEST, ECR_HOST, OWN_VPC, ZONES, deploy


def test_a_new_vpc_has_private_subnets_one_nat_gateway_and_an_s3_endpoint():
    deployed = deploy(lambda: dict(ry.Network("net").private_subnets))
    assert deployed.result == {zone: f"net-private-{zone[-1]}-id" for zone in ZONES}
    assert deployed.one("Vpc")["enableDnsHostnames"] and deployed.one("Vpc")["enableDnsSupport"]
    assert deployed.one("NatGateway")["subnetId"] == "net-public-a-id"
    assert deployed.one("Route", "private")["natGatewayId"] == "net-id"
    assert {link["routeTableId"] for link in deployed.all("RouteTableAssociation", "private")} == {"net-private-id"}
    assert deployed.one("VpcEndpoint")["routeTableIds"] == ["net-private-id"]


@pytest.mark.parametrize("cidr", ["10.0.0.0/16", "172.20.16.0/20"])
def test_subnets_fit_the_vpc_and_never_overlap(cidr):
    vpc = IPv4Network(cidr)
    ranges = [IPv4Network(block) for letter in "abcdefgh" for block in subnet_ranges(vpc, f"us-east-1{letter}")]
    assert all(block.subnet_of(vpc) and block.prefixlen <= 28 for block in ranges)
    assert not any(one.overlaps(other) for one, other in itertools.combinations(ranges, 2))


def test_the_users_own_network_is_only_looked_up():
    settings = ry.NetworkSettings(vpc_id=OWN_VPC, private_subnet_ids=["subnet-0b", "subnet-0a"])
    deployed = deploy(lambda: dict(ry.Network("net", settings).private_subnets))
    assert deployed.result == {"us-east-1a": "subnet-0a", "us-east-1b": "subnet-0b"}
    assert [resource.type for resource in deployed.resources if resource.type.startswith("aws:")] == []


def routes(*found):
    return {"getRouteTable": lambda _: {"routes": [{"cidrBlock": "0.0.0.0/0"} | route for route in found]}}


def no_endpoint(_):
    raise LookupError("no matching EC2 VPC Endpoint found")


ONLY_MAIN = {"getRouteTables": lambda args: {"ids": ["rtb-0m"] * (args["filters"][0]["name"] == "association.main")}}


@pytest.mark.parametrize(
    ("look_ups", "expected"),
    [
        ({}, None),
        (routes({"transitGatewayId": "tgw-0a"}), None),
        (routes() | {"getVpcEndpoint": lambda _: {"id": "vpce-0a"}}, None),
        (routes(), "subnet-0a has no route"),
        (routes({"gatewayId": "igw-0a"}), "subnet-0a is public"),
        (routes({"gatewayId": "igw-0a"}) | ONLY_MAIN, "subnet-0a is public"),
        ({"getVpc": lambda _: {"enableDnsSupport": True, "enableDnsHostnames": False}}, "DNS host names"),
    ],
)
def test_the_users_network_is_warned_of_if_instances_could_not_reach_aws(look_ups, expected, monkeypatch):
    warnings, settings = [], ry.NetworkSettings(vpc_id=OWN_VPC, private_subnet_ids=["subnet-0a"])
    monkeypatch.setattr(pulumi.log, "warn", warnings.append)
    deploy(lambda: ry.Network("net", settings).vpc_id, look_ups={"getVpcEndpoint": no_endpoint} | look_ups)
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


def test_the_registry_is_encrypted_and_scanned():
    repository = deploy(lambda: ry.Registry("r", ry.RegistrySettings(name="dl1_bert_train")).url).one("Repository")
    assert repository["name"] == "dl1_bert_train"
    assert repository["encryptionConfigurations"] == [{"encryptionType": "AES256"}]
    assert repository["imageScanningConfiguration"]["scanOnPush"]


def test_no_lifecycle_rule_can_match_a_digest_that_a_job_pinned():
    rules = deploy(lambda: ry.Registry("r").url).one("LifecyclePolicy").json("policy")["rules"]
    assert [(r["selection"]["tagStatus"], r["selection"]["tagPrefixList"]) for r in rules] == [
        ("tagged", ["buildcache"])
    ]
    with pytest.raises(ValueError, match="does not start with buildcache"):
        ry.ImageSettings(tag="buildcache-1")


def test_an_existing_repository_and_bucket_are_left_alone():
    def program():
        registry = ry.Registry("r", ry.RegistrySettings(name="mine", existing=True))
        storage = ry.Storage("s", ry.StorageSettings(name="my-runs", existing=True), delete_data=True)
        return [registry.url, storage.bucket_name]

    deployed = deploy(program)
    assert deployed.result == [f"{ECR_HOST}/mine", "my-runs"]
    assert [r.type for r in deployed.resources if r.type.startswith("aws:") and ":ssm/" not in r.type] == [
        "aws:cloudwatch/logGroup:LogGroup"
    ]


def image(default="gpu", **settings):
    chosen = ry.ImageSettings(**settings)
    return deploy(lambda: ry.Image("i", chosen, repository_url=f"{ECR_HOST}/repo", default=default).reference)


def built(deployed):
    return next(resource for resource in deployed.resources if resource.type == "docker:index/image:Image")


def test_an_image_is_built_for_amd64_whatever_the_laptop_and_used_by_digest():
    deployed = image(base_image="base:1", build_args={"A": 1}, build_network="host", tag="v1")
    build = built(deployed)["build"]
    assert (build["platform"], build["network"]) == ("linux/amd64", "host")
    assert build["args"] == {"A": "1", "BASE_IMAGE": "base:1"}
    assert (built(deployed)["imageName"], deployed.result) == (f"{ECR_HOST}/repo:v1", f"{ECR_HOST}/repo@{DIGEST}")


def test_the_registry_token_is_a_secret():
    registry = built(image()).request.object["registry"]
    assert is_rpc_secret(dict(registry)) or is_rpc_secret(dict(registry["password"]))


def test_the_users_dockerfile_is_built_in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app").mkdir()
    Path("app/Dockerfile").write_text("FROM scratch\n")
    Path("beside.txt").touch()
    for settings in ({"dockerfile": "app/Dockerfile"}, {"context": "app"}):
        build = built(image(**settings))["build"]
        assert [path.name for path in Path(build["context"]).iterdir()] == ["Dockerfile"]
        assert Path(build["dockerfile"]).read_text() == "FROM scratch\n"


def test_a_build_is_the_same_in_any_folder_and_with_any_umask_and_its_tag_follows_its_content(tmp_path, monkeypatch):
    def build_in(name, umask, text="same"):
        (tmp_path / name / "app/big").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / name)
        files = {"Dockerfile": "FROM scratch", ".dockerignore": "big", "run.sh": text, "big/weights": name}
        for file, content in files.items():
            Path("app", file).write_text(content)
            Path("app", file).chmod((0o777 if file == "run.sh" else 0o666) & ~umask)
        inputs = [built(image(**settings)).inputs for settings in ({}, {"context": "app"})]
        return inputs, {path: path.stat().st_mode for path in Path(".rankyard/images").rglob("*")}

    mine, theirs, edited = build_in("mine", 0o022), build_in("a/teammate", 0o002), build_in("edited", 0o022, "new")
    assert mine == theirs and mine[1][Path(mine[0][1]["build"]["context"], "run.sh")] & 0o777 == 0o755
    assert [one["imageName"] == other["imageName"] for one, other in zip(mine[0], edited[0], strict=True)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("name", "pinned"),
    [
        (f"{ECR_HOST}/team/train:v3", f"{ECR_HOST}/team/train@{DIGEST}"),
        ("nvcr.io/nvidia/pytorch:25.01-py3", f"nvcr.io/nvidia/pytorch@{DIGEST}"),
        ("python", f"python@{DIGEST}"),
        ("docker.io/python:3.12", f"docker.io/python@{DIGEST}"),
        ("localhost:5000/a:v1@sha256:" + "e" * 64, "localhost:5000/a@sha256:" + "e" * 64),
    ],
)
def test_a_ready_image_is_pinned_and_not_built(name, pinned):
    deployed = image(name=name)
    assert deployed.result == pinned
    assert not any(resource.type.startswith("docker:") for resource in deployed.resources)


@pytest.mark.parametrize(
    ("host", "asked"),
    [
        ("111122223333.dkr.ecr.eu-west-1.amazonaws.com", "111122223333 eu-west-1"),
        ("111122223333.dkr.ecr.eusc-de-east-1.amazonaws.eu", "111122223333 eusc-de-east-1"),
        ("111122223333.dkr-ecr.eu-west-1.on.aws", "the registry"),
        ("ghcr.io", "the registry"),
    ],
)
def test_ecr_is_asked_for_the_digest_in_any_account_and_partition(host, asked):
    look_ups = {
        "getImage": lambda args: {"imageDigest": f"{args['registryId']} {args['region']}"},
        "getRegistryImage": lambda _: {"sha256Digest": "the registry"},
    }
    settings = ry.ImageSettings(name=f"{host}/train:v1")
    deployed = deploy(lambda: ry.Image("i", settings, repository_url="unused").reference, look_ups=look_ups)
    assert deployed.result == f"{host}/train@{asked}"


def test_the_bucket_is_private_encrypted_and_tls_only():
    deployed = deploy(lambda: ry.Storage("s", ry.StorageSettings(log_retention_days=90)).bucket_name)
    block = deployed.one("BucketPublicAccessBlock").inputs
    assert [value for key, value in block.items() if key != "bucket"] == [True] * 4
    (rule,) = deployed.one("BucketServerSideEncryptionConfiguration")["rules"]
    assert rule["applyServerSideEncryptionByDefault"] == {"sseAlgorithm": "AES256"}
    (statement,) = deployed.one("BucketPolicy").json("policy")["Statement"]
    assert (statement["Effect"], statement["Condition"]) == ("Deny", {"Bool": {"aws:SecureTransport": "false"}})
    assert deployed.one("LogGroup")["retentionInDays"] == 90


def test_old_versions_are_kept_for_days_and_no_rule_expires_a_current_file():
    deployed = deploy(lambda: ry.Storage("s").bucket_name)
    assert deployed.one("BucketVersioning")["versioningConfiguration"] == {"status": "Enabled"}
    rules = deployed.one("BucketLifecycleConfiguration")["rules"]
    assert all((rule["status"], rule["filter"]) == ("Enabled", {"prefix": ""}) for rule in rules)
    assert [rule[key] for rule in rules for key in ("noncurrentVersionExpiration", "expiration") if key in rule] == [
        {"noncurrentDays": 3},
        {"expiredObjectDeleteMarker": True},
    ]


@pytest.mark.parametrize("delete_data", [False, True])
def test_data_outlives_the_stack_with_its_protections_unless_permitted(delete_data):
    def program():
        ry.Storage("s", delete_data=delete_data)
        ry.Registry("r", delete_data=delete_data)
        ry.WorkQueue("q", delete_data=delete_data)
        ry.SharedFolder("f", vpc_id="vpc-1", subnets={"us-east-1a": "subnet-0a"}, delete_data=delete_data)

    deployed = deploy(program)
    kept = {r.type.rpartition(":")[2] for r in deployed.resources if r.request.retainOnDelete}
    bucket = {r.type.rpartition(":")[2] for r in deployed.resources if r.type.startswith("aws:s3/")}
    others = {"Repository", "LifecyclePolicy", "FileSystem", "FileSystemPolicy", "Queue"}
    assert kept == ({"BucketVersioning"} if delete_data else {*bucket, *others})
    assert [each.request.retainOnDelete for each in deployed.all("Queue")] == [not delete_data] * 2
    assert deployed.one("Bucket")["forceDestroy"] is deployed.one("Repository")["forceDelete"] is delete_data


def test_the_shared_folder_admits_nfs_from_the_private_subnets_only():
    subnets = {"us-east-1a": "subnet-0a", "us-east-1b": "subnet-0b"}
    deployed = deploy(lambda: ry.SharedFolder("f", vpc_id="vpc-1", subnets=subnets).file_system_id)
    assert deployed.one("FileSystem")["encrypted"]
    assert sorted(target["subnetId"] for target in deployed.all("MountTarget")) == ["subnet-0a", "subnet-0b"]
    (rule,) = deployed.one("SecurityGroup")["ingress"]
    assert (rule["fromPort"], rule["cidrBlocks"]) == (2049, ["range of subnet-0a", "range of subnet-0b"])
