"""What ranks send each other, and a sharded optimiser. These run on the CPU."""

import pytest
import torch
from safetensors.torch import load_file

from rankyard.runner.api import Target, plan, train_job
from rankyard.runner.bert.loop import step as step_module
from rankyard.runner.contract.metrics.rank_times import cheaper_on_one_node, rank_times
from tests.support.bert import exit_codes, forks, run_here, run_ranks
from tests.support.counted_ranks import counted_rank
from tests.support.task_data import write_task_data

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.fixture
def options(tiny_without_dropout, topics):
    shared = {"task": "classify", "model": tiny_without_dropout, "data": topics, "precision": "fp32"}
    return shared | {"max_steps": 8, "batch_size": 6, "learning_rate": 3e-3, "weight_decay": 0.5, "checkpoint_every": 4}


def state(run, step):
    return load_file(run.path / f"checkpoints/step-{step}/optimizer.safetensors")


def assert_near(found, wanted):
    """The keys' bias has no gradient but for rounding, which Adam makes as large as any other."""
    found, wanted = ({name: t for name, t in each.items() if "key.bias" not in name} for each in (found, wanted))
    torch.testing.assert_close(found, wanted, atol=2e-5, rtol=1e-3)


@pytest.mark.slow
def test_sending_only_the_touched_rows_gives_what_a_whole_gradient_does(options, tmp_path, monkeypatch):
    two = run_ranks("train", tmp_path / "two", 2, **options)
    monkeypatch.setattr(step_module, "_looked_up_table", lambda _: None)
    whole = run_here("train", tmp_path / "whole", **options)
    assert_near(two.weights(), whole.weights())
    assert_near(state(two, 8), state(whole, 8))


@pytest.mark.slow
def test_the_bytes_that_a_rank_sends_and_holds(tmp_path):
    ranks = [forks().Process(target=counted_rank, args=(n, tmp_path)) for n in range(2)]
    for rank in ranks:
        rank.start()
    assert exit_codes(ranks) == [0, 0]
    for found in (torch.load(tmp_path / f"{rank}.pt") for rank in range(2)):
        assert found["untied"]["sent"] * 15 < 20_000 * 32 * 4 < found["tied"]["sent"]
        assert found["bf16"]["sent"] == pytest.approx(found["tied"]["sent"] / 2, rel=0.001)
        assert found["sharded"]["held"] == pytest.approx(found["whole"]["held"] / 2, rel=0.1)


def test_bf16_gradients_train_nearly_alike_and_count_exactly(options, tmp_path):
    options |= {"batch_size": 59}
    exact = run_here("train", tmp_path / "exact", **options)
    rounded = run_ranks("train", tmp_path / "rounded", 2, gradient_precision="bf16", **options)
    assert rounded.losses == pytest.approx(exact.losses, abs=2e-3)
    assert rounded.summary["tokens"] == exact.summary["tokens"]


@pytest.mark.parametrize(("task", "optimizer"), [("classify", "adamw"), ("mlm", "lamb")])
@pytest.mark.slow
def test_a_sharded_optimizer_gives_the_same_checkpoint_which_any_size_resumes(task, optimizer, options, tmp_path):
    options |= {"task": task, "optimizer": optimizer, "data": write_task_data(task, tmp_path), "max_length": 16}
    whole = run_here("train", tmp_path / "whole", **options)
    sharded = run_ranks("train", tmp_path / "three", 3, shard_optimizer=True, **options)
    assert_near(state(sharded, 4), state(whole, 4))
    checkpoint = sharded.path / "checkpoints/step-4"
    assert_near(run_here("train", tmp_path / "one", checkpoint=checkpoint, **options).weights(), whole.weights())
    two = run_ranks("train", tmp_path / "two", 2, checkpoint=checkpoint, shard_optimizer=True, **options)
    assert_near(two.weights(), whole.weights())


@pytest.mark.parametrize(("nodes", "batch_size", "warns"), [(4, 32, True), (4, 64, False), (1, 2, False)])
def test_the_plan_warns_of_a_batch_that_is_too_small_for_its_gpus(nodes, batch_size, warns, bare_stack, tiny, corpus):
    job = train_job(corpus, task="mlm", model=tiny, batch_size=batch_size).replace(nodes=nodes)
    on_gpus, on_cpus = (plan(job.replace(pool=pool), Target(stack="dev")).summary() for pool in ("gpu", "cpu"))
    assert ("each of 4 GPUs gets at most 8 row(s)" in on_gpus) == warns == ("to 64 or more" in on_gpus)
    assert "--batch-size" not in on_cpus


def test_one_node_is_called_cheaper_only_if_the_others_mostly_waited_or_repeated_its_work():
    def estimate(compute, optimizer, communication, nodes=4):
        times = {"compute_seconds": compute, "optimizer_seconds": optimizer, "communication_seconds": communication}
        return cheaper_on_one_node(rank_times({"ranks": [times] * 4}), nodes)

    assert vars(estimate(50, 10, 50)) == pytest.approx({"time": 1.7, "cost": 0.425})
    assert estimate(90, 2, 10) is None and estimate(50, 10, 50, nodes=1) is None and estimate(0, 0, 0) is None
