"""Nodes that each train by themselves are billed for one node's work. What the ranks do decides that."""

import pytest

from rankyard.runner.api import load_job, submit
from tests.support.jobs import project

pytestmark = pytest.mark.slow
TRAINS = """
import torch
import torch.distributed as dist
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
def train(steps):
    for _ in range(steps):
        optimizer.step()
        time.sleep(0.05)
"""
STANDALONE = {"command": ["sh", "-c", "torchrun --standalone --nproc-per-node=2 p.py"]}
HELPER = "subprocess.run([sys.executable, '-c', 'import torch; torch.optim.SGD([torch.zeros(1)], lr=1).step()'])"


def status_of(folder, program, **job):
    return submit(load_job(project(folder / "p", TRAINS + program, nodes=2, **job)), output=folder / "run").wait(240)


@pytest.mark.parametrize(
    ("program", "job"),
    [("train(2)", {}), ("dist.init_process_group('gloo'); train(100_000)", STANDALONE)],
    ids=["and end at once", "under a script's own torchrun"],
)
def test_nodes_that_train_alone_fail_the_run_with_the_remedy(tmp_path, monkeypatch, program, job):
    monkeypatch.setenv("RANKYARD_TIMEOUT_SCALE", "0.3")
    status = status_of(tmp_path, program, **job)
    assert (status.failure.kind, status.attempt) == ("alone", 1) and "independent: true" in status.reason


@pytest.mark.parametrize(
    ("program", "job"),
    [
        ("train(2)", {"independent": True}),
        ("train(2 if rank == 0 else 0)", {}),
        ("from mpi4py import MPI; train(2)", {}),
        (f"import subprocess; train(1); dist.init_process_group('gloo'); train(2); dist.barrier(); {HELPER}", {}),
    ],
    ids=["independent", "one trains", "joined by MPI", "joined late, with a helper"],
)
def test_any_other_run_is_left_alone(tmp_path, program, job):
    assert status_of(tmp_path, program, **job).state == "succeeded"
