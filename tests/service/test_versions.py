"""What `rankyard service deploy` and `rollback` refuse, what is copied, and what a failed update leaves."""

import hashlib
import json
from types import SimpleNamespace

import boto3
import pytest

from rankyard.runner.base.aws import Aws
from rankyard.runner.bert_jobs.models import resolve_model
from rankyard.runner.contract.storage.stores import S3Store
from rankyard.runner.errors import RankyardError
from rankyard.runner.outputs import ServiceOutputs
from rankyard.runner.serve.sources import fetched
from rankyard.runner.stack.promotion import promote
from rankyard.runner.stack.service_versions import deploy_model, roll_back
from tests.support.rig import ROOT

MODEL = ROOT / "tests/promises/0.1/run/model"


@pytest.fixture
def stack(bare_stack, tmp_path):
    """Stands for a stack whose update fails."""
    service = ServiceOutputs(cluster="cluster", name="serving", task_definition="serving:1", task_role_arn="")
    file = tmp_path / "Pulumi.dev.yaml"
    file.write_text("# Mine.\n")

    def up(confirm):
        raise RankyardError(f"The tasks did not become healthy with {file.read_text()}")

    return SimpleNamespace(
        file=file,
        outputs=lambda: bare_stack.model_copy(update={"service": service}),
        aws_profile=lambda: None,
        get_config=lambda key: None,
        set_config=lambda key, value: value and file.write_text(f"{key}: {value}"),
        up=up,
    )


def stored_model(bucket, prefix, without="", **config):
    s3 = boto3.client("s3")
    for path in MODEL.iterdir():
        content = json.dumps(json.loads(path.read_text()) | config) if path.name == "config.json" else path.read_bytes()
        if path.name != without:
            s3.put_object(Bucket=bucket, Key=f"{prefix}/{path.name}", Body=content)
    return f"s3://{bucket}/{prefix}/"


@pytest.mark.parametrize(
    ("changes", "task", "message"),
    [
        ({"without": "model.safetensors"}, None, "lacks a config.json or weights"),
        ({"without": "tokenizer.json"}, None, "tokenizer"),
        ({"architectures": ["BertForQuestionAnswering"], "rankyard": {}}, None, "BertForQuestionAnswering"),
        ({}, "classify", "--task is classify, but the model's is mlm"),
    ],
)
def test_a_model_that_the_server_would_refuse_is_not_deployed(stack, bare_stack, tmp_path, changes, task, message):
    model = stored_model(bare_stack.bucket, tmp_path.name, **changes)
    with pytest.raises(RankyardError, match=message) as raised:
        deploy_model(stack, model, task=task)
    assert "healthy" not in str(raised.value) and stack.file.read_text() == "# Mine.\n"


def test_a_failed_update_leaves_the_stacks_file_as_it_was(stack, bare_stack, capsys):
    model = stored_model(bare_stack.bucket, "good")
    with pytest.raises(RankyardError, match=f"healthy with service.model: s3://{bare_stack.bucket}/models/good-"):
        deploy_model(stack, model)
    assert stack.file.read_text() == "# Mine.\n" and "is as it was" in capsys.readouterr().err


def test_a_rollback_needs_an_earlier_version(stack):
    with pytest.raises(RankyardError, match="no earlier model or image"):
        roll_back(stack, None, None)


def test_a_copy_has_its_hashes_and_its_origin_and_is_served_only_as_it_was_made(bare_stack):
    source = stored_model(bare_stack.bucket, "mine/model")
    address = promote(resolve_model(source), Aws(), bare_stack.bucket, "p/dev")
    copy = S3Store(address)
    origin = json.loads(copy.read("rankyard-origin.json"))
    assert (origin["source"], origin["stack"]) == (source, "p/dev")
    assert origin["files"] == {
        path.name: hashlib.sha256(S3Store(source).read(path.name)).hexdigest() for path in MODEL.iterdir()
    }
    assert promote(resolve_model(address), Aws(), bare_stack.bucket, None) == address
    copy.write("config.json", copy.read("config.json") + b" ")
    with pytest.raises(RankyardError, match=r"is not as it was deployed: config.json changed"), fetched(address):
        pass
    assert promote(resolve_model(source), Aws(), bare_stack.bucket, None) == address
    with fetched(address) as folder:
        assert (folder / "model.safetensors").read_bytes() == (MODEL / "model.safetensors").read_bytes()


def test_a_file_that_is_not_what_its_run_stored_is_not_promoted(bare_stack):
    source = stored_model(bare_stack.bucket, "changed")
    S3Store(source).put("model.safetensors", MODEL / "model.safetensors", "0" * 64)
    with pytest.raises(RankyardError, match="has changed since it was stored"):
        promote(resolve_model(source), Aws(), bare_stack.bucket, None)


def test_a_runs_model_is_served_and_not_a_config_json_of_its_script(bare_stack):
    stored_model(bare_stack.bucket, "script/model")
    run = S3Store(f"s3://{bare_stack.bucket}/script")
    for name in ("run.json", "config.json"):
        run.write(name, b"{}")
    with fetched(run.address) as folder:
        assert (folder / "model.safetensors").is_file()
