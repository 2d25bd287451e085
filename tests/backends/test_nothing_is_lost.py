"""The whole promise, under random faults: every run ends, a success has every byte, any other says what it lacks.

TEST_SEEDS=100-200 tries others than the usual ones, which cover each fault once.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.chaos import FAULTS
from tests.support.needs import on_small_disk
from tests.support.rig import ROOT

SEEDS = range(*map(int, os.environ.get("TEST_SEEDS", f"0-{len(FAULTS)}").split("-")))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """They mostly wait, for a silence to be noticed, so several go at once."""
    with ThreadPoolExecutor(4) as threads:
        started = {}
        for seed in SEEDS:
            (disk := tmp_path_factory.mktemp("chaos") / "disk").mkdir()
            command = [*on_small_disk(disk, "48m"), sys.executable, "-m", "tests.support.chaos", str(seed), disk]
            started[seed] = threads.submit(subprocess.run, command, cwd=ROOT, capture_output=True, text=True)
        yield started


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"{seed}: {FAULTS[seed % len(FAULTS)]}")
def test_a_run_keeps_its_promise(runs, seed):
    done = runs[seed].result()
    assert done.returncode == 0, done.stdout + done.stderr
