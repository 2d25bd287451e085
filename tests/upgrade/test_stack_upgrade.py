"""Today's code, previewed by the real engine on the state that each earlier release exported from its prod stack.

In the samples, the code that was uploaded and the registry's password are cut out.
"""

import base64
import gzip
import json
import re
import shutil

import boto3
import pytest

from tests.stack.projects import Project
from tests.support.rig import ROOT

REPLACING = ("create-replacement", "replace", "delete-replaced")


def is_harmless(step):
    """Whatever is replaced or deleted does harm, unless it is listed here with a reason."""
    if step["op"] in ("same", "create", "update", "read"):
        return True
    resource = step["oldState"]
    match resource["type"]:
        case "docker:index/image:Image" | "rankyard:index:Image":
            return True  # The samples' images had another base. What was pushed stays in the repository.
        case "aws:ecs/taskDefinition:TaskDefinition":
            return step["op"] in REPLACING  # It cannot be edited, only given a new revision.
        case "aws:s3/bucketObjectv2:BucketObjectv2":
            # Code is named by its hash. The server's old code stays for tasks that still run, and Lambda has a copy.
            return step["op"] in REPLACING and (resource.get("retainOnDelete") or step["urn"].endswith("-controller"))
    return False


def with_real_network(state):
    """The program looks its VPC and subnets up, so they are made in this account, and the state gets their ids."""
    ec2, ids = boto3.client("ec2"), {}
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    for each in json.loads(state)["deployment"]["resources"]:
        if each["type"] == "aws:ec2/vpc:Vpc":
            ids[each["id"]] = vpc
        elif each["type"] == "aws:ec2/subnet:Subnet":
            zone, cidr = each["inputs"]["availabilityZone"], each["inputs"]["cidrBlock"]
            ids[each["id"]] = ec2.create_subnet(VpcId=vpc, AvailabilityZone=zone, CidrBlock=cidr)["Subnet"]["SubnetId"]

    def renamed(text):
        return re.sub("|".join(ids), lambda found: ids[found[0]], text)

    def in_providers_copy(found):
        return found[1] + base64.b64encode(renamed(base64.b64decode(found[2]).decode()).encode()).decode()

    return re.sub('("__terraform": ")([^"]+)', in_providers_copy, renamed(state.decode()))


@pytest.fixture(params=["0.1", "0.2", "0.3"])
def samples(request):
    return ROOT / "tests/promises" / request.param


@pytest.fixture
def project(samples, pulumi_cli, tmp_path, monkeypatch):
    """With that release's own program and stack file."""
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{tmp_path}")
    made = Project(tmp_path, "prod")
    shutil.copy(samples / "main.py.txt", tmp_path / "__main__.py")
    shutil.copy(samples / "Pulumi.prod.yaml", tmp_path)
    made.configure({"pools.cpu.sharedFolder": True, "defaultPool": "cpu", "service.wait": False})
    made.pulumi("stack", "init")
    state = gzip.decompress((samples / "prod-state.json.gz").read_bytes())
    (tmp_path / "state.json").write_text(with_real_network(state))
    made.pulumi("stack", "import", "--file=state.json")
    return made


def harmful_steps(project):
    """From the engine itself, as the product's own list of changes leaves some out."""
    steps = json.loads(project.pulumi("preview", "--json", "--show-replacement-steps", "--show-sames"))["steps"]
    assert any(step["op"] == "same" and "s3/bucket:Bucket::" in step["urn"] for step in steps)
    return [f"{step['op']} {step['urn']} {step.get('diffReasons', '')}" for step in steps if not is_harmless(step)]


def test_the_upgrade_replaces_and_deletes_nothing_that_matters(project):
    assert harmful_steps(project) == []
    shutil.copy(ROOT / "__main__.py", project.folder)
    assert harmful_steps(project) == []
