"""Files as release 0.3 stored them, in the formats that it added or added to. The samples are never edited."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from rankyard.components.config.deployed import DataRecord
from rankyard.runner.api import Target, load_job
from rankyard.runner.bert.loop.checkpoints import load_state
from rankyard.runner.contract.records import decode
from rankyard.runner.contract.run.index import Index
from rankyard.runner.contract.serving import Origin
from tests.promises.test_stored_by_0_2 import holds
from tests.support.pulumi_mocks import deploy_stack
from tests.support.rig import rankyard

SAMPLES = Path(__file__).with_name("0.3")
(CHECKPOINT,) = (SAMPLES / "stopped-training/checkpoints").iterdir()


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "copy", symlinks=True)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("rankyard-origin.json", Origin), ("stopped-workspace/rankyard-index/attempt-1-node-0.json", Index)],
)
def test_a_record_is_read_whole(name, kind):
    content = (SAMPLES / name).read_bytes()
    assert holds(decode(kind, content), json.loads(content))


def test_stack_outputs():
    outputs = Target(outputs=SAMPLES / "outputs.json").stack_outputs
    assert holds(outputs.model_dump(), json.loads((SAMPLES / "outputs.json").read_text()))
    assert outputs.release == "0.3.0" and outputs.network.private_subnet_ids


def test_the_record_of_a_queue():
    record = DataRecord.model_validate_json((SAMPLES / "data-record.json").read_text())
    assert (record.kind, record.fate, record.component) == ("queue", "keep", "rankyard-prod-service-requests")


def test_a_stack_file_deploys():
    deployment = deploy_stack(yaml.safe_load((SAMPLES / "Pulumi.dev.yaml").read_text())["config"])
    assert len(deployment.all("ListenerRule")) == len(deployment.all("ScheduledAction")) == 2
    assert deployment.all("FlowLog") and len(deployment.all("NatGateway")) > 1


def test_a_job_file():
    job = load_job(SAMPLES / "train.yaml")
    assert job.mounts == {"data/corpus": "s3://my-bucket/corpus", "base": "hf://openai-community/gpt2"}
    assert (job.exclude, job.restore, job.independent) == (["wandb", "./data/*.bin"], "checkpoint", True)


def test_a_checkpoint_has_its_place_in_the_rows():
    state, position = load_state(CHECKPOINT)
    assert 0 < position.seen <= 4 * state.step


@pytest.mark.slow
def test_a_workspace_comes_back(folder, tmp_path):
    (tmp_path / "source").mkdir()
    flags = [f"--resume={folder}/stopped-workspace", "--source=source", "--output=on"]
    done = rankyard("run", *flags, "--", "sh", "-c", "echo second >> out/log.txt", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "on/out/log.txt").read_text() == "first\nsecond\n"


@pytest.mark.slow
def test_predictions_go_on_from_their_shards(folder, tmp_path):
    (tmp_path / "rows.txt").write_text("".join(f"cat {n}\n" for n in range(4000)))
    flags = [f"--resume={folder}/stopped-predictions", "--data=rows.txt", f"--model={CHECKPOINT}", "--output=on"]
    done = rankyard("predict", *flags, "--batch-size=64", cwd=tmp_path)
    assert done.returncode == 0 and "resuming after" in done.stdout, done.stderr
    lines = (tmp_path / "on/predictions.jsonl").read_text().splitlines()
    assert [json.loads(line)["line"] for line in lines] == list(range(1, 4001))
