"""Files as release 0.1 stored them. The samples are never edited: a new format adds a folder beside them."""

import json
import shutil
from pathlib import Path

import pytest

from rankyard.runner.api import RankyardError, Target, load_job, open_run, plan, submit, train_job
from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.contract.run.checkpoints import newest_step
from tests.support.rig import rankyard

SAMPLES = Path(__file__).with_name("0.1")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "copy")


def test_stack_outputs():
    outputs = Target(outputs=SAMPLES / "outputs.json").stack_outputs
    stored = json.loads((SAMPLES / "outputs.json").read_text())
    assert outputs.model_dump(exclude_unset=True) == stored | {"release": "0.1.0"}
    assert outputs.pools["gpu"].node.gpus == 1
    with pytest.raises(RankyardError, match=r"deployed by rankyard 0\.1\.0.*rankyard stack up dev"):
        plan(load_job(SAMPLES / "train.yaml"), Target(outputs=outputs))


def test_a_job_file_with_every_key():
    job = load_job(SAMPLES / "train.yaml")
    assert (job.command, job.nodes, job.timeout, job.resources.memory) == (["python3", "p.py", "1.10"], 2, 5400, "4Gi")
    assert len(job.model_dump(exclude_defaults=True)) == 17


def test_a_run_opens_and_reports(folder):
    run = open_run(folder / "run")
    assert (run.status().state, run.record.nodes, newest_step(run.store)) == ("succeeded", 2, 4)
    assert any(line.text.startswith("step 4/4") for line in run.logs(rank=0))
    assert rankyard("report", folder / "run", "--output", folder / "report.html").returncode == 0
    assert run.id in (folder / "report.html").read_text()


@pytest.mark.slow
def test_training_continues_from_its_checkpoint(folder):
    earlier = open_run(folder / "run")
    job = train_job(folder / "data.txt", model=folder / "run", resume=earlier, max_steps=6).replace(nodes=1)
    run = submit(job, output=folder / "later", resume=earlier)
    assert run.wait(300).state == "succeeded", list(map(str, run.logs()))
    metrics = run.read("metrics.jsonl")
    assert metrics.startswith(earlier.read("metrics.jsonl"))
    assert [json.loads(line)["step"] for line in metrics.splitlines()] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("outputs.json", lambda folder: Target(outputs=folder / "outputs.json").stack_outputs),
        ("run/run.json", lambda folder: open_run(folder / "run")),
        ("run/attempts/1.json", lambda folder: open_run(folder / "run").status()),
        (
            "run/checkpoints/step-4/rankyard-manifest-0.json",
            lambda folder: plan(load_job(folder / "train.yaml"), resume=str(folder / "run")),
        ),
    ],
)
def test_a_format_from_a_later_release_is_refused(folder, name, use):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | {"format": 99}))
    with pytest.raises(RankyardError, match=r"format 99.*Upgrade rankyard"):
        use(folder)


def test_so_is_a_later_spec():
    with pytest.raises(RankyardError, match="Upgrade rankyard"):
        Spec.from_json(b'{"format": 99}')
