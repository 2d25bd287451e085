"""The GPU's path: its kernels, CUDA graphs, fp16 and NCCL."""

import pytest
import torch
import torch.distributed as dist
import transformers
from torch.nn import functional

from rankyard.runner.bert.loop import gradients, graphs
from rankyard.runner.bert.model.forward import OptimizedForward
from rankyard.runner.bert.model.operations import Operations
from rankyard.runner.bert.model.self_test import find_fault
from rankyard.runner.bert.settings import KERNELS
from rankyard.runner.bert.world import World
from rankyard.runner.contract.system.ports import reserve_port
from rankyard.runner.errors import RankyardError
from tests.support.bert import run_here, run_ranks
from tests.support.parity import TASKS_WITH_A_HEAD, FixedDataset, assert_same_as_transformers, random_model
from tests.support.task_data import write_task_data

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
fused = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 0), reason="needs a GPU: with bf16"
)
SHAPE = {"hidden_size": 192, "num_attention_heads": 3, "max_position_embeddings": 200}


def assert_near(found, wanted):
    assert (found.float() - wanted).norm() <= 0.015 * wanted.norm()


def random(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True)


@fused
@pytest.mark.parametrize("task", TASKS_WITH_A_HEAD)
@pytest.mark.parametrize(("family", "width"), [("bert", 128), ("bert", 160), ("roberta", 48), ("distilbert", 100)])
def test_the_fused_path_is_near_to_transformers_in_fp32(family, width, task):
    data = FixedDataset(task, [width, 5, 17, width - 1, 33, width, 11], width, 100, pairs=family == "bert")
    model = random_model(family, task, **SHAPE).cuda()
    assert assert_same_as_transformers(model, task, data, torch.bfloat16, 0.05, kernels="fused").kernels == "fused"


@fused
@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("rows", [3, 64], ids=["padded", "unpadded"])
@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_each_choice_of_kernels_passes_its_self_test_and_is_near_to_transformers(family, rows, kernels):
    data = FixedDataset("mlm", [160, 90, *[17] * (rows - 2)], 160, 100)
    model = random_model(family, "mlm", **SHAPE).cuda()
    assert assert_same_as_transformers(model, "mlm", data, torch.bfloat16, 0.05, kernels=kernels).kernels == kernels


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, pytest.param(torch.bfloat16, marks=fused)])
def test_pytorchs_own_operations_pass_the_self_test(dtype):
    assert find_fault(Operations(dtype), transformers.BertConfig(), torch.device("cuda:0")) is None


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 0.01)])
def test_the_plain_path_equals_transformers(dtype, tolerance):
    data = FixedDataset("mlm", [24, 5, 17, 9], 24, 100)
    assert_same_as_transformers(random_model("bert", "mlm").cuda(), "mlm", data, dtype, tolerance)


@fused
def test_add_norm_uses_one_fair_dropout_mask_forward_and_backward():
    from rankyard.runner.bert.model.fused.add_norm import AddNorm

    x, residual, grad_out = random(3001, 192), random(3001, 192), random(3001, 192)
    bias, gamma, beta = (random(192, dtype=torch.float32) for _ in range(3))
    inputs = x, bias, residual, gamma, beta
    ours = AddNorm.apply(*inputs, 1e-12, 0.1)
    found = torch.autograd.grad(ours, inputs, grad_out)
    kept = (found[0] != 0).float()
    assert kept.mean().item() == pytest.approx(0.9, abs=0.003)
    for one, next_one in ((kept[1:], kept[:-1]), (kept[:, 1:], kept[:, :-1])):
        assert (one * next_one).mean().item() == pytest.approx(0.81, abs=0.004)
    theirs = functional.layer_norm(residual + (x + bias) * kept / 0.9, (192,), gamma, beta, 1e-12)
    for pair in zip((ours, *found), (theirs, *torch.autograd.grad(theirs, inputs, grad_out.float())), strict=True):
        assert_near(*pair)
    assert not torch.equal(ours, AddNorm.apply(*inputs, 1e-12, 0.1))


@fused
def test_attention_uses_one_fair_dropout_mask_forward_and_backward():
    from rankyard.runner.bert.model.fused.attention import ShortAttention

    rows, width, heads = 8, 128, 3

    def attend(qkv):
        torch.manual_seed(1)
        lengths = torch.full((rows,), width, device="cuda")
        return ShortAttention.apply(qkv.view(rows * width, -1), lengths, heads, 0.1).view(rows, width, heads, 64)

    halves = []
    for half in torch.eye(width, device="cuda").split(64, 1):  # Even attention over unit values shows the mask.
        probe = torch.zeros(rows, width, 3, heads, 64, device="cuda", dtype=torch.bfloat16)
        probe[:, :, 2] = half[:, None]
        halves.append(attend(probe).transpose(1, 2) != 0)
    kept = torch.cat(halves, -1).float()
    assert kept.mean().item() == pytest.approx(0.9, abs=0.003)

    qkv, grad_out = random(rows, width, 3, heads, 64), random(rows, width, heads, 64)
    query, key, value = qkv.float().permute(2, 0, 3, 1, 4)
    ours, theirs = attend(qkv), (((query @ key.mT / 8).softmax(-1) * kept / 0.9) @ value).transpose(1, 2)
    assert_near(ours, theirs)
    assert_near(
        torch.autograd.grad(ours, qkv, grad_out)[0], torch.autograd.grad(theirs, qkv, grad_out.float())[0].float()
    )


@fused
def test_cross_entropy_over_a_real_vocabulary():
    from rankyard.runner.bert.model.fused.cross_entropy import cross_entropy_with_grad_

    logits, labels = random(50, 30528) * 4, torch.randint(30528, (50,), device="cuda")
    labels[::7] = -100
    exact = logits.float()
    wanted = functional.cross_entropy(exact, labels, reduction="none")
    overwritten = logits.detach().clone()
    assert torch.allclose(cross_entropy_with_grad_(overwritten, labels), wanted, atol=1e-4)
    assert_near(overwritten, torch.autograd.grad(wanted.sum(), exact)[0])


@pytest.mark.parametrize(
    ("task", "kernels"), [*((task, "torch") for task in TASKS_WITH_A_HEAD), ("mlm", "compile"), ("mlm", "fused")]
)
def test_cuda_graphs_change_nothing_even_with_dropout(task, kernels, tiny, tmp_path, monkeypatch):
    options = {"task": task, "model": tiny, "data": write_task_data(task, tmp_path, 120), "max_length": 32}
    options |= {"max_steps": 20, "batch_size": 8, "micro_batch_size": 4, "learning_rate": 3e-3, "kernels": kernels}
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    graphed = run_here("train", tmp_path / "graphed", **options)
    assert len(replays) > 20
    monkeypatch.setattr(graphs, "_MOST_TOKENS", 0)
    assert graphed.losses == pytest.approx(run_here("train", tmp_path / "plain", **options).losses, abs=2e-3)


def test_training_goes_on_unchanged_if_a_capture_fails(tiny, corpus, tmp_path, monkeypatch, capsys):
    options = {"model": tiny, "data": corpus, "max_length": 32, "max_steps": 8, "batch_size": 8, "learning_rate": 3e-3}
    graphed, loss = run_here("train", tmp_path / "graphed", **options), OptimizedForward.loss

    def waiting_for_the_gpu(forward, batch):
        (result := loss(forward, batch)).item()
        return result

    monkeypatch.setattr(OptimizedForward, "loss", waiting_for_the_gpu)
    assert run_here("train", tmp_path / "failed", **options).losses == pytest.approx(graphed.losses, abs=2e-3)
    assert capsys.readouterr().out.count("could not be captured") == 1


@pytest.mark.parametrize("precision", ["auto", "fp16", "fp32"])
def test_it_learns_evaluates_predicts_and_resumes(precision, tiny, topics, tmp_path):
    shared = {"data": topics, "precision": precision}
    options = {"task": "classify", "model": tiny, "max_steps": 150, "learning_rate": 5e-3, "checkpoint_every": 75}
    run = run_here("train", tmp_path / "run", eval_data=topics, **shared, **options)
    assert run.summary["eval"]["accuracy"] == 1 and run.summary["ranks"][0]["compute_seconds"] > 0
    predicted = run_here("predict", tmp_path / "predicted", task="predict", model=run.path / "model", **shared)
    assert [line["label"] for line in predicted.lines("predictions.jsonl")][::20] == ["animal", "colour", "money"]
    resumed = run_here("train", tmp_path / "again", checkpoint=run.path / "checkpoints/step-75", **shared, **options)
    assert resumed.losses == pytest.approx(run.losses[75:], abs=0.01)


@pytest.mark.parametrize("optimizer", ["adamw", "lamb"])
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_embeddings_learn_in_micro_batches_with_dropout(precision, optimizer, tiny, topics, tmp_path):
    options = {"task": "embed", "model": tiny, "data": write_task_data("embed", tmp_path), "eval_data": topics}
    options |= {"max_steps": 100, "batch_size": 8, "micro_batch_size": 3, "precision": precision}
    rate = 5e-3 if optimizer == "adamw" else 5e-2
    run = run_here("train", tmp_path / "run", optimizer=optimizer, learning_rate=rate, **options)
    assert run.summary["eval"]["accuracy"] > 0.75


def test_nccl_carries_buckets_during_the_backward_pass(tiny_without_dropout, corpus, tmp_path, monkeypatch):
    options = {"model": tiny_without_dropout, "data": corpus, "max_steps": 8, "max_length": 32, "batch_size": 8}
    options |= {"micro_batch_size": 4, "learning_rate": 3e-3}
    alone = run_here("train", tmp_path / "alone", **options)
    monkeypatch.setattr(gradients, "_BUCKET_ELEMENTS", 2000)
    monkeypatch.setattr(graphs, "_MOST_TOKENS", 0)
    early, start = [], gradients.GradientReducer.start_all_reduce

    def count_and_start(reducer):
        early.append(len(reducer._in_flight))
        start(reducer)

    monkeypatch.setattr(gradients.GradientReducer, "start_all_reduce", count_and_start)
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{reserve_port()}", rank=0, world_size=1)
    try:
        world = World(0, 1, torch.device("cuda:0"), dist.new_group(backend="nccl"))
        joined = run_here("train", tmp_path / "joined", world, **options)
    finally:
        dist.destroy_process_group()
    assert min(early) >= 5
    assert joined.losses == pytest.approx(alone.losses, abs=2e-3)


@pytest.mark.parametrize("own", [{}, {"shard_optimizer": True}, {"gradient_precision": "bf16"}], ids=str)
@pytest.mark.parametrize("task", ["mlm", "classify"])
def test_three_ranks_give_the_loss_of_one(task, own, tiny_without_dropout, tmp_path):
    """Over NCCL if there are three GPUs. Otherwise ranks share them, over Gloo."""
    options = {"task": task, "model": tiny_without_dropout, "data": write_task_data(task, tmp_path, 120), **own}
    options |= {"max_steps": 8, "max_length": 32, "batch_size": 7}
    one = run_here("train", tmp_path / "one", learning_rate=3e-3, **options)
    three = run_ranks("train", tmp_path / "three", 3, learning_rate=3e-3, **options)
    assert three.losses == pytest.approx(one.losses, abs=0.01)


def test_a_broken_step_leaves_no_checkpoint(tiny, corpus, tmp_path):
    with pytest.raises(RankyardError, match="not finite"):
        run_here("train", tmp_path, model=tiny, data=corpus, max_steps=9, learning_rate=1e30, checkpoint_every=4)
    assert not (tmp_path / "checkpoints").exists()
