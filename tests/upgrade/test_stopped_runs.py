"""Runs that earlier releases stopped halfway: of program.py on two nodes, and of the trainer with no dropout."""

import json
import shutil

import pytest
from safetensors.numpy import load_file

from rankyard.runner.api import Job, open_run, submit
from tests.support.commands import rankyard_here
from tests.support.rig import ROOT, rankyard
from tests.upgrade import program

START, TOKEN, TRAINING_STEPS = "first weight", "a secret", 200


@pytest.fixture(params=["0.1", "0.2", "0.3"])
def samples(request, tmp_path):
    return shutil.copytree(ROOT / "tests/promises" / request.param, tmp_path / request.param, symlinks=True)


def facts_of(folder):
    (facts,) = json.loads(rankyard_here("report", folder, "--json").stdout)["runs"]
    return facts


def steps_in(run):
    return [json.loads(line)["step"] for line in run.read("metrics.jsonl").splitlines()]


def test_a_stopped_program_opens(samples):
    run, facts = open_run(samples / "stopped-program"), facts_of(samples / "stopped-program")
    assert (run.status().state, facts["steps"], facts["last"]["loss"]) == ("cancelled", 4, 1 / 4)
    assert sum(line.text == "holding" for line in run.logs()) == 2


def test_a_failed_program_still_says_why(samples):
    failure = open_run(samples / "failed-program").status().failure
    assert (failure.kind, failure.rank, failure.exit_code) == ("program", 1, 7)
    assert "the data is bad" in facts_of(samples / "failed-program")["reason"]


@pytest.mark.slow
def test_a_stopped_program_ends_as_if_it_had_never_stopped(samples, tmp_path):
    (tmp_path / "start.txt").write_text(START)
    job = Job(command=["python3", program.__file__], nodes=2, inputs={"start": str(tmp_path / "start.txt")})
    run = submit(
        job.replace(environment={"TOKEN": TOKEN}), output=tmp_path / "on", resume=str(samples / "stopped-program")
    )
    assert run.wait(120).state == "succeeded" and steps_in(run) == [1, 2, 3, 4, 5, 6]
    for rank in (0, 1):
        assert any(line.text == f"node {rank} starts after step 3" for line in run.logs())
        weight = START + TOKEN
        for step in range(1, program.STEPS + 1):
            weight = program.after_step(weight, step, rank)
        assert run.read(f"weight-{rank}.txt").decode() == weight


@pytest.mark.slow
def test_stopped_training_ends_with_the_weights_that_its_release_gave_undisturbed(samples, tmp_path):
    (checkpoint,) = (samples / "stopped-training/checkpoints").iterdir()
    flags = [f"--data={ROOT}/tests/promises/0.1/data.txt", f"--model={checkpoint}", f"--output={tmp_path}/on"]
    done = rankyard("train", f"--resume={samples}/stopped-training", *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 0, done.stderr
    assert ("read by today's rules" in done.stderr) == (samples.name == "0.1")
    assert steps_in(open_run(tmp_path / "on")) == list(range(1, TRAINING_STEPS + 1))
    found, wanted = load_file(tmp_path / "on/model/model.safetensors"), load_file(samples / "undisturbed.safetensors")
    assert found.keys() == wanted.keys()
    # But for rounding, as releases sum in another order. That is all the gradient that the keys' bias has.
    assert [name for name in wanted if abs(found[name] - wanted[name]).max() > 2e-6 and "key.bias" not in name] == []
