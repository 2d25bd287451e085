"""A micro-batch: a data set's examples as tensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..data.datasets import IGNORE_INDEX, Dataset, Integers

# Sizes are rounded up to these. With few distinct shapes, oneDNN's kernels and CUDA's graphs are made once and reused.
_CPU_TOKENS_MULTIPLE = 32
_CPU_SEQ_LEN_MULTIPLE = 8
_GPU_SEQ_LEN_MULTIPLE = 16


@dataclass(frozen=True)
class Batch:
    """The inputs of one forward pass. Its indices point into the rows laid end to end, [rows * seq_len]."""

    input_ids: Tensor  # [rows, seq_len]
    lengths: Tensor  # [rows]
    token_type_ids: Tensor | None  # [rows, seq_len]
    output_indices: Tensor  # [outputs]: the tokens that the head reads
    labels: Tensor  # [outputs]
    unpadded_indices: Tensor | None  # On a CPU, the tokens worth computing, sorted: all but most of the padding.
    has_padding: bool
    num_tokens: int  # Without padding.
    num_targets: int  # How many outputs have a label.

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        changed = {name: change(tensor) for name, tensor in self.tensors().items()}
        return replace(self, **changed)  # type: ignore[arg-type]

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cpu":
            return self
        return self.map(lambda tensor: tensor.to(device, non_blocking=True))

    def attention_mask(self) -> Tensor:
        """[rows, seq_len]: true at tokens, and false at padding."""
        positions = torch.arange(self.input_ids.shape[1], device=self.input_ids.device)
        return positions < self.lengths[:, None]


def make_batch(dataset: Dataset, rows: Integers, seed: int, device: torch.device) -> Batch:
    """Build a batch in the CPU's memory, shaped for `device`. `seed` decides which tokens are masked."""
    on_cpu = device.type == "cpu"
    examples = dataset.examples(rows, seed, _CPU_SEQ_LEN_MULTIPLE if on_cpu else _GPU_SEQ_LEN_MULTIPLE)
    seq_len = examples.input_ids.shape[1]
    num_tokens = int(examples.lengths.sum())
    has_padding = num_tokens < examples.input_ids.size
    row_starts = seq_len * np.arange(len(rows))[:, None]
    batch = Batch(
        input_ids=torch.from_numpy(examples.input_ids),
        lengths=torch.from_numpy(examples.lengths),
        token_type_ids=None if examples.token_type_ids is None else torch.from_numpy(examples.token_type_ids),
        output_indices=torch.from_numpy((examples.output_positions + row_starts).ravel()),
        labels=torch.from_numpy(examples.labels.ravel()),
        unpadded_indices=_unpadded_indices(examples.lengths, seq_len) if has_padding and on_cpu else None,
        has_padding=has_padding,
        num_tokens=num_tokens,
        num_targets=int((examples.labels != IGNORE_INDEX).sum()),
    )
    return batch if on_cpu else batch.map(Tensor.pin_memory)


def _unpadded_indices(lengths: Integers, seq_len: int) -> Tensor:
    """Every real token, and just enough padding to round their number up."""
    is_padding = (np.arange(seq_len) >= lengths[:, None]).ravel()
    count = math.ceil(lengths.sum() / _CPU_TOKENS_MULTIPLE) * _CPU_TOKENS_MULTIPLE
    tokens_then_padding = np.argsort(is_padding, kind="stable")
    return torch.from_numpy(np.sort(tokens_then_padding[:count]))
