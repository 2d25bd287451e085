"""Each thing that can be wrong with a stack gets its own explanation, and no other check is blamed."""

import json
from types import SimpleNamespace

import boto3
import pytest

from rankyard.components.iam.policies import Account, document
from rankyard.components.iam.user_policies import submitter_statements
from rankyard.runner.base.units import GIB
from rankyard.runner.checks.checkup import run_checks
from rankyard.runner.checks.disk import CheckpointSize, check_disk
from rankyard.runner.checks.image import ImageSize
from rankyard.runner.images.engine import docker
from rankyard.runner.jobs.job import Job
from rankyard.runner.target import Target
from tests.checks.network import make_network
from tests.support.account import example_outputs, publish
from tests.support.iam import allows
from tests.support.rig import rankyard

ANYWHERE = {"DestinationCidrBlock": "0.0.0.0/0"}


class World:
    """A stack with a network of its own, checked by someone who has just the submitter's policy."""

    def __init__(self, stack):
        self.network, self.stack, self.ec2 = make_network(), stack, boto3.client("ec2")
        self.denied, self.replies = set(), {}
        self.change_pool(subnet_ids=[self.network.subnet], security_group_ids=[self.network.group])

    def change_pool(self, **changes):
        self.pool = self.stack.pools["cpu"].model_copy(update=changes)
        self.stack = self.stack.model_copy(update={"pools": {"cpu": self.pool}})

    def _answer(self, model, context, **_):
        if model.name in self.denied or "*" in self.denied:
            return SimpleNamespace(status_code=403, headers={}), {"Error": {"Code": "AccessDenied"}}
        if model.name == "SimulatePrincipalPolicy":
            policy = json.loads(
                document(submitter_statements(self.stack, Account(self.stack.account, "us-east-1"), []))
            )
            asked = context["asked"]
            given = {each["ContextKeyName"]: each["ContextKeyValues"][0] for each in asked["ContextEntries"]}
            allowed = allows(policy, asked["ActionNames"][0], asked["ResourceArns"][0], given)
            results = [{"EvalDecision": "allowed" if allowed else "implicitDeny"}]
            return SimpleNamespace(status_code=200, headers={}), {"EvaluationResults": results}
        return (
            (SimpleNamespace(status_code=200, headers={}), self.replies[model.name])
            if model.name in self.replies
            else None
        )

    def findings(self, with_probe=False, **job):
        target = Target(outputs=self.stack)
        assert target.aws.caller
        target.aws.session.events.register(
            "before-parameter-build", lambda params, context, **_: context.update(asked=params)
        )
        target.aws.session.events.register("before-call", self._answer)
        checkup = run_checks(Job(command=["true"], nodes=2).replace(**job), target, with_probe=with_probe)
        return {finding.name: finding for found in checkup.sections.values() for finding in found}

    def faults(self, **job):
        found = {name: each for name, each in self.findings(**job).items() if each.result != "pass"}
        assert all(each.remedy and "STACK" not in each.remedy for each in found.values())
        return {name: f"{each.result}: {each.detail} {each.remedy}" for name, each in found.items()}

    def only_fault(self, name, /, **job):
        faults = self.faults(**job)
        assert list(faults) == [name], faults
        return faults[name]


@pytest.fixture
def world(batch_stack, emulator):
    yield World(batch_stack)
    emulator.set_faults()


def test_a_sound_stack_passes_and_the_image_s_size_is_its_real_one(world, cpu_image):
    found = world.findings()
    assert len(found) == 14 and {each.result for each in found.values()} == {"pass"}, found
    real = int(docker("image", "inspect", "--format={{.Size}}", cpu_image).stdout) / GIB
    assert float(found["Disk"].detail.partition("unpacked image ")[2].split()[0]) == pytest.approx(real, rel=0.1)


def test_no_route(world):
    world.ec2.delete_route(RouteTableId=world.network.table, **ANYWHERE)
    assert world.only_fault("Route out").startswith(f"fail: {world.network.subnet} has no route to 0.0.0.0/0")

    for service in (
        "ecs",
        "ecs-agent",
        "ecs-telemetry",
        "ecr.api",
        "ecr.dkr",
        "secretsmanager",
        "ssm",
        "batch",
        "logs",
    ):
        assert service != "logs" or "VPC endpoints for logs." in world.only_fault("Route out")
        named = {"VpcId": world.network.vpc, "ServiceName": f"com.amazonaws.us-east-1.{service}"}
        world.ec2.create_vpc_endpoint(**named, VpcEndpointType="Interface", PrivateDnsEnabled=True)
    assert world.faults() == {}


def test_a_public_subnet(world):
    world.ec2.replace_route(RouteTableId=world.network.table, GatewayId=world.network.gateway, **ANYWHERE)
    assert "instances get no public address" in world.only_fault("Route out")


def test_a_nat_gateway_that_leads_nowhere_or_is_gone(world):
    world.ec2.delete_route(RouteTableId=world.network.public_table, **ANYWHERE)
    assert "which has no route to an internet gateway" in world.only_fault("Route out")
    world.ec2.delete_nat_gateway(NatGatewayId=world.network.nat)
    assert f"{world.network.nat} is deleted" in world.only_fault("Route out")


def test_a_network_acl(world):
    (acl,) = world.ec2.describe_network_acls(Filters=[{"Name": "vpc-id", "Values": [world.network.vpc]}])["NetworkAcls"]
    rule = {"RuleNumber": 50, "Protocol": "6", "RuleAction": "deny", "Egress": False, "CidrBlock": "0.0.0.0/0"}
    world.ec2.create_network_acl_entry(NetworkAclId=acl["NetworkAclId"], PortRange={"From": 1024, "To": 65535}, **rule)
    assert "denies replies coming in" in world.only_fault("Network ACL")


def test_a_security_group_that_keeps_nodes_apart(world):
    def open_ports(first, last):
        ports = {"FromPort": first, "ToPort": last, "CidrIp": "10.0.0.0/16"}
        world.ec2.authorize_security_group_ingress(GroupId=world.network.group, IpProtocol="tcp", **ports)

    world.ec2.revoke_security_group_ingress(**world.network.peers)
    open_ports(22, 30000)
    assert world.only_fault("Node to node").startswith(f"fail: {world.network.group} has no inbound rule")
    open_ports(30001, 65535)
    assert world.faults() == {}


def test_a_security_group_that_lets_nothing_out(world):
    world.ec2.authorize_security_group_egress(**world.network.peers)
    everything = [{"IpProtocol": "-1", "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}]
    world.ec2.revoke_security_group_egress(GroupId=world.network.group, IpPermissions=everything)
    assert "lets no HTTPS out" in world.only_fault("Node to AWS")


def test_efa_needs_an_outbound_rule_that_names_the_group(world):
    data = {"NetworkInterfaces": [{"InterfaceType": "efa", "DeviceIndex": 0, "Groups": [world.network.group]}]}
    world.ec2.create_launch_template(LaunchTemplateName="efa", LaunchTemplateData=data)
    batch = boto3.client("batch")
    resources = batch.describe_compute_environments()["computeEnvironments"][0]["computeResources"]
    resources |= {"securityGroupIds": [], "launchTemplate": {"launchTemplateName": "efa", "version": "1"}}
    batch.create_compute_environment(computeEnvironmentName="efa", type="MANAGED", computeResources=resources)
    world.change_pool(compute_environment="efa", node=world.pool.node.model_copy(update={"efa_interfaces": 1}))
    assert "no outbound rule for all protocols" in world.only_fault("EFA")
    world.ec2.authorize_security_group_egress(**world.network.peers)
    assert world.findings()["EFA"].result == "pass"


def test_a_deleted_image(world):
    world.change_pool(image=f"{world.stack.registry}@sha256:{'1' * 64}")
    faults = world.faults()
    assert "is not in its registry" in faults.pop("Image")
    assert list(faults) == ["Disk"] and faults["Disk"].startswith("unknown")


def test_an_image_of_another_architecture(world):
    world.change_pool(node=world.pool.node.model_copy(update={"architecture": "arm64"}))
    assert "is for amd64, but a m6i.large is arm64" in world.only_fault("Image")


def test_a_zero_quota_fails_and_starts_no_probe(world, emulator):
    emulator.set_faults(quota=0)
    assert "needs 4 vCPUs, but the account's quota" in world.only_fault("vCPU quota")
    assert "not started" in world.faults(with_probe=True)["Probe job"]
    emulator.set_faults(quota=5)
    assert world.only_fault("vCPU quota").startswith("warn")


def test_a_zone_without_the_instance_type(world):
    world.change_pool(zone="us-east-1e")
    assert "Set pools.cpu.zone to one of us-east-1a" in world.only_fault("Instance type")


def test_a_disabled_queue_and_an_invalid_environment(world):
    world.replies["DescribeJobQueues"] = {"jobQueues": [{"state": "DISABLED", "status": "VALID"}]}
    assert "is disabled" in world.only_fault("Queue")
    invalid = {"state": "ENABLED", "status": "INVALID", "statusReason": "CLIENT_ERROR - no such profile"}
    world.replies = {"DescribeComputeEnvironments": {"computeEnvironments": [invalid]}}
    assert "no such profile" in world.only_fault("Compute environment")


def test_a_denied_call_is_named_and_never_passes(world):
    world.denied = {"DescribeRouteTables"}
    assert world.only_fault("Route out").startswith("unknown: AWS denied the call DescribeRouteTables")
    world.denied = {"PutObject"}
    assert world.only_fault("Bucket").startswith("fail: AWS denied PutObject")
    world.denied = {"*"}
    assert [name for name, each in world.findings().items() if each.result == "pass"] == ["Credentials", "Fit"]


def test_an_image_of_one_s_own_needs_the_second_policy(world):
    fault = world.only_fault("Permissions", image=f"{world.stack.registry}:latest")
    assert "does not allow you batch:RegisterJobDefinition." in fault and "imageBuilderPolicyArn" in fault


def test_a_job_that_does_not_fit(world):
    assert "nodes is 7, but pool cpu allows 6" in world.only_fault("Fit", nodes=7)


def test_the_disk_counts_inputs_and_an_earlier_run_s_checkpoints(world, tmp_path):
    (tmp_path / "data").write_bytes(bytes(3072))
    for run, step in (("big-20260101-000000-aa", 1), ("big-20260101-000000-aa", 2), ("big-ger-20270101-000000-bb", 1)):
        key = f"runs/{run}/checkpoints/step-{step}/weights"
        boto3.client("s3").put_object(Bucket=world.stack.bucket, Key=key, Body=bytes(2048))
    world.change_pool(disk_gib=5)
    fault = world.faults(name="big", inputs={"data": str(tmp_path / "data")})["Disk"]
    assert fault.startswith("fail") and "inputs 3 KiB, checkpoints like those of big-20260101-000000-aa 6 KiB." in fault


@pytest.mark.parametrize(
    ("disks", "results"),
    [
        ({"disk_gib": 200}, ["pass"]),
        ({"disk_gib": 140}, ["warn"]),
        ({"disk_gib": 129}, ["fail"]),
        ({"disk_gib": 60, "scratch_gib": 80}, ["pass", "fail"]),
        ({"disk_gib": 30, "scratch_gib": 900}, ["fail", "pass"]),
    ],
)
def test_disk_arithmetic(disks, results):
    pool = example_outputs(**disks).pools["gpu"]
    found = check_disk(pool, "gpu", ImageSize(10 * GIB, 20 * GIB), 60 * GIB, CheckpointSize("earlier", 30 * GIB))
    assert [each.result for each in found] == results


def test_missing_credentials_are_a_finding(tmp_path):
    (tmp_path / "outputs.json").write_text(example_outputs().model_dump_json())
    none = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    done = rankyard("check", "--outputs", tmp_path / "outputs.json", "--json", env=none)
    (finding,) = json.loads(done.stdout)["findings"]
    assert done.returncode == 1 and (finding["name"], finding["result"]) == ("Credentials", "fail")


def test_the_page_in_a_browser(world, emulator, tmp_path, show):
    markup = "s3://elsewhere/<img src=x.png><script>alert(1)</script>"
    (tmp_path / "train.yaml").write_text(json.dumps({"command": ["true"], "nodes": 2, "inputs": {"data": markup}}))
    world.ec2.delete_route(RouteTableId=world.network.table, **ANYWHERE)
    emulator.set_faults(quota=5)
    publish(world.stack)
    done = rankyard("check", "-f", "train.yaml", "--stack", "dev", "--output", "check.html", cwd=tmp_path)
    assert done.returncode == 1 and "has no route to 0.0.0.0/0" in done.stdout
    page = show(tmp_path / "check.html")
    assert page.locator("tr.fail th").all_inner_texts() == ["Route out", "Fit"]
    assert page.locator("tr.warn th").all_inner_texts() == ["vCPU quota"]
    assert markup in page.locator("tr.fail").last.inner_text()
    show(tmp_path / "check.html", width=380, color_scheme="dark")
