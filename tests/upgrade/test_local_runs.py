"""Runs that 0.1 left on this machine, under today's code. They are named by id, so found through 0.1's list of runs."""

import json
import shutil
import signal

import pytest
from safetensors.numpy import load_file

from tests.support.bert import write_csv
from tests.support.jobs import read_until
from tests.upgrade.users import (
    SAMPLES,
    TOKEN,
    TRAINING,
    User,
    check_failed,
    check_nodes_ran,
    check_resumed,
    check_stopped,
    steps_in,
)

pytestmark = pytest.mark.slow

STEPS = 400  # Enough that a stop which is sent at the first step arrives long before the last.
SHELL = {"TOKEN": TOKEN, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


@pytest.fixture
def before(old, tmp_path):
    return User(old, tmp_path / "before", **SHELL)


@pytest.fixture
def after(new, tmp_path):
    """In another folder, so that nothing is found by its path."""
    return User(new, tmp_path / "after", **SHELL)


@pytest.fixture
def steady(tmp_path):
    """The flags for a model with no dropout, as the two releases draw different masks."""
    model = shutil.copytree(SAMPLES / "run/model", tmp_path / "steady")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(
        json.dumps(config | {key: 0.0 for key in config if key.endswith("dropout_prob")})
    )
    return f"--model={model}", "--max-length=16", "--batch-size=4", "--precision=fp32"


def assert_same_weights(found, wanted):
    """But for rounding, as they sum in another order. That is all the gradient that the keys' bias has."""
    found, wanted = (load_file(folder / "model/model.safetensors") for folder in (found, wanted))
    assert found.keys() == wanted.keys()
    assert [name for name in wanted if abs(found[name] - wanted[name]).max() > 2e-6 and "key.bias" not in name] == []


def test_a_stopped_program_opens_reports_and_resumes(before, after, old, new):
    stopped = before.stopped_run()

    assert after.states()[stopped] == "cancelled"
    check_stopped(after, stopped)
    resumed = after.resumed_run(stopped)
    check_resumed(after, resumed)

    check_nodes_ran(after.download(stopped), old, new)
    check_nodes_ran(after.download(resumed), new, old)
    for environment in (old, new):
        for process in ("bin/rankyard run", "scheduler", "--node=0", "--node=1"):
            assert any(process in command for command in environment.importers()), process


def test_a_failed_program_still_says_why(before, after):
    failed = before.failed_run()

    assert after.states()[failed] == "failed"
    check_failed(after, failed)


def test_a_classifier_whose_classes_would_now_be_refused_resumes_and_evaluates_unchanged(
    before, after, steady, tmp_path
):
    labels = ["0.5", "0,2", "2,0", "-", "1", "1.0", "Smith, J"]
    rows = [(f"the text of row {n}", labels[n % 7]) for n in range(21)]
    data = write_csv(before.folder / "rows.csv", rows, ("Some long heading here", "0.5"))
    training = ("--task=classify", f"--data={data}", f"--eval-data={data}", *steady)
    run = before.download(before.json("train", *training, "--max-steps=4", "--checkpoint-every=2")["id"])
    wanted = json.loads((run / "summary.json").read_text())["eval"]
    finished = shutil.copytree(run, tmp_path / "finished")
    assert wanted["examples"] == 22

    scored = after.download(after.json("evaluate", "--model", run, f"--data={data}")["id"])
    for name in ("model", "checkpoints/step-4"):
        shutil.rmtree(run / name)
    resumed = after.download(after.json("train", "--resume", run)["id"])
    for folder in (scored, resumed):
        found = json.loads((folder / "summary.json").read_text())["eval"]
        assert {name: found[name] for name in wanted} == pytest.approx(wanted)
    assert_same_weights(resumed, finished)


def test_stopped_training_resumes_to_the_weights_of_an_undisturbed_run(before, after, old, new, steady):
    training = ("train", *TRAINING[:2], *steady, f"--max-steps={STEPS}")
    undisturbed = before.json(*training, "--detach")["id"]
    with before.start(*training) as command:
        read_until(command, f"/{STEPS}  loss")
        command.send_signal(signal.SIGINT)  # Ctrl-C cancels the run, which saves a checkpoint as it stops.
        command.communicate()
    stopped = after.json("status", "last")["id"]

    facts = after.report(stopped)
    assert facts["state"] == "cancelled" and 0 < facts["steps"] < STEPS
    resumed = after.json("train", "--resume", stopped)["id"]
    assert f"resuming after step {facts['steps']:.0f}" in after.rankyard("logs", resumed)

    before.rankyard("wait", undisturbed)
    found, wanted = after.download(resumed), after.download(undisturbed)
    assert steps_in(found) == steps_in(wanted) == list(range(1, STEPS + 1))
    assert_same_weights(found, wanted)
    for environment in (old, new):
        assert any("-m rankyard.runner.bert train" in command for command in environment.importers())
