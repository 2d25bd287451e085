"""Files as release 0.2 stored them, in the formats that it added or added to. The samples are never edited."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from rankyard.components.config.deployed import DataRecord
from rankyard.runner.api import RankyardError, Target, load_job, open_run, open_sweep
from rankyard.runner.contract.control.heartbeats import read_heartbeat
from rankyard.runner.contract.control.ledger import Ledger
from rankyard.runner.contract.control.membership import Membership
from rankyard.runner.contract.control.notifications import Deliveries
from rankyard.runner.contract.control.plan import ControlPlan
from rankyard.runner.contract.control.run_index import RunIndex
from rankyard.runner.contract.control.sweeps import SweepRecord
from rankyard.runner.contract.records import as_values
from rankyard.runner.node.staging.packages import Resolution
from tests.support.pulumi_mocks import deploy_stack
from tests.support.rig import rankyard

SAMPLES = Path(__file__).with_name("0.2")
VERSIONED = [
    ("control-plan.json", ControlPlan),
    ("run/rankyard-jobs.json", Ledger),
    ("run/rankyard-members.json", Membership),
    ("run/rankyard-notified.json", Deliveries),
    ("sweep/rankyard-sweep.json", SweepRecord),
    ("sweep/winner/rankyard-packages.json", Resolution),
]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "copy", symlinks=True)


def holds(read, stored):
    """Whether nothing that was stored has been lost. Later releases may add keys."""
    if isinstance(stored, dict):
        values = read if isinstance(read, dict) else as_values(read)
        return all(key in values and holds(values[key], each) for key, each in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


@pytest.mark.parametrize(("name", "kind"), [*VERSIONED, ("index.json", RunIndex)])
def test_a_record_is_read_whole(name, kind):
    content = (SAMPLES / name).read_bytes()
    assert holds(kind.from_json(content), json.loads(content))


@pytest.mark.parametrize(("name", "kind"), VERSIONED)
def test_one_from_a_later_release_is_refused(name, kind):
    later = json.loads((SAMPLES / name).read_bytes()) | {"format": 99}
    with pytest.raises(RankyardError, match=r"format 99.*Upgrade rankyard"):
        kind.from_json(json.dumps(later).encode())


def test_stack_outputs():
    outputs = Target(outputs=SAMPLES / "outputs.json").stack_outputs
    stored = json.loads((SAMPLES / "outputs.json").read_text())
    stored["pools"] |= stored.pop("spotPools")
    del stored["features"]
    assert holds(outputs.model_dump(), stored) and outputs.release == "0.2.0"
    assert (outputs.pools["spot"].fallback, outputs.limits.max_cost.max) == (["gpu"], 100)


def test_a_stack_file_deploys():
    deployment = deploy_stack(yaml.safe_load((SAMPLES / "Pulumi.dev.yaml").read_text())["config"])
    assert {role["path"] for role in deployment.all("Role") if role.inputs} == {"/ml/"}
    assert deployment.one("Budget")["limitAmount"] == "500.00"


def test_the_record_of_a_store_of_data():
    record = DataRecord.model_validate_json((SAMPLES / "data-record.json").read_text())
    assert (record.kind, record.fate) == ("bucket", "keep")


def test_a_job_file():
    job = load_job(SAMPLES / "train.yaml")
    assert (job.min_nodes, job.nodes, job.pool, job.fallback, job.fallback_after) == (2, 4, "spot", ["gpu"], 600)
    assert (job.artifacts, job.idle_timeout, job.notify) == (["out", "results/*.csv"], 1200, ["topic", "webhook"])


def test_an_elastic_run_opens_and_reports(folder):
    run = open_run(folder / "run")
    assert (run.status().state, run.record.min_nodes, run.metric().name) == ("succeeded", 1, "eval/loss")
    assert read_heartbeat(run.store, 1).time > run.record.created
    assert rankyard("report", folder / "run", "--output", folder / "report.html").returncode == 0
    assert run.id in (folder / "report.html").read_text()


def test_the_readings_of_a_run(folder):
    shutil.copy(SAMPLES / "rankyard-usage.json", folder / "run")
    usage = open_run(folder / "run").usage()
    assert (usage.progress.total, usage.nodes[1].gpus[0].ecc_errors, usage.waste[0].kind) == (150, 1, "idle_gpus")


@pytest.mark.slow
def test_training_continues_with_its_labels_and_its_best_step(folder, webhook, monkeypatch):
    monkeypatch.setenv("RANKYARD_WEBHOOK", webhook.url)  # The run notified one, and so does its continuation.
    earlier, later = open_run(folder / "run"), folder / "later"
    flags = ["--max-steps=6", "--learning-rate=10", "--nodes=1", f"--output={later}"]
    done = rankyard("train", f"--resume={folder}/run", f"--data={folder}/rows.csv", f"--model={folder}/run", *flags)
    assert done.returncode == 0, done.stderr
    assert open_run(later).read("metrics.jsonl").startswith(earlier.read("metrics.jsonl"))
    assert json.loads((later / "model/config.json").read_text())["id2label"] == {"0": "animal", "1": "place"}
    assert json.loads((later / "summary.json").read_text())["best"] == json.loads(earlier.read("summary.json"))["best"]


def test_a_sweep_opens_and_its_winner_continues_from_trainers_checkpoint(folder):
    winner = open_sweep(folder / "sweep").winner()
    assert (winner.record.job["environment"], winner.metric().value) == ({"RATE": "0.3"}, 0)
    show = 'cat "$RANKYARD_CHECKPOINT/trainer_state.json"'
    done = rankyard("run", f"--resume={folder}/sweep/winner", "--artifact=out", "--", "sh", "-c", show, cwd=folder)
    assert done.returncode == 0 and '{"global_step": 3}' in done.stdout + done.stderr, done.stderr
