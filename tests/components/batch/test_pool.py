"""A Batch pool, used alone."""

import base64

import pytest

from rankyard.components import BatchPool, PoolSettings, SettingsError
from tests.support import pulumi_mocks as mocks
from tests.support.iam import allows
from tests.support.pulumi_mocks import ACCOUNT, DIGEST, OWN_AMI, REGION, ZONES, deploy

KEY = f"arn:aws:kms:{REGION}:{ACCOUNT}:key/data"


def pool(wiring=None, **settings):
    def program():
        return BatchPool(
            "gpu",
            PoolSettings(**{"instance_type": "g4dn.xlarge"} | settings),
            vpc_id="vpc-1",
            subnets={zone: f"subnet-{zone[-1]}" for zone in ZONES},
            image=f"images@{DIGEST}",
            bucket="runs",
            log_group="logs",
            **wiring or {},
        ).outputs

    return deploy(program)


def container(deployed):
    (node_range,) = deployed.one("JobDefinition").json("nodeProperties")["nodeRangeProperties"]
    assert node_range["targetNodes"] == "0:"
    return node_range["container"]


def variables(deployed):
    return {variable["name"]: variable["value"] for variable in container(deployed).get("environment", [])}


def resources(deployed):
    return deployed.one("ComputeEnvironment")["computeResources"]


@pytest.fixture(scope="module")
def plain():
    return pool(max_nodes=6)


def test_the_node_shape_follows_from_the_instance_type(plain):
    asked = {need["type"]: need["value"] for need in container(plain)["resourceRequirements"]}
    assert asked == {"VCPU": "4", "MEMORY": "14745", "GPU": "1"}
    assert container(plain)["linuxParameters"]["sharedMemorySize"] == 7372
    assert (plain.result.node.vcpus, plain.result.node.memory_mib, plain.result.max_nodes) == (4, 14745, 6)


def test_it_scales_from_zero_to_all_its_nodes_in_one_zone(plain):
    assert (resources(plain)["minVcpus"], resources(plain)["maxVcpus"]) == (0, 24)
    assert resources(plain)["subnets"] == ["subnet-a"]
    assert resources(plain)["placementGroup"] == "gpu-1234567"
    assert plain.one("PlacementGroup")["strategy"] == "cluster"


def test_batch_may_change_the_instances_in_place_and_owns_their_number(plain):
    assert "serviceRole" not in plain.one("ComputeEnvironment").inputs
    assert "desiredVcpus" not in resources(plain)
    assert resources(plain)["allocationStrategy"] == "BEST_FIT_PROGRESSIVE"
    assert resources(plain)["launchTemplate"]["version"] == "3"


def test_plain_pulumi_up_gives_running_jobs_the_longest_grace(plain):
    policy = plain.one("ComputeEnvironment")["updatePolicy"]
    assert policy == {"terminateJobsOnUpdate": False, "jobExecutionTimeoutMinutes": 360}


def test_the_root_volume_is_200_gib_of_encrypted_gp3(plain):
    (mapping,) = plain.one("LaunchTemplate")["blockDeviceMappings"]
    assert mapping["deviceName"] == "/dev/xvda"
    assert [mapping["ebs"][key] for key in ("volumeSize", "volumeType", "encrypted")] == [200, "gp3", "true"]


def test_a_custom_ami_gets_one_mapping_on_its_own_root_device():
    deployed = pool(ami=OWN_AMI)
    assert [m["deviceName"] for m in deployed.one("LaunchTemplate")["blockDeviceMappings"]] == ["/dev/sda1"]
    assert resources(deployed)["ec2Configurations"] == [{"imageType": "ECS_AL2023_NVIDIA", "imageIdOverride": OWN_AMI}]


@pytest.mark.parametrize(
    ("settings", "throughput"),
    [
        ({}, 500),
        ({"root_volume_throughput": 125}, 125),
        ({"nvme": "docker"}, 125),
        ({"instance_type": "m6i.large"}, 125),
    ],
)
def test_a_volume_is_faster_by_default_only_where_gpus_wait_for_it(settings, throughput):
    (mapping,) = pool(**settings).one("LaunchTemplate")["blockDeviceMappings"]
    assert (mapping["ebs"]["throughput"], mapping["ebs"]["iops"]) == (throughput, 3000)


def test_tasks_cannot_borrow_the_instances_role(plain):
    template = plain.one("LaunchTemplate")
    assert template["metadataOptions"]["httpTokens"] == "required"
    assert b"ECS_AWSVPC_BLOCK_IMDS=true" in base64.b64decode(template["userData"])


def test_a_cpu_pool_asks_for_no_gpu_and_has_no_scratch():
    deployed = pool(instance_type="m6i.large")
    assert [need["type"] for need in container(deployed)["resourceRequirements"]] == ["VCPU", "MEMORY"]
    assert resources(deployed)["ec2Configurations"] == [{"imageType": "ECS_AL2023", "imageIdOverride": mocks.AWS_AMI}]
    assert (variables(deployed), deployed.result.scratch_gib) == ({}, 0)


def test_nvme_is_mounted_as_scratch_unless_docker_has_it(plain):
    assert container(plain)["mountPoints"] == [{"sourceVolume": "scratch", "containerPath": "/scratch"}]
    assert (variables(plain), plain.result.scratch_gib) == ({"RANKYARD_SCRATCH": "/scratch"}, 116)
    assert "volumes" not in container(pool(nvme="docker"))


def test_the_default_zone_is_one_that_offers_the_type():
    assert pool(instance_type="p4d.24xlarge").result.zone == "us-east-1b"
    assert resources(pool(zone="us-east-1c"))["subnets"] == ["subnet-c"]


def test_an_empty_variable_is_not_sent():
    assert variables(pool(nvme="none", environment={"EMPTY": "", "FLAG": True, "N": 3})) == {"FLAG": "true", "N": "3"}


def test_efa_is_one_switch():
    deployed = pool(instance_type="p4d.24xlarge", efa=True)
    interfaces = deployed.one("LaunchTemplate")["networkInterfaces"]
    assert [(i["networkCardIndex"], i["deviceIndex"]) for i in interfaces] == [(0, 0), (1, 1), (2, 1), (3, 1)]
    assert {(i["interfaceType"], *i["securityGroups"]) for i in interfaces} == {("efa", "gpu-id")}
    assert resources(deployed)["securityGroupIds"] == []
    assert deployed.result.security_group_ids == ["sg-default"]
    devices = container(deployed)["linuxParameters"]["devices"]
    assert [device["containerPath"] for device in devices] == [f"/dev/infiniband/uverbs{n}" for n in range(4)]
    assert variables(deployed)["FI_PROVIDER"] == "efa"
    group = deployed.one("SecurityGroup")
    assert all(
        any(rule.get("self") and rule["protocol"] == "-1" for rule in group[way]) for way in ("ingress", "egress")
    )


def test_a_type_with_efa_does_not_use_it_unasked():
    deployed = pool(instance_type="p4d.24xlarge")
    assert deployed.one("LaunchTemplate")["networkInterfaces"] == []
    assert (resources(deployed)["securityGroupIds"], deployed.result.node.efa_interfaces) == (["gpu-id"], 0)


def test_the_shared_folder_is_mounted_over_tls_with_the_job_role():
    deployed = pool({"file_system_id": "fs-1"}, shared_folder=True, nvme="none")
    (volume,) = container(deployed)["volumes"]
    assert volume["efsVolumeConfiguration"]["transitEncryption"] == "ENABLED"
    assert variables(deployed) == {"RANKYARD_SHARED_DIR": "/shared"}
    arn = f"arn:aws:elasticfilesystem:{REGION}:{ACCOUNT}:file-system/fs-1"
    assert allows(deployed.one("RolePolicy").json("policy"), "elasticfilesystem:ClientWrite", arn)
    assert "volumes" not in container(pool({"file_system_id": "fs-1"}, nvme="none"))


@pytest.mark.parametrize(
    ("target", "key"),
    [
        ("cr-0abc", "capacityReservationId"),
        ("arn:aws:resource-groups:r:1:group/g", "capacityReservationResourceGroupArn"),
    ],
)
def test_capacity_reservations(target, key):
    deployed = pool(capacity_reservation=target, zone="us-east-1b", placement_group="theirs")
    wanted = deployed.one("LaunchTemplate")["capacityReservationSpecification"]
    assert wanted == {"capacityReservationTarget": {key: target}}
    assert (resources(deployed)["placementGroup"], deployed.all("PlacementGroup")) == ("theirs", [])


def test_stuck_jobs_are_cancelled_only_when_asked(plain):
    assert "jobStateTimeLimitActions" not in plain.one("JobQueue").inputs
    actions = pool(stuck_timeout="1h").one("JobQueue")["jobStateTimeLimitActions"]
    assert {(a["state"], a["action"], a["maxTimeSeconds"]) for a in actions} == {("RUNNABLE", "CANCEL", 3600)}
    assert len({action["reason"] for action in actions}) == 3


def test_a_gaudi_pool_requests_no_gpu():
    deployed = pool(instance_type="dl1.24xlarge", ami=OWN_AMI, image="mine:1")
    assert [need["type"] for need in container(deployed)["resourceRequirements"]] == ["VCPU", "MEMORY"]
    assert (variables(deployed)["HABANA_VISIBLE_DEVICES"], deployed.result.node.gaudis) == ("all", 8)


def test_the_job_role_reaches_the_granted_data_and_no_more():
    extra = f"arn:aws:iam::{ACCOUNT}:policy/extra"
    access = {"read": ["s3://data/corpus/"], "write": ["s3://out/"], "kms_keys": [KEY], "policies": [extra]}
    deployed = pool({"secrets_prefix": "ml/dev/"}, access=access, price_per_hour=0.5)
    policy, s3 = deployed.one("RolePolicy").json("policy"), "arn:aws:s3:::"
    assert allows(policy, "s3:GetObject", f"{s3}data/corpus/a.txt")
    assert allows(policy, "s3:ListBucket", f"{s3}data", {"s3:prefix": "corpus/2024/"})
    assert allows(policy, "s3:PutObject", f"{s3}out/a")
    assert allows(policy, "kms:Decrypt", KEY)
    assert allows(policy, "ssm:GetParameter", f"arn:aws:ssm:{REGION}:{ACCOUNT}:parameter/ml/dev/token")
    assert not allows(policy, "ssm:GetParameter", f"arn:aws:ssm:{REGION}:{ACCOUNT}:parameter/ml/prod/token")
    assert not allows(policy, "s3:GetObject", f"{s3}data/corpus-private/a.txt")
    assert not allows(policy, "s3:ListBucket", f"{s3}data", {"s3:prefix": "corpus"})
    assert not allows(policy, "s3:PutObject", f"{s3}data/corpus/a.txt")
    assert not any(allows(policy, "s3:PutObject", f"{s3}runs/{key}") for key in ("stack/outputs.json", "blobs/code"))
    run = f"{s3}runs/runs/job-20260101-000000-abcdef"
    assert allows(policy, "s3:DeleteObject", f"{run}/out/renamed.txt")
    records = (f"{run}/run.json", f"{run}/rankyard-jobs.json", f"{s3}runs/blobs/code", f"{s3}runs/prepared/a")
    assert not any(allows(policy, "s3:DeleteObject", record) for record in records)
    assert deployed.one("RolePolicyAttachment", "-job-")["policyArn"] == extra
    assert deployed.result.readable == ["s3://data/corpus/", "s3://out/"]
    assert (deployed.result.has_extra_policies, deployed.result.price_per_hour) == (True, 0.5)


def test_used_alone_it_still_refuses_what_cannot_run():
    with pytest.raises(SettingsError, match=r"gpu\.efa is true, but g4dn\.xlarge has no EFA"):
        pool(efa=True)
    with pytest.raises(SettingsError, match="no file_system_id"):
        pool(shared_folder=True)
