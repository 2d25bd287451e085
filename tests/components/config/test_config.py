"""A stack's configuration is checked before anything is created."""

import pytest

from rankyard.components import SettingsError, load_settings
from tests.support.pulumi_mocks import OWN_AMI, OWN_VPC, deploy


def load(config, **options):
    return deploy(load_settings, config=config, **options).result


def refusal(config, **options):
    with pytest.raises(SettingsError) as raised:
        load(config, **options)
    return str(raised.value)


def gpu(**settings):
    return {"pools": {"gpu": {"instanceType": "g4dn.xlarge"} | settings}}


def test_all_problems_are_reported_at_once():
    pools = {
        "a": {"instanceType": "g4dn.5xlarge", "rootVolumeGib": 100},
        "b": {"instanceType": "p4d.24xlarge", "zone": "us-east-1a", "rootVolumeGiB": 20, "fallback": ["d"]},
        "Big Pool": {"instanceType": "g4dn.xlarge"},
        "c": {},
    }
    lines = refusal({"pools": pools, "deletData": "true", "registry": {"name": "Bert"}, "defaultPool": "c"}).split(
        "\n  - "
    )
    assert lines[0] == "The configuration has 9 problems:"
    for expected in (
        "pools.a.rootVolumeGib is not a known key. Did you mean rootVolumeGiB?",
        "deletData is not a known key. Did you mean deleteData?",
        "pools.a.instanceType is g4dn.5xlarge, but us-east-1 offers no such instance type. Did you mean g4dn.xlarge?",
        "pools.b.zone is us-east-1a, but it does not offer p4d.24xlarge. Choose one of us-east-1b, us-east-1c",
        "pools.b.rootVolumeGiB is 20, but the image needs 30. Raise it, or leave it out for 200.",
        "pools.b.fallback has d, but that is no other pool.",
        "pools.Big Pool is 'Big Pool', but a pool's name is",
        "pools.c.instanceType is missing.",
        "registry.name is 'Bert', but a repository's name starts with a letter",
    ):
        assert any(line.startswith(expected) for line in lines), (expected, lines)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (gpu(zone="eu-west-1a"), "zone is eu-west-1a, but no private subnet is there"),
        (gpu(instanceType="m7i-flex.large"), "cannot join a cluster placement group"),
        (gpu(instanceType="t3.large", placementGroup=False), "the T family is one that Batch does not take"),
        (gpu(spot=True, otherInstanceTypes=["t3a.large"]), "the T family"),
        (gpu(instanceType="m7g.large"), "arm64, but images are built for amd64"),
        (gpu(instanceType="nonsense"), "Choose another type, or another region"),
        (gpu(instanceType="g4dn.*"), "offers no such instance type"),
        (gpu(instanceType="dl1.24xlarge"), "needs one with Gaudi's driver"),
        (gpu(instanceType="dl1.24xlarge", ami=OWN_AMI), "needs Gaudi's software"),
        (gpu(ami=OWN_AMI, rootVolumeGiB=50), "rootVolumeGiB is 50, but the image needs 75"),
        (gpu(maxNodes=0), "pools.gpu.maxNodes is 0"),
        (gpu(capacityReservation="cr-0abc"), "Add the reservation's zone"),
        (gpu(stuckTimeout="5m"), "from 10m to 24h"),
        (gpu(environment={"AWS_BATCH_X": "1"}), "AWS_BATCH_X starts with a prefix"),
        (gpu(access={"read": ["s3://data/*.txt"]}), "with no wildcard"),
        (gpu(access={"kmsKeys": ["alias/data"]}), "only by its ARN"),
        (gpu(image={"name": "a:1", "baseImage": "b"}), "name picks a ready image, but baseImage is for a build"),
        (gpu(image={"dockerfile": "missing/Dockerfile"}), "pools.gpu.image.dockerfile is missing/Dockerfile"),
        (gpu() | {"defaultPool": "gpus"}, "Did you mean gpu?"),
        ({"pools": "gpu"}, "pools is 'gpu'"),
        ({"pools": "{not json"}, "pools is '{not json'"),
        ({"network": {"vpcId": OWN_VPC}}, "needs vpcId and privateSubnetIds"),
        ({"network": {"vpcId": "vpc-0f", "privateSubnetIds": ["subnet-0a"]}}, "has no such VPC"),
        ({"network": {"vpcId": OWN_VPC, "privateSubnetIds": ["subnet-0f"]}}, "has no such subnet"),
        (
            {"network": {"vpcId": OWN_VPC, "privateSubnetIds": ["subnet-0b", "subnet-1b"]}},
            "subnet-0b, subnet-1b.",
        ),
        ({"network": {"cidr": "10.0.0.0/24"}}, "/16 to /20"),
        ({"storage": {"logRetentionDays": 28}}, "The nearest is 30"),
        ({"storage": {"name": "s3://runs"}}, "with no s3://"),
        ({"storage": {"name": "not-mine", "existing": True}}, "that bucket does not exist"),
        ({"registry": {"name": "other", "existing": True}}, "has no such repository"),
        ({"registry": {"existing": True}}, "Add the repository's name"),
        ({"secretsPrefix": "*"}, "with no wildcard"),
        ({"tags": {"aws:team": "ml"}}, "a tag's key is"),
    ],
)
def test_a_fault_names_the_value_and_the_way_out(config, expected):
    assert expected in refusal(config)


def test_a_type_offered_in_none_of_the_users_subnets():
    network = {"vpcId": OWN_VPC, "privateSubnetIds": ["subnet-0a"]}
    assert "no private subnet is in its zones" in refusal(gpu(instanceType="p4d.24xlarge") | {"network": network})


def test_a_pulumi_secret_is_refused_and_not_repeated():
    message = refusal(gpu(environment={"TOKEN": "hunter2"}), secret_keys=["rankyard:pools"])
    assert "pools holds a Pulumi secret" in message and "hunter2" not in message


def test_a_key_under_another_projects_name_is_warned_of(monkeypatch):
    warnings = []
    monkeypatch.setattr("pulumi.log.warn", warnings.append)
    load(gpu() | {"infra:permissionsBoundary": "arn", "pulumi:tags": {"a": "b"}, "aws:region": "us-east-1"})
    assert len(warnings) == 1 and "rename it rankyard:permissionsBoundary" in warnings[0]


def test_defaults_are_filled_in_and_other_namespaces_ignored():
    settings = load(gpu() | {"aws:region": "us-east-1", "deleteData": "true"}, stack="staging")
    assert (settings.default_pool, settings.secrets_prefix, settings.delete_data) == ("gpu", "rankyard/staging/", True)
