"""The examples, run as their users would, on the emulator."""

import json
import shutil
import subprocess
import sys

import boto3

from tests.stack.projects import built_on, inventory
from tests.support.rig import ROOT
from tests.support.tiny_model import make_tiny_model


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return done.stdout


def test_a_script_creates_a_stack_trains_fetches_the_model_and_leaves_nothing(
    pulumi_cli, base_image, cpu_image, tmp_path
):
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    before = inventory()
    settings = [f"--set=pools.cpu.image.{key}={value}" for key, value in built_on(base_image).items()]
    settings.append(f"--set=pools.gpu.image=unused@sha256:{'0' * 64}")
    flags = ["--data", ROOT / "examples" / "demo.txt", "--model", make_tiny_model(tmp_path / "tiny"), "--output", "out"]
    run(sys.executable, ROOT / "examples" / "train_on_a_new_stack.py", *flags, *settings, cwd=tmp_path)

    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (summary["steps"], summary["world_size"]) == (30, 2)
    model, tokenizer = (
        kind.from_pretrained(tmp_path / "out" / "model") for kind in (AutoModelForMaskedLM, AutoTokenizer)
    )
    assert model(**tokenizer("the cat", return_tensors="pt")).logits.isfinite().all()
    assert inventory() == before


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
