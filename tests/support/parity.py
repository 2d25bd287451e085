"""Our loss and gradients beside those of transformers' own forward pass, on the same batch."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import transformers

from rankyard.runner.bert.data.examples import IGNORE_INDEX, Examples, count_labelled
from rankyard.runner.bert.model.batch import make_batch
from rankyard.runner.bert.model.selection import select_forward
from rankyard.runner.bert.settings import Settings
from rankyard.runner.bert.tasks import HEADS
from rankyard.runner.bert.tasks.registry import make_task
from tests.support.tiny_model import tiny_config

TASKS_WITH_A_HEAD = [
    name for name, head in HEADS.items() if head and name != "rerank"
]  # transformers has no loss for that.
_ARRAYS = ("input_ids", "lengths", "token_type_ids", "output_positions", "labels")


class FixedDataset:
    """A data set of one batch."""

    def __init__(self, task, lengths, width, vocabulary, pairs=False):
        rng, lengths = np.random.default_rng(0), np.array(lengths)
        rows = len(lengths)
        real = np.arange(width) < lengths[:, None]
        ids = np.where(real, rng.integers(5, vocabulary, real.shape), 0)
        types = (real & (np.arange(width) >= lengths[:, None] // 2)).astype(np.int64) if pairs else None
        positions = np.zeros((rows, 1), np.int64)
        if task == "mlm":  # Rows with different numbers of targets.
            positions = np.stack([1 + rng.permutation(length - 1)[:3] for length in lengths])
            used = np.arange(3) <= np.arange(rows)[:, None] % 3
            labels = np.where(used, rng.integers(5, vocabulary, positions.shape), IGNORE_INDEX)
            positions = np.where(used, positions, 0)
        elif task == "tag":
            positions = None
            labels = np.where(real & (rng.random(real.shape) < 0.7), rng.integers(0, 3, real.shape), IGNORE_INDEX)
        elif task == "multilabel":
            labels = rng.integers(0, 2, (rows, 3)).astype(np.float32)
        elif task == "regress":
            labels = rng.normal(size=rows).astype(np.float32)
        else:
            labels = rng.integers(0, 3, rows)
        self.task, self.all = task, Examples(ids, lengths, types, positions, labels, 0)

    def examples(self, rows, seed, pad_to_multiple_of):
        arrays = {name: array[rows] for name in _ARRAYS if (array := getattr(self.all, name)) is not None}
        num_targets = count_labelled(arrays["labels"]) if self.task in ("mlm", "tag") else len(rows)
        return replace(self.all, **arrays, num_targets=num_targets)


def bare_task(name):
    return make_task(name, Path(__file__).parent, Settings(task=name))


def random_model(family, task, dropout=0.0, **changes):
    torch.manual_seed(0)
    config = tiny_config(family, dropout, num_labels=1 if task == "regress" else 3, **changes)
    config.problem_type = bare_task(task).problem_type
    model = getattr(transformers, f"AutoModelFor{HEADS[task]}".removesuffix("For")).from_config(config)
    with torch.no_grad():  # Biases start at 0 and gains at 1, which would hide a mistake in using them.
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.05)
    return model.train()


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: each.grad.to_dense().clone() for name, each in model.named_parameters() if each.grad is not None}


def assert_same_gradients(found, wanted, tolerance):
    largest = max(gradient.norm() for gradient in wanted.values())
    for name, gradient in wanted.items():  # The floor is for gradients that are zero in theory, like the keys' bias.
        assert (found[name] - gradient).norm() <= tolerance * (gradient.norm() + largest / 100), name


def reference(model, task, examples):
    arrays = {name: getattr(examples, name) for name in _ARRAYS}
    tensors = {name: torch.as_tensor(array, device=model.device) for name, array in arrays.items() if array is not None}
    input_ids, labels = tensors["input_ids"], tensors["labels"]
    if task == "mlm":
        labels = torch.full_like(input_ids, IGNORE_INDEX).scatter(1, tensors["output_positions"], labels)
    inputs = {"attention_mask": (input_ids > 0).long(), "labels": labels}
    if "token_type_ids" in tensors:
        inputs["token_type_ids"] = tensors["token_type_ids"]
    return model(input_ids, **inputs).loss


def assert_same_as_transformers(model, task, data, dtype, tolerance, **forward_options):
    batch = make_batch(data, np.arange(len(data.all.input_ids)), 0, model.device).to(model.device)
    forward = select_forward(model, bare_task(task), dtype, **forward_options)
    ours, theirs = forward.loss(batch) / batch.num_targets, reference(model, task, data.all)
    assert abs(ours.item() - theirs.item()) < tolerance / 5
    assert_same_gradients(gradients(model, ours), gradients(model, theirs), tolerance)
    return forward
