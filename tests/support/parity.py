"""Our loss and gradients beside those of transformers' own forward pass, on the same batch."""

import numpy as np
import torch
import transformers

from rankyard.runner.bert.data.datasets import IGNORE_INDEX, Examples
from rankyard.runner.bert.model.batch import make_batch
from rankyard.runner.bert.model.selection import select_forward
from tests.support.tiny_model import tiny_config


class FixedDataset:
    """A data set of one batch."""

    def __init__(self, task, lengths, width, vocabulary, pairs=False):
        rng, lengths = np.random.default_rng(0), np.array(lengths)
        real = np.arange(width) < lengths[:, None]
        ids = np.where(real, rng.integers(5, vocabulary, real.shape), 0)
        types = (real & (np.arange(width) >= lengths[:, None] // 2)).astype(np.int64) if pairs else None
        if task == "mlm":  # Rows with different numbers of targets.
            positions = np.stack([1 + rng.permutation(length - 1)[:3] for length in lengths])
            used = np.arange(3) <= np.arange(len(lengths))[:, None] % 3
            labels = np.where(used, rng.integers(5, vocabulary, positions.shape), IGNORE_INDEX)
            positions = np.where(used, positions, 0)
        else:
            positions, labels = np.zeros((len(lengths), 1), np.int64), rng.integers(0, 3, (len(lengths), 1))
        self.all = Examples(ids, lengths, types, positions, labels)

    def examples(self, rows, seed, pad_to_multiple_of):
        return Examples(*(None if array is None else array[rows] for array in vars(self.all).values()))


def random_model(family, task, dropout=0.0, **changes):
    torch.manual_seed(0)
    kind = transformers.AutoModelForMaskedLM if task == "mlm" else transformers.AutoModelForSequenceClassification
    model = kind.from_config(tiny_config(family, dropout, num_labels=3, **changes))
    with torch.no_grad():  # Biases start at 0 and gains at 1, which would hide a mistake in using them.
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.05)
    return model.train()


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: parameter.grad.to_dense().clone() for name, parameter in model.named_parameters()}


def reference(model, task, examples):
    tensors = {name: torch.as_tensor(v, device=model.device) for name, v in vars(examples).items() if v is not None}
    input_ids, labels = tensors["input_ids"], tensors["labels"]
    if task == "mlm":
        labels = torch.full_like(input_ids, IGNORE_INDEX).scatter(1, tensors["output_positions"], labels)
    inputs = {"attention_mask": (input_ids > 0).long(), "labels": labels}
    if "token_type_ids" in tensors:
        inputs["token_type_ids"] = tensors["token_type_ids"]
    return model(input_ids, **inputs).loss


def assert_same_as_transformers(model, task, data, dtype, tolerance, **forward_options):
    batch = make_batch(data, np.arange(len(data.all.input_ids)), 0, model.device).to(model.device)
    forward = select_forward(model, dtype, is_masked_lm=task == "mlm", **forward_options)
    ours, theirs = forward.loss(batch) / batch.num_targets, reference(model, task, data.all)
    assert abs(ours.item() - theirs.item()) < tolerance / 5
    found, wanted = gradients(model, ours), gradients(model, theirs)
    largest = max(gradient.norm() for gradient in wanted.values())
    for name, gradient in wanted.items():  # The floor is for gradients that are zero in theory, like the keys' bias.
        assert (found[name] - gradient).norm() <= tolerance * (gradient.norm() + largest / 100), name
    return forward
