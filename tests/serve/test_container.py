"""The cluster and the service on the real provider, and the service's container started as ECS would start it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import boto3
import httpx
import pytest

from rankyard.runner.contract.ports import free_port
from tests.support.rig import rankyard, wait_until
from tests.support.tiny_model import make_tiny_model

BUCKET, RUN = "serving", "classify-20261225-120000-abcdef"
pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


class Stack:
    def __init__(self, folder, settings):
        self.folder, self.settings = folder, settings
        (folder / "settings.json").write_text(json.dumps(settings))
        self.pulumi("stack", "init", "test")
        self.pulumi("up", "--yes", "--skip-preview")
        self.service = json.loads(self.pulumi("stack", "output", "--json"))["service"]

    def pulumi(self, *arguments):
        return run("pulumi", *arguments, cwd=self.folder, env=os.environ | {"PULUMI_PYTHON_CMD": sys.executable})


@pytest.fixture(scope="module")
def stack(pulumi_cli, cpu_image, tmp_path_factory):
    folder = shutil.copytree(Path(__file__).with_name("program"), tmp_path_factory.mktemp("stack") / "program")
    boto3.client("s3").create_bucket(Bucket=BUCKET)
    subnets = boto3.client("ec2").describe_subnets()["Subnets"][:2]
    service = {
        "model": RUN,
        "port": free_port(),
        "environment": {"EMPTY": "", "OMP_NUM_THREADS": "1"},
        "volumes": [{"path": "/scratch", "hostPath": "/mnt/scratch"}, {"path": "/data", "fileSystemId": "fs-0a"}],
        "secrets": {"TOKEN": "ssm:/team/token"},
        "wait": False,  # The emulator runs no tasks.
        "queue": {"visibilityTimeout": 6},
    }
    network = {"vpcId": subnets[0]["VpcId"], "privateSubnetIds": [subnet["SubnetId"] for subnet in subnets]}
    image = run("docker", "inspect", "--format={{.Id}}", cpu_image)
    return Stack(folder, {"network": network, "fleet": {}, "service": service, "image": image, "bucket": BUCKET})


def test_an_empty_variable_a_secret_and_volumes_leave_the_second_preview_empty(stack):
    stack.pulumi("preview", "--refresh", "--expect-no-changes")


@pytest.fixture
def trained_run(stack, tmp_path):
    rows = [f"the {thing} is {word},{word}" for thing in ("film", "book", "food", "day") for word in ("good", "bad")]
    (tmp_path / "data.csv").write_text("\n".join(["text,label", *rows * 4]))
    model, output = make_tiny_model(tmp_path / "tiny", dropout=0), tmp_path / "run"
    settings = ["--max-steps", 80, "--batch-size", 8, "--learning-rate", 3e-3, "--output", output]
    done = rankyard("train", "--task", "classify", "--data", tmp_path / "data.csv", "--model", model, *settings)
    assert done.returncode == 0, done.stderr
    for file in (output / "model").iterdir():
        boto3.client("s3").upload_file(str(file), BUCKET, f"runs/{RUN}/model/{file.name}")


@contextlib.contextmanager
def started_task(stack):
    """Only the address of AWS and the credentials, which ECS would supply, are added to the definition."""
    definition = boto3.client("ecs").describe_task_definition(taskDefinition=stack.service["task_definition"])
    [container] = definition["taskDefinition"]["containerDefinitions"]
    variables = [f"{item['name']}={item['value']}" for item in container["environment"]]
    variables += ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"]
    name = f"rankyard-test-service-{uuid.uuid4().hex[:8]}"
    options = ["--detach", "--init", "--network=host", f"--name={name}", *(f"--env={item}" for item in variables)]

    def healthy():
        assert run("docker", "inspect", "--format={{.State.Running}}", name) == "true", run("docker", "logs", name)
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{stack.settings['service']['port']}").status_code == 200

    run("docker", "run", *options, container["image"], *container["command"])
    try:
        wait_until(healthy, 180, "a healthy container")
        run("docker", "exec", name, *container["healthCheck"]["command"][1:])
        yield name
    finally:
        run("docker", "rm", "--force", name)


def test_the_container_answers_both_ways_and_a_kill_loses_no_message(stack, trained_run):
    sqs, s3, queue = boto3.client("sqs"), boto3.client("s3"), stack.service["queue_url"]
    prefix = stack.service["results_prefix"].removeprefix(f"s3://{BUCKET}/")
    texts, names = ["the film is good", "the day is bad"], {f"m{index}" for index in range(40)}

    def best(result):
        return [prediction["labels"][0]["label"] for prediction in result["predictions"][:2]]

    def stored():
        return {Path(item["Key"]).stem for item in s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", [])}

    def count(kind):
        key = f"ApproximateNumberOfMessages{kind}"
        return int(sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=[key])["Attributes"][key])

    with started_task(stack) as task:
        reply = httpx.post(f"http://127.0.0.1:{stack.settings['service']['port']}/predict", json={"inputs": texts})
        assert best(reply.json()) == ["good", "bad"]
        run("docker", "pause", task)
        for name in names:
            body = json.dumps({"id": name, "inputs": texts + ["the cat sat on the mat " * 20] * 250})
            sqs.send_message(QueueUrl=queue, MessageBody=body)
        run("docker", "unpause", task)
        wait_until(stored, what="a first result")
        wait_until(lambda: count("NotVisible") > 4, what="a batch in hand")
        run("docker", "kill", task)
    assert len(stored()) < len(names)

    with started_task(stack) as task:
        wait_until(lambda: count("") + count("NotVisible") == 0, 180, "an empty queue")
        run("docker", "stop", "--time=120", task)
        assert run("docker", "inspect", "--format={{.State.ExitCode}}", task) == "0"
    assert stored() == names
    for name in names:
        assert best(json.load(s3.get_object(Bucket=BUCKET, Key=f"{prefix}{name}.json")["Body"])) == ["good", "bad"]
