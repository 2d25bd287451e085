"""Runs on this machine share their source folder, and with it a script's output folder."""

import pytest

from rankyard.runner.api import Job, RankyardError, plan, plan_sweep, submit_sweep
from rankyard.runner.backends.local.artifact_folders import cleared_afterwards

CONTINUES_IF_IT_CAN = """
import json, os, pathlib, sys
state = pathlib.Path("out/checkpoint-1/trainer_state.json")
if not state.exists():
    state.parent.mkdir(parents=True)
    state.write_text(json.dumps({"global_step": 1, "log_history": [{"step": 1, "eval_loss": float(sys.argv[1])}]}))
"""


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.slow
def test_no_trial_continues_from_the_one_before(tmp_path):
    write(tmp_path / "source/fit.py", CONTINUES_IF_IT_CAN)
    job = Job(command=["python3", "fit.py", "$(RATE)"], source=tmp_path / "source", artifacts=["out"])

    sweep = submit_sweep(job, {"RATE": [2, 1]}, rank_by="eval_loss:min", output=tmp_path / "sweep")

    assert sweep.wait(120).state == "succeeded"
    assert [trial.metric().value for trial in sweep.trials()] == [2, 1]
    assert not (tmp_path / "source/out").exists()


def test_old_checkpoints_get_a_warning_and_stop_a_sweep(tmp_path):
    job = Job(command=["p"], source=tmp_path, artifacts=["out"])
    write(tmp_path / "out/notes.txt")
    write(tmp_path / "base/checkpoint-9/trainer_state.json")
    assert plan(job).notices == []

    write(tmp_path / "out/checkpoint-5/trainer_state.json")

    assert ["already holds out/checkpoint-5." in each for each in plan(job).notices] == [True]
    with pytest.raises(RankyardError, match="already holds out/checkpoint-5"):
        plan_sweep(job, {"RATE": [1, 2]})


def test_clearing_loses_no_file(tmp_path):
    source, run = tmp_path / "source", tmp_path / "run"
    write(source / "out/old")
    write(tmp_path / "data/rows")

    with cleared_afterwards(source, ["out", "linked", "."], run):
        for name in ("out/stored", "out/new/changed", "edited.py"):
            write(source / name, "new")
        write(run / "out/stored", "new")
        write(run / "out/new/changed", "old")
        for link in ("out/data", "linked"):
            (source / link).symlink_to(tmp_path / "data")

    assert sorted(path.name for path in source.rglob("*")) == ["edited.py", "linked", "old", "out"]
    assert [path.relative_to(run).as_posix() for path in run.glob("unstored/**/c*")] == ["unstored/out/new/changed"]
    assert (tmp_path / "data/rows").exists()
