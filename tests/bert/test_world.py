"""A rank that has lost its GPU, and one that fails, end the job promptly and for the right reason."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from rankyard.runner.bert.world import World
from rankyard.runner.contract.system.ports import reserve_port
from rankyard.runner.errors import RankyardError
from rankyard.runner.node.logs.diagnosis import RankExit, first_failure
from tests.support.bert import exit_codes, forks


def _rank(variables, folder):
    """Only rank 0 sees a GPU."""
    from rankyard.runner.bert.__main__ import main

    os.environ.update(variables)
    rank = int(variables["RANK"])
    sys.stderr = (folder / f"{rank}.txt").open("w", buffering=1)
    cuda = {"device_count": lambda: 1 - rank, "get_device_properties": lambda _: SimpleNamespace(uuid="a")}
    with mock.patch.multiple("torch.cuda", set_device=mock.DEFAULT, **cuda):
        sys.exit(main("train"))


def test_one_rank_with_no_gpu_fails_the_job_and_is_named(tmp_path):
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(reserve_port())}
    shared["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    ranks = [
        forks().Process(target=_rank, args=(shared | {"RANK": rank, "RANKYARD_NODE": rank}, tmp_path)) for rank in "01"
    ]
    for rank in ranks:
        rank.start()

    assert exit_codes(ranks) == [1, 1]

    exits = [RankExit(rank, 1, rank, (tmp_path / f"{rank}.txt").read_text().splitlines()) for rank in range(2)]
    failure = first_failure(exits, 1)
    assert (failure.kind, failure.node) == ("gpu", 1)
    assert "Rank 1 on node 1 sees no GPU" in failure.lines[-1]


@pytest.mark.parametrize(
    ("given", "build", "visible", "fails"),
    [("1", "13.0", "0", True), ("0", "13.0", "0", False), ("1", None, "0", False), ("1", "13.0", "", False)],
)
def test_a_node_that_was_given_gpus_must_see_one_unless_that_was_a_choice(monkeypatch, given, build, visible, fails):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    monkeypatch.setattr("torch.version.cuda", build)
    monkeypatch.setenv("RANKYARD_GPUS", given)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    if fails:
        with pytest.raises(RankyardError, match="sees no GPU"):
            World.init()
    else:
        assert World.init().device.type == "cpu"


def test_a_failing_trainer_finishes_its_write_and_skips_a_shutdown_that_hangs(tmp_path):
    program = """
import atexit, runpy, threading, time
from pathlib import Path
from rankyard.runner.bert.settings import Settings

def fail(_):
    atexit.register(time.sleep, 600)  # As NCCL may, when a peer has gone.
    threading.Timer(0.3, Path("written").touch).start()
    raise ValueError("the cause")

Settings.parse = fail
runpy.run_module("rankyard.runner.bert", run_name="__main__")
"""
    command = [sys.executable, "-c", program, "train"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "ValueError: the cause")
    assert (tmp_path / "written").exists()
