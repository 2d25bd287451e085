"""Programs for runs whose nodes come and go, and the way that the trainer's is checked."""

import json

import pytest

from rankyard.runner.api import Target, submit, train_job
from rankyard.runner.contract.control.membership import Membership
from tests.support.rig import ROOT, wait_until
from tests.support.tiny_model import make_tiny_model

STEPS = 100
# It counts until it is told to stop, saves and exits 0. With LAST_ATTEMPT, that attempt is the one that finishes.
COUNTING = """
stopping = []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
step = int(os.environ.get("RANKYARD_CHECKPOINT", "-0").rpartition("-")[2])
if given := os.environ.get("RANKYARD_INPUT_DATA"):
    print("the input is", os.stat(given).st_ino, os.stat(given).st_mtime_ns)
print("counting from", step, "on", os.environ["WORLD_SIZE"])
while True:
    step += 1
    time.sleep(0.1)
    if stopping or attempt >= int(os.environ.get("LAST_ATTEMPT", 99)):
        break
if rank == 0:
    (folder := run_dir / f"checkpoints/step-{step}").mkdir(parents=True)
    (folder / "DONE").touch()
    print("saved", step)
"""
# The real trainer, with a pause in each of its first steps, so that there is time for things to happen to it.
_PACED = """
import runpy, time
from rankyard.runner.bert.loop.metrics import MetricsLogger
end_step = MetricsLogger.end_step
def slowly(self, step, *rest):
    end_step(self, step, *rest)
    print("did step", step)
    time.sleep(step <= 60)
MetricsLogger.end_step = slowly
runpy.run_module("rankyard.runner.bert", run_name="__main__")
"""


def trainer_jobs(folder, target):
    """The paced job, and the losses of a run of it on one node that nothing disturbs."""
    settings = {"max_steps": STEPS, "checkpoint_every": 2, "batch_size": 6, "max_length": 16, "precision": "fp32"}
    model = make_tiny_model(folder / "tiny", dropout=0)
    job = train_job(ROOT / "examples/demo.txt", task="mlm", model=model, target=target, learning_rate=1e-3, **settings)
    undisturbed = submit(job, Target(), output=folder / "undisturbed")
    assert undisturbed.wait(300).state == "succeeded"
    return job.replace(command=["python3", "-c", _PACED, *job.command[3:]]), losses(undisturbed)


def losses(run):
    return {each["step"]: each["loss"] for each in map(json.loads, run.read("metrics.jsonl").splitlines())}


def printed(run, attempt, start):
    return [line.text for line in run.logs(node=0, attempt=attempt) if line.text.startswith(start)]


def working_on(run, size, after=0, sign="counting from", times=1):
    """Wait for a later attempt than `after` to be at work on so many nodes. Returns the membership record."""

    def is_working():
        found = Membership.read(run.store) or Membership()
        assert not found.outcome, found.outcome
        is_new = found.generation > after and len(found.roster) == size
        return is_new and len(printed(run, found.generation, sign)) >= times and found

    return wait_until(is_working, 400, f"an attempt on {size} nodes")


def training_on(run, size, after=0):
    return working_on(run, size, after, "did step", times=3)


def assert_no_step_was_lost(run, attempt):
    (stopped,) = printed(run, attempt, "stopped by a signal")
    last = printed(run, attempt, "did step")[-1].split()[-1]
    assert f"step-{last} " in stopped and run.attempts()[attempt].first_step == int(last)


def assert_trained_as(run, expected):
    assert run.wait(600).state == "succeeded", run.status()
    steps = [json.loads(line)["step"] for line in run.read("metrics.jsonl").splitlines()]
    assert steps == [*range(1, STEPS + 1)]
    assert losses(run) == pytest.approx(expected, abs=1e-4, rel=0)
    print("The largest difference in loss:", max(abs(loss - expected[step]) for step, loss in losses(run).items()))
