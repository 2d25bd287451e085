"""The Trainer example, which knows nothing of rankyard, on the emulated Batch."""

import importlib.metadata
import json
import shutil
import zipfile

import pytest
import yaml
from transformers import AutoModelForMaskedLM

from rankyard.runner.api import open_run
from rankyard.runner.contract.run.checkpoints import newest_step
from tests.support.jobs import read_until, start
from tests.support.rig import ROOT, rankyard, wait_until

STEPS = 600


def repack(package, folder):
    """A wheel of a package that is installed here, as the nodes reach no index."""
    found = importlib.metadata.distribution(package)
    tag = next(line for line in found.read_text("WHEEL").splitlines() if line.startswith("Tag: ")).split()[1]
    with zipfile.ZipFile(folder / f"{package}-{found.version}-{tag}.whl", "w") as wheel:
        for file in found.files:
            if ".." not in file.parts and file.suffix != ".pyc":
                wheel.write(file.locate(), str(file))


@pytest.fixture
def example(tmp_path, tiny):
    folder = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "trainer"
    (folder / "wheels").mkdir()
    for package in ("accelerate", "psutil"):
        repack(package, folder / "wheels")
    with open(folder / "requirements.txt", "a") as file:
        file.write("--no-index\n--find-links wheels\n")
    job = yaml.safe_load((folder / "train.yaml").read_text())
    job["command"] += ["--model=$(RANKYARD_INPUT_MODEL)", f"--max_steps={STEPS}", "--save_steps=50"]
    job["inputs"]["model"] = str(tiny)
    (folder / "train.yaml").write_text(json.dumps(job))
    return folder


def test_it_loses_a_host_continues_from_its_own_checkpoint_and_its_model_comes_back(
    example, batch_stack, emulator, tmp_path
):
    client = start("run", "--stack", "dev", "--output", tmp_path / "trained", cwd=example)
    said = read_until(client, "Starting 2 ranks")
    run = open_run("last")
    wait_until(lambda: newest_step(run.store), 300, "a checkpoint")
    emulator.set_faults(loseHost=f"{run.record.batch.job_id}#1")
    said += client.communicate(timeout=900)[0]

    assert client.returncode == 0, said
    first, second = run.attempts()
    assert (first.failure.kind, first.failure.node) == ("lost", 1) and 50 <= second.first_step < STEPS
    assert f"Resuming from checkpoint out/checkpoint-{second.first_step}." in said
    assert "started again" not in said and "not in the run's folder" not in said

    out = tmp_path / "trained/out"
    AutoModelForMaskedLM.from_pretrained(out)
    assert {path.name for path in out.glob(f"checkpoint-{STEPS}/rng_*")} == {"rng_state_0.pth", "rng_state_1.pth"}
    assert sorted(path.name for path in out.glob("checkpoint-*"))[-2:] == ["checkpoint-550", "checkpoint-600"]
    # The second attempt logged only the steps after its checkpoint, and Trainer's history has them all.
    logged = sum("'loss'" in line.text for line in run.logs(rank=0, attempt=2))
    assert logged == (STEPS - second.first_step) // 5
    (report,) = json.loads(rankyard("report", tmp_path / "trained", "--json", cwd=tmp_path).stdout)["runs"]
    assert report["steps"] == STEPS and "loss" in report["last"]
