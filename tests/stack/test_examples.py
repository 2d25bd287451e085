"""The examples, run as their users would, on the emulator."""

import functools
import json
import shutil
import subprocess
import sys

import boto3
import httpx

from rankyard.runner.contract.storage.stores import S3Store
from rankyard.runner.contract.system.ports import reserve_port
from rankyard.runner.stack import Stack, list_stacks
from tests.serve.tasks import started_task
from tests.stack.projects import built_on, inventory
from tests.support.rig import ROOT
from tests.support.tiny_model import make_tiny_model


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return done.stdout


def test_a_script_trains_in_dev_promotes_to_prod_in_another_region_and_removes_a_pull_requests_stack(
    pulumi_cli, base_image, cpu_image, tmp_path
):
    port, image = reserve_port(), built_on(base_image)
    # One pool, and a fleet of CPUs. The emulator runs no tasks to wait for, and takes minutes to delete a queue.
    settings = {
        "dev": {"pools.cpu.image": image, "pools.gpu": None},
        "prod": {"pools": None, "defaultPool": None, "fleet": {"instanceType": "m6i.large"}},
    }
    settings["prod"] |= {"service.image": image, "service.wait": False, "service.port": port}
    settings["prod"] |= {"service.queue": None, "service.scaling": None}
    flags = ["--data", ROOT / "examples" / "demo.txt", "--model", make_tiny_model(tmp_path / "tiny")]
    said = run(
        sys.executable, ROOT / "examples/dev_to_prod.py", *flags, "--settings", json.dumps(settings), cwd=tmp_path
    )

    folder = tmp_path / "rankyard-example"
    dev, prod = (Stack(name, folder).outputs() for name in ("dev", "prod"))
    assert (dev.region, prod.region) == ("us-east-1", "eu-west-1")
    assert S3Store(f"s3://{dev.bucket}/runs").list() == {} and prod.service.version.model.startswith(
        f"s3://{prod.bucket}/"
    )
    assert "created JobQueue rankyard-pr-7-cpu" in said and "Vpc rankyard-pr-7" not in said
    assert [each.name for each in list_stacks(folder)] == ["dev", "prod"]
    assert [name for name in inventory() if "pr-7" in name] == []

    token = boto3.client("ssm", prod.region).get_parameter(Name="/rankyard-example/token", WithDecryption=True)
    with started_task(prod.service.task_definition, {token["Parameter"]["ARN"]: token["Parameter"]["Value"]}):
        ask = functools.partial(
            httpx.post, f"http://127.0.0.1:{port}/predict", json={"inputs": "the [MASK]"}, timeout=60
        )
        assert ask().status_code == ask(headers={"Authorization": "Bearer other"}).status_code == 401
        assert ask(headers={"Authorization": f"Bearer {token['Parameter']['Value']}"}).json()["predictions"]


def test_a_program_uses_one_component_alone(pulumi_cli, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "registry_alone", tmp_path / "examples" / "registry_alone")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    before = inventory()
    run("pulumi", "stack", "init", "dev", cwd=folder)
    run("pulumi", "up", "--yes", "--skip-preview", cwd=folder)

    assert inventory() - before == {"dl1_bert_train"}
    (repository,) = boto3.client("ecr").describe_repositories(repositoryNames=["dl1_bert_train"])["repositories"]
    assert run("pulumi", "stack", "output", "url", cwd=folder).strip() == repository["repositoryUri"]
    assert boto3.client("ecr").list_tags_for_resource(resourceArn=repository["repositoryArn"])["tags"] == [
        {"Key": "team", "Value": "nlp"}
    ]


def test_a_program_puts_a_pool_and_the_service_into_its_own_vpc_and_listener(pulumi_cli, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "own_network", tmp_path / "examples" / "own_network")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    program = (folder / "__main__.py").read_text()
    # The emulator runs no tasks to wait for.
    (folder / "__main__.py").write_text(program.replace("ry.ServiceSettings(", "ry.ServiceSettings(wait=False, "))
    run("pulumi", "stack", "init", "dev", cwd=folder)
    run("pulumi", "config", "set", "image", "ready@sha256:" + "0" * 64, cwd=folder)
    run("pulumi", "up", "--yes", cwd=folder)
    run("pulumi", "preview", "--expect-no-changes", cwd=folder)

    outputs, elb = json.loads(run("pulumi", "stack", "output", "--json", cwd=folder)), boto3.client("elbv2")
    (balancer,) = elb.describe_load_balancers()["LoadBalancers"]
    (listener,) = elb.describe_listeners(LoadBalancerArn=balancer["LoadBalancerArn"])["Listeners"]
    (rule,) = (
        each for each in elb.describe_rules(ListenerArn=listener["ListenerArn"])["Rules"] if not each["IsDefault"]
    )
    assert rule["Actions"][0]["TargetGroupArn"] == outputs["service"]["targetGroupArn"]
    assert outputs["service"]["url"] == f"http://{balancer['DNSName']}/bert"
    (subnet,) = boto3.client("ec2").describe_subnets(SubnetIds=outputs["pools"]["gpu"]["subnetIds"])["Subnets"]
    assert (subnet["VpcId"], subnet["AvailabilityZone"]) == (balancer["VpcId"], outputs["pools"]["gpu"]["zone"])
