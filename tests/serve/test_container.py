"""A model trained on two nodes of Batch, its service on the real provider, and the container as ECS would start it."""

import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import boto3
import httpx
import openai
import pytest

from rankyard.runner.contract.system.ports import reserve_port
from tests.serve.tasks import run, started_task
from tests.support.bert import TOPICS, RunFolder, write_csv
from tests.support.rig import rankyard, wait_until
from tests.support.tiny_model import make_tiny_model

SECRETS = {"arn:aws:ssm:us-east-1:123456789012:parameter/team/token": "unused"}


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
def trained_run(batch_stack, tmp_path_factory):
    """An embedding model, whose pooling is in a folder within the model's."""
    folder = tmp_path_factory.mktemp("training")
    pairs = [pair for words in TOPICS.values() for pair in itertools.permutations(words.split(), 2)]
    data = write_csv(
        folder / "pairs.csv", [(f"the {one}", f"my {other}") for one, other in pairs], ("anchor", "positive")
    )
    inputs = ["--task=embed", "--pooling=max", f"--data={data}", f"--model={make_tiny_model(folder / 'tiny')}"]
    settings = ["--max-steps=60", "--batch-size=8", "--learning-rate=3e-3", f"--output={folder}/run"]
    done = rankyard("train", *inputs, *settings, "--nodes=2", "--stack=dev", "--json", timeout=500)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["id"], RunFolder(folder / "run")


@pytest.fixture(scope="module")
def stack(pulumi_cli, cpu_image, batch_stack, trained_run, tmp_path_factory):
    run_id, _ = trained_run
    folder = shutil.copytree(Path(__file__).with_name("program"), tmp_path_factory.mktemp("stack") / "program")
    subnets = boto3.client("ec2").describe_subnets()["Subnets"][:2]
    service = {
        "model": run_id,
        "port": reserve_port(),
        "environment": {"EMPTY": "", "OMP_NUM_THREADS": "1"},
        "volumes": [{"path": "/scratch", "hostPath": "/mnt/scratch"}, {"path": "/data", "fileSystemId": "fs-0a"}],
        "secrets": {"TOKEN": "ssm:/team/token"},
        "wait": False,  # The emulator runs no tasks.
        "queue": {"visibilityTimeout": 6},
    }
    network = {"vpcId": subnets[0]["VpcId"], "privateSubnetIds": [subnet["SubnetId"] for subnet in subnets]}
    image = run("docker", "inspect", "--format={{.Id}}", cpu_image)
    settings = {"network": network, "fleet": {}, "service": service, "image": image, "bucket": batch_stack.bucket}
    return Stack(folder, settings)


def test_an_empty_variable_a_secret_and_volumes_leave_the_second_preview_empty(stack):
    stack.pulumi("preview", "--refresh", "--expect-no-changes")


def test_the_container_answers_both_ways_and_a_kill_loses_no_message(stack, trained_run):
    from sentence_transformers import SentenceTransformer

    _, trained = trained_run
    assert trained.summary["world_size"] == 2 and trained.summary["last_loss"] < trained.summary["first_loss"]
    bucket, url = stack.settings["bucket"], f"http://127.0.0.1:{stack.settings['service']['port']}"
    sqs, s3, queue = boto3.client("sqs"), boto3.client("s3"), stack.service["queue_url"]
    prefix = stack.service["results_prefix"].removeprefix(f"s3://{bucket}/")
    texts, names = ["the cat", "my green card"], {f"m{index}" for index in range(40)}
    library = SentenceTransformer(str(trained.path / "model"), device="cpu")
    expected = [pytest.approx(vector, abs=1e-5) for vector in library.encode(texts).tolist()]

    def vectors(result):
        return [prediction["embedding"] for prediction in result["predictions"][:2]]

    def stored():
        return {Path(item["Key"]).stem for item in s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])}

    def count(kind):
        key = f"ApproximateNumberOfMessages{kind}"
        return int(sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=[key])["Attributes"][key])

    with started_task(stack.service["task_definition"], SECRETS) as task:
        assert vectors(httpx.post(f"{url}/predict", json={"inputs": texts}, timeout=60).json()) == expected
        with openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
            assert [each.embedding for each in client.embeddings.create(model="any", input=texts).data] == expected
        run("docker", "pause", task)
        for name in names:
            body = json.dumps({"id": name, "inputs": texts + ["the cat sat on the mat " * 20] * 250})
            sqs.send_message(QueueUrl=queue, MessageBody=body)
        run("docker", "unpause", task)
        wait_until(stored, what="a first result")
        wait_until(lambda: count("NotVisible") > 4, what="a batch in hand")
        run("docker", "kill", task)
    assert len(stored()) < len(names)

    with started_task(stack.service["task_definition"], SECRETS) as task:
        wait_until(lambda: count("") + count("NotVisible") == 0, 180, "an empty queue")
        run("docker", "stop", "--time=120", task)
        assert run("docker", "inspect", "--format={{.State.ExitCode}}", task) == "0"
    assert stored() == names
    for name in names:
        assert vectors(json.load(s3.get_object(Bucket=bucket, Key=f"{prefix}{name}.json")["Body"])) == expected
