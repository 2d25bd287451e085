"""ModernBERT's tuned path against transformers' own, with rows that are longer than its window."""

import numpy as np
import pytest
import torch

from rankyard.runner.bert.model import batch as batch_module
from rankyard.runner.bert.model.batch import make_batch
from rankyard.runner.bert.model.forward import OptimizedForward
from rankyard.runner.bert.model.operations import Operations
from rankyard.runner.bert.model.selection import select_forward
from rankyard.runner.bert.tasks import TASKS
from tests.support.bert import run_here
from tests.support.parity import TASKS_WITH_A_HEAD, FixedDataset, assert_same_as_transformers, bare_task, random_model
from tests.support.task_data import write_task_data
from tests.support.tiny_model import make_tiny_model

# A token sees 8 to either side. These are within one window, within a few, and cut into blocks.
LENGTHS = {"short": [9, 4, 7], "banded": [30, 5, 17], "full": [70, 70], "ragged": [123, 5, 41, 64, 9, 4, 11, 6]}
WITH_BIASES = {"attention_bias": True, "mlp_bias": True, "norm_bias": True, "classifier_bias": True}


def data(task, lengths):
    return FixedDataset(task, lengths, max(lengths), 100)


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
@pytest.mark.parametrize("task", TASKS_WITH_A_HEAD)
@pytest.mark.parametrize("layers", [3, 4], ids=["ends locally", "ends globally"])
def test_loss_and_gradients_equal_those_of_transformers(task, lengths, layers):
    model = random_model("modernbert", task, num_hidden_layers=layers)
    assert isinstance(
        assert_same_as_transformers(model, task, data(task, lengths), torch.float32, 1e-4), OptimizedForward
    )


@pytest.mark.parametrize("lengths", [LENGTHS["full"], LENGTHS["ragged"]], ids=["full", "ragged"])
@pytest.mark.parametrize(
    ("task", "changes", "dtype", "tolerance"),
    [
        ("classify", {"classifier_pooling": "mean"}, torch.float32, 1e-4),
        ("tag", WITH_BIASES | {"hidden_activation": "silu"}, torch.float32, 1e-4),
        ("mlm", {"decoder_bias": False, "tie_word_embeddings": False}, torch.float32, 1e-4),
        ("mlm", {"attention_dropout": 1e-9}, torch.float32, 1e-4),
        ("mlm", {}, torch.bfloat16, 0.05),
    ],
)
def test_so_they_do_with_other_settings(task, changes, dtype, tolerance, lengths, monkeypatch):
    monkeypatch.setattr(batch_module, "_CPU_TOKENS_MULTIPLE", 32)
    assert_same_as_transformers(
        random_model("modernbert", task, **changes), task, data(task, lengths), dtype, tolerance
    )


def test_a_window_that_is_one_token_too_wide_would_be_noticed(monkeypatch):
    attention = Operations.attention
    monkeypatch.setattr(Operations, "attention", lambda *given: attention(*given[:-1], given[-1] and given[-1] + 1))
    with pytest.raises(AssertionError):
        model = random_model("modernbert", "tag")
        assert_same_as_transformers(model, "tag", data("tag", LENGTHS["full"]), torch.float32, 1e-4)


def test_a_bare_encoder_gives_the_same_hidden_states():
    model = random_model("modernbert", "embed").eval()
    batch = make_batch(data("tag", LENGTHS["ragged"]), np.arange(8), 0, model.device)
    mask = batch.attention_mask()
    ours = select_forward(model, bare_task("embed"), torch.float32).logits(batch)
    torch.testing.assert_close(ours[mask.flatten()], model(batch.input_ids, mask.long()).last_hidden_state[mask])


def test_dropout_has_the_models_own_rates_in_the_models_own_places(monkeypatch):
    rates = {"embedding_dropout": 0.1, "attention_dropout": 0.2, "mlp_dropout": 0.3, "classifier_dropout": 0.4}
    model, rows, applied = random_model("modernbert", "classify", **rates), data("classify", [70, 70]), []
    model.config._attn_implementation = "eager"

    def record(x, p, training=True, *_):
        applied.extend([p] if p and training else [])
        return x

    monkeypatch.setattr(torch.nn.functional, "dropout", record)
    monkeypatch.setattr(Operations, "dropout", staticmethod(record))
    model(torch.from_numpy(rows.all.input_ids))
    theirs, applied[:] = list(applied), []
    select_forward(model, bare_task("classify"), torch.float32).loss(make_batch(rows, np.arange(2), 0, model.device))
    assert applied == theirs and set(theirs) == set(rates.values())


def allocated(lengths):
    """The bytes of every tensor that a forward and a backward pass make."""
    model = random_model("modernbert", "classify", max_position_embeddings=8192)
    forward = select_forward(model, bare_task("classify"), torch.float32)
    batch = make_batch(data("classify", lengths), np.arange(len(lengths)), 0, model.device)
    with torch.profiler.profile(profile_memory=True) as profile:
        forward.loss(batch).backward()
    return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())


@pytest.mark.slow
def test_memory_grows_with_the_real_tokens_up_to_8192():
    short, long = allocated([1024]), allocated([8192])
    assert 6 * short < long < 8.5 * short
    assert allocated([8192, *[16] * 15]) < 1.5 * long


@pytest.mark.parametrize("task", TASKS)
def test_every_task_trains_and_predicts(task, tmp_path, on_cpu):
    model, rows = make_tiny_model(tmp_path / "model", "modernbert"), write_task_data(task, tmp_path)
    options = {"task": task, "data": rows, "max_length": 40}
    run = run_here("train", tmp_path / "run", model=model, eval_data=rows, max_steps=25, learning_rate=3e-3, **options)
    assert sum(run.losses[-5:]) < sum(run.losses[:5])
    again = run_here("evaluate", tmp_path / "again", model=run.path / "model", precision="fp32", **options)
    assert again.figures == pytest.approx(run.figures)
