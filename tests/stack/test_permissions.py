"""The emulator enforces no IAM, so every call of the client and the nodes is checked against its role's policy.

The server's calls are checked in tests/serve/test_worker.py.
"""

import json

import boto3
import pytest

from rankyard import components as ry
from rankyard.components.iam.policies import Account
from rankyard.components.iam.user_policies import image_builder_statements, submitter_statements
from tests.stack.calls import recorded_calls
from tests.support.account import make_stack
from tests.support.iam import allows
from tests.support.pulumi_mocks import ACCOUNT, REGION, ZONES, deploy
from tests.support.rig import rankyard, wait_until
from tests.support.tiny_model import make_tiny_model

ACCESS = ry.AccessSettings(read=["s3://my-data/corpus/"])
ROLES = {role: f"arn:aws:iam::{ACCOUNT}:role/{role}" for role in ("job", "execution")}
# It writes a checkpoint large enough for a multipart upload, and prunes it once a newer one is whole.
PROGRAM = """
import os, pathlib, shutil, time
checkpoints = pathlib.Path(os.environ["RANKYARD_RUN_DIR"], "checkpoints")
if "RANKYARD_CHECKPOINT" not in os.environ:
    (checkpoints / "step-1").mkdir(parents=True)
    (checkpoints / "step-1" / "weights").write_bytes(bytes(9 << 20))
    (checkpoints / "step-1" / "DONE").touch()
else:
    shutil.copytree(checkpoints / "step-1", checkpoints / "step-2")
    (checkpoints / "step-2" / "DONE").touch()
    time.sleep(8)
    shutil.rmtree(checkpoints / "step-1")
"""
JOB = """
command: [python3, p.py]
inputs: {folder: "s3://my-data/corpus", file: "s3://my-data/corpus/a.txt", big: big.bin}
secrets: {A: "secretsmanager:rankyard/dev/a", B: "ssm:/rankyard/dev/b"}
"""


@pytest.fixture(scope="module")
def stack(cpu_image, emulator):
    made = make_stack(
        cpu_image, readable=ACCESS.readable, job_role_arn=ROLES["job"], execution_role_arn=ROLES["execution"]
    )
    # As in a real stack, the pool's definition has roles and tags, which a derived one inherits.
    batch = boto3.client("batch")
    (definition,) = batch.describe_job_definitions(jobDefinitionName="dev-cpu")["jobDefinitions"]
    nodes = definition["nodeProperties"]
    nodes["nodeRangeProperties"][0]["container"] |= {"jobRoleArn": ROLES["job"], "executionRoleArn": ROLES["execution"]}
    batch.register_job_definition(jobDefinitionName="dev-cpu", type="multinode", nodeProperties=nodes, tags={"a": "b"})
    boto3.client("s3").create_bucket(Bucket="my-data")
    boto3.client("s3").put_object(Bucket="my-data", Key="corpus/a.txt", Body=b"the cat sat on the mat\n" * 200)
    boto3.client("secretsmanager").create_secret(Name="rankyard/dev/a", SecretString="one")
    boto3.client("ssm").put_parameter(Name="/rankyard/dev/b", Value="two", Type="SecureString")
    return made


@pytest.fixture(scope="module")
def day_of_work(stack, emulator, cpu_image, tmp_path_factory):
    """Runs every command that talks to AWS."""
    folder = tmp_path_factory.mktemp("work")
    (folder / "p.py").write_text(PROGRAM)
    (folder / "train.yaml").write_text(JOB)
    (folder / "big.bin").write_bytes(bytes(9 << 20))

    def run(*arguments, who="submitter", codes=(0,)):
        done = rankyard(*arguments, cwd=folder, env={"AWS_ACCESS_KEY_ID": f"recorded-{who}", "RANKYARD_STACK": "dev"})
        assert done.returncode in codes and "Traceback" not in done.stderr, done.stderr
        return done.stdout

    run("run")
    run("run", "--resume", "last")
    model = make_tiny_model(tmp_path_factory.mktemp("model"))
    training = ("--task", "mlm", "--data", "s3://my-data/corpus/", "--model", model, "--max-length", 16)
    run("train", *training, "--max-steps", 2, "--batch-size", 2, "--nodes", 2)
    for command in (["jobs"], ["logs", "last"], ["download", "last"], ["report", "last", "--output", "report.html"]):
        run(*command)
    run("check", "-f", "train.yaml", codes=(0, 1))  # This stack has no NAT gateway, which is a finding.

    emulator.set_faults(runnable="UNDETERMINED - waiting")
    queued = run("run", "--detach").strip()
    wait_until(lambda: json.loads(run("status", queued, "--json"))["state"] == "queued")
    run("cancel", queued)

    (folder / "Dockerfile").write_text(f"FROM {cpu_image}\nENV MINE=1\n")
    run("cancel", run("run", "--image", "@image", "--detach", who="builder").strip(), who="builder")


def denied(calls, statements):
    # An input is first tried as one file, and a refusal of that is taken to mean a folder.
    probe = ("s3:GetObject", "arn:aws:s3:::my-data/corpus")
    return sorted({call[:2] for call in calls if not allows({"Statement": statements}, *call)} - {probe})


def actions(calls):
    return {action for action, _, _ in calls}


def test_the_submitter_policy_allows_every_call_of_the_client(day_of_work, stack, emulator):
    calls = recorded_calls(emulator, "recorded-submitter")
    assert {"batch:SubmitJob", "batch:TerminateJob", "logs:GetLogEvents", "s3:PutObject"} <= actions(calls)
    assert denied(calls, submitter_statements(stack, Account(ACCOUNT, REGION), [])) == []


def test_an_own_image_needs_the_second_policy_and_no_more(day_of_work, stack, emulator):
    calls, account = recorded_calls(emulator, "recorded-builder"), Account(ACCOUNT, REGION)
    submitter = submitter_statements(stack, account, [])
    assert {"batch:RegisterJobDefinition", "iam:PassRole"} <= {action for action, _ in denied(calls, submitter)}
    assert denied(calls, submitter + image_builder_statements(stack, account)) == []


def test_the_job_role_allows_every_call_of_the_nodes(day_of_work, stack, emulator):
    def pool():
        wiring = {"vpc_id": "vpc-1", "subnets": {ZONES[0]: "subnet-1"}, "image": "image", "log_group": "logs"}
        settings = ry.PoolSettings(instance_type="m6i.large", access=ACCESS)
        ry.BatchPool("cpu", settings, bucket=stack.bucket, secrets_prefix=stack.secrets_prefix, **wiring)

    calls = recorded_calls(emulator, "node")
    assert {"s3:DeleteObject", "secretsmanager:GetSecretValue", "ssm:GetParameter"} <= actions(calls)
    assert any(action == "s3:PutObject" and "/prepared/" in resource for action, resource, _ in calls)
    assert denied(calls, deploy(pool).one("RolePolicy").json("policy")["Statement"]) == []
