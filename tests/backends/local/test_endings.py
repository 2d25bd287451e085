"""Whatever was started for a run ends with it."""

import errno
import signal
from pathlib import Path

import pytest

from rankyard.runner.api import load_job, submit, submit_sweep
from tests.support.jobs import log_text, marked_processes, project, start
from tests.support.rig import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def job(tmp_path):
    return load_job(project(tmp_path / "p", "print('holding'); time.sleep(600)"))


def holding(run):
    wait_until(lambda: "holding" in log_text(run), 60)
    return run


def test_the_trial_of_a_sweep_that_is_killed(job, mark, tmp_path):
    trial = holding(submit_sweep(job, {"A": [1, 2]}, output=tmp_path / "sweep").trials()[0])
    next(each for each in marked_processes(mark) if any(word.endswith("local.sweep") for word in each.cmdline())).kill()
    assert trial.wait(60).state == "cancelled"


def test_a_run_that_is_cancelled_on_a_full_disk(job, mark, tmp_path, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = holding(submit(job, output=tmp_path / "run"))
    monkeypatch.setattr(Path, "write_text", no_space)
    run.cancel()
    assert run.wait(60).state == "cancelled"


def test_a_shells_command_and_what_that_left_running(job, mark, tmp_path):
    run = holding(submit(job, output=tmp_path / "run"))
    with start("shell", run.id, "--", "sh", "-c", "setsid sleep 601 & sleep 602") as shell:
        wait_until(lambda: any(each.cmdline() == ["sleep", "602"] for each in marked_processes(mark)), 60)
        run.cancel()
        assert shell.wait(60) == 128 + signal.SIGKILL
