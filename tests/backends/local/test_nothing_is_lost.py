"""The whole promise, under random faults: every run ends, a success has every byte, any other says what it lacks.

The soak lane has each fault once, at the real timeouts. There, TEST_SEEDS=100-200 tries other seeds.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rankyard.runner.contract.job.timeouts import SCALE_VARIABLE
from tests.support.chaos import FAULTS
from tests.support.needs import on_small_disk
from tests.support.rig import ROOT

SEEDS = range(*map(int, os.environ.get("TEST_SEEDS", f"0-{len(FAULTS)}").split("-")))


def broken_promises(seeds, tmp_path_factory):
    """The runs mostly wait, for a silence to be noticed, so several go at once."""
    with ThreadPoolExecutor(4) as threads:
        runs = {}
        for seed in seeds:
            (disk := tmp_path_factory.mktemp("chaos") / "disk").mkdir()
            command = [*on_small_disk(disk, "48m"), sys.executable, "-m", "tests.support.chaos", str(seed), disk]
            runs[seed] = threads.submit(subprocess.run, command, cwd=ROOT, capture_output=True, text=True)
    failed = {seed: run.result() for seed, run in runs.items() if run.result().returncode}
    return "\n".join(f"Seed {seed}:\n{done.stdout}{done.stderr}" for seed, done in failed.items())


@pytest.mark.slow
def test_a_few_runs_keep_their_promise(tmp_path_factory, monkeypatch):
    monkeypatch.setenv(SCALE_VARIABLE, "0.4")
    seeds = map(FAULTS.index, ["kill the main node", "freeze a child", "a full disk", "a kill between two uploads"])
    assert not (broken := broken_promises(seeds, tmp_path_factory)), broken


@pytest.mark.soak
def test_a_run_keeps_its_promise_under_each_fault(tmp_path_factory):
    assert not (broken := broken_promises(SEEDS, tmp_path_factory)), broken
