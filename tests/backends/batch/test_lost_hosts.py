"""Training on the emulated Batch, while hosts fall silent."""

import json

from rankyard.runner.api import Target, submit, train_job
from rankyard.runner.contract.run.checkpoints import newest_step
from tests.support.rig import ROOT, wait_until
from tests.support.tiny_model import make_tiny_model

STEPS = 400


def test_runs_that_lose_a_child_or_their_main_node_end_with_the_weights_of_an_undisturbed_one(
    tmp_path, batch_stack, emulator
):
    target = Target(stack="dev")
    settings = {"max_steps": STEPS, "checkpoint_every": 20, "batch_size": 4, "max_length": 16, "target": target}
    job = train_job(ROOT / "examples/demo.txt", task="mlm", model=make_tiny_model(tmp_path), **settings).replace(
        nodes=2
    )
    runs = {}
    for lost in (1, 0):
        runs[lost] = run = submit(job, target)
        wait_until(lambda run=run: newest_step(run.store), 240, "a checkpoint")
        emulator.set_faults(loseHost=f"{run.record.batch.job_id}#{lost}")
        wait_until(lambda run=run: run.status().attempt > 1, 60, "the end of the attempt")
    undisturbed = submit(job, target)
    assert undisturbed.wait(400).state == "succeeded"

    for run in runs.values():
        status = run.wait(400)
        assert (status.state, status.attempt) == ("succeeded", 2)
        assert 0 < run.attempts()[1].first_step < STEPS
        assert run.read("model/model.safetensors") == undisturbed.read("model/model.safetensors") is not None
        assert [json.loads(line)["step"] for line in run.read("metrics.jsonl").splitlines()] == [*range(1, STEPS + 1)]
        assert [line.attempt for line in run.logs(node=0) if line.text.startswith("Starting 2 ranks")] == [1, 2]
    assert "Node 1 was lost" in runs[1].attempts()[0].failure.message
