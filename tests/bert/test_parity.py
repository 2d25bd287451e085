"""No optimisation changes the result."""

import numpy as np
import pytest
import torch

from rankyard.runner.bert.model.batch import make_batch
from rankyard.runner.bert.model.forward import ModelForward, OptimizedForward
from rankyard.runner.bert.model.operations import Operations
from rankyard.runner.bert.model.selection import select_forward
from tests.support.parity import TASKS_WITH_A_HEAD, FixedDataset, assert_same_as_transformers, bare_task, random_model
from tests.support.tiny_model import VOCABULARY

FAMILIES = ["bert", "roberta", "xlm-roberta", "distilbert"]
RAGGED, FULL = [24, 5, 17, 9, 4, 24, 11], [24] * 4


@pytest.mark.parametrize("lengths", [RAGGED, FULL], ids=["ragged", "full"])
@pytest.mark.parametrize("task", TASKS_WITH_A_HEAD)
@pytest.mark.parametrize("family", FAMILIES)
def test_loss_and_gradients_equal_those_of_transformers(family, task, lengths):
    data = FixedDataset(task, lengths, 24, len(VOCABULARY), pairs=family == "bert")
    forward = assert_same_as_transformers(random_model(family, task), task, data, torch.float32, 1e-4)
    assert isinstance(forward, OptimizedForward)


@pytest.mark.parametrize("task", TASKS_WITH_A_HEAD)
def test_bf16_is_near_to_fp32(task):
    assert_same_as_transformers(
        random_model("bert", task), task, FixedDataset(task, RAGGED, 24, 100), torch.bfloat16, 0.05
    )


@pytest.mark.parametrize("task", TASKS_WITH_A_HEAD)
def test_the_attention_used_with_dropout_gives_the_same_result(task):
    model = random_model("bert", task, attention_probs_dropout_prob=1e-9)
    assert_same_as_transformers(model, task, FixedDataset(task, RAGGED, 24, 100), torch.float32, 1e-4)


@pytest.mark.parametrize("task", TASKS_WITH_A_HEAD)
def test_another_architecture_runs_its_own_forward_pass(task):
    data = FixedDataset(task, RAGGED, 24, 100, pairs=True)
    forward = assert_same_as_transformers(random_model("electra", task), task, data, torch.float32, 1e-4)
    assert isinstance(forward, ModelForward)


@pytest.mark.parametrize("task", ["classify", "tag"])
@pytest.mark.parametrize("family", FAMILIES)
def test_dropout_has_the_models_own_rates_in_the_models_own_places(family, task, monkeypatch):
    rates = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.2, "classifier_dropout": 0.3}
    if family == "distilbert":
        rates = {"attention_dropout": 0.2, "seq_classif_dropout": 0.3}
    model, data, applied = random_model(family, task, 0.1, **rates), FixedDataset(task, FULL, 24, 100), []
    model.set_attn_implementation("eager")

    def record(x, p, training=True, *_):
        if p and training:
            applied.append(p)
        return x

    monkeypatch.setattr(torch.nn.functional, "dropout", record)
    monkeypatch.setattr(Operations, "dropout", staticmethod(record))
    model(torch.from_numpy(data.all.input_ids))
    theirs = list(applied)
    applied.clear()
    forward = select_forward(model, bare_task(task), torch.float32)
    batch = make_batch(data, np.arange(4), 0, model.device)
    forward.loss(batch)
    assert applied == theirs and set(theirs) >= {0.1, 0.2}
    applied.clear()
    model.eval()
    forward.loss(batch)
    assert applied == []


def test_dropout_drops_its_share_and_keeps_the_mean():
    x = torch.ones(1000, 301, requires_grad=True)
    dropped = Operations(torch.float32).dropout(x, 0.1)
    assert (dropped == 0).float().mean().item() == pytest.approx(0.1, abs=0.003)
    assert dropped.mean().item() == pytest.approx(1, abs=0.004)
    dropped.sum().backward()
    assert torch.equal(x.grad, dropped)


def test_dropout_masks_are_unrelated_and_depend_on_the_seed_alone():
    fresh, used, x = Operations(torch.float32), Operations(torch.float32), torch.ones(300_000)
    used.dropout(torch.ones(3_000_000), 0.1)  # As in a run that was not resumed, and has seen larger batches.
    for each in (fresh, used):
        each.manual_seed(7)
    first, second = (fresh.dropout(x, 0.1) != 0 for _ in range(2))
    assert torch.equal(first, used.dropout(x, 0.1) != 0)
    for one, other in ((first, second), (first[1:], first[:-1])):
        assert (one & other).float().mean().item() == pytest.approx(0.81, abs=0.004)
