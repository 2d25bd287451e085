"""A micro-batch: a data set's examples as tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..data.encoding import EncodedRow
from ..data.examples import Dataset, Examples, Integers
from .unpadding import TO_ANSWER, RowGroup, Unpadded, unpad

# Sizes are rounded up to these. With few distinct shapes, a CPU's bf16 kernels and CUDA's graphs are made once.
_CPU_TOKENS_MULTIPLE = 32 if torch.cpu._is_avx512_bf16_supported() else 1
_CPU_SEQ_LEN_MULTIPLE = 8
_GPU_SEQ_LEN_MULTIPLE = 16
# Up to here a GPU mostly waits for Python, so a CUDA graph, which needs the padding, gains more than unpadding.
_MOST_PADDED_ON_A_GPU = 8192
_LITTLE_PADDING = 0.1  # To answer on a CPU, this share costs less to compute than to take out.


@dataclass(frozen=True)
class Batch:
    """The inputs of one forward pass. Its indices point into the rows laid end to end, [rows * seq_len]."""

    input_ids: Tensor  # [rows, seq_len]
    lengths: Tensor  # [rows]
    token_type_ids: Tensor | None  # [rows, seq_len]
    output_indices: Tensor | None  # [outputs]: the tokens that the head reads. None if it reads them all.
    labels: Tensor  # The task's targets, flattened.
    unpadded: Unpadded | None  # The tokens worth computing. None if all are computed.
    has_padding: bool
    num_tokens: int  # Those of the rows, without padding. A text that several rows share counts for each.
    num_targets: int  # What the summed loss is divided by.
    rows: Sequence[EncodedRow] = ()  # The files' rows, of which each may fill several rows here.

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        changed = {name: change(tensor) for name, tensor in self.tensors().items()}
        return replace(self, unpadded=self.unpadded and self.unpadded.map(change), **changed)  # type: ignore[arg-type]

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cpu":
            return self
        return self.map(lambda tensor: tensor.to(device, non_blocking=True))

    def attention_mask(self) -> Tensor:
        """[rows, seq_len]: true at tokens, and false at padding."""
        positions = torch.arange(self.input_ids.shape[1], device=self.input_ids.device)
        return positions < self.lengths[:, None]

    def as_group(self) -> RowGroup:
        return RowGroup(self.lengths, self.input_ids.shape[1], self.has_padding)

    def without_padding(self, x: Tensor) -> Tensor:
        """From [rows, seq_len, ...] to the tokens that are computed."""
        return x.flatten(0, 1).index_select(0, self.unpadded.indices) if self.unpadded else x.flatten(0, 1)

    def with_padding(self, x: Tensor) -> Tensor:
        """From the tokens that are computed to [rows * seq_len, width]."""
        if not self.unpadded:
            return x
        return x.new_zeros(self.input_ids.numel(), x.shape[1]).index_copy_(0, self.unpadded.indices, x)

    def at_outputs(self, x: Tensor) -> Tensor:
        """From the tokens that are computed to those that the head reads."""
        outputs = self.unpadded.outputs if self.unpadded else self.output_indices
        return x if outputs is None else x.index_select(0, outputs)

    def positions(self) -> Tensor:
        """Each computed token's place in its row."""
        rows, seq_len = self.input_ids.shape
        return self.without_padding(torch.arange(seq_len, device=self.input_ids.device).expand(rows, -1))


def seq_len_multiple(device: torch.device) -> int:
    return _CPU_SEQ_LEN_MULTIPLE if device.type == "cpu" else _GPU_SEQ_LEN_MULTIPLE


def answering_multiple(seq_len: int, device: torch.device) -> int:
    """A CPU's softmax is faster on multiples of 16, which only long rows can afford."""
    return 16 if seq_len > 64 else seq_len_multiple(device)


def make_batch(dataset: Dataset, rows: Integers, seed: int, device: torch.device) -> Batch:
    """Build a batch of these rows. `seed` decides which tokens are masked."""
    return as_batch(dataset.examples(rows, seed, seq_len_multiple(device)), device)


def as_batch(examples: Examples, device: torch.device, *, to_answer: bool = False) -> Batch:
    """The examples as tensors in the CPU's memory, shaped for `device`."""
    on_cpu = device.type == "cpu"
    count, seq_len = examples.input_ids.shape
    num_tokens = int(examples.lengths.sum())
    has_padding = num_tokens < examples.input_ids.size
    output_indices = unpadded = None
    if examples.output_positions is not None:
        output_indices = torch.from_numpy((examples.output_positions + seq_len * np.arange(count)[:, None]).ravel())
    if on_cpu and to_answer:
        if num_tokens < (1 - _LITTLE_PADDING) * examples.input_ids.size:
            unpadded = unpad(examples, _CPU_TOKENS_MULTIPLE, answering_multiple(seq_len, device), TO_ANSWER)
    elif has_padding and (on_cpu or examples.input_ids.size > _MOST_PADDED_ON_A_GPU):
        unpadded = unpad(examples, _CPU_TOKENS_MULTIPLE if on_cpu else 1, seq_len_multiple(device))
    batch = Batch(
        input_ids=torch.from_numpy(examples.input_ids),
        lengths=torch.from_numpy(examples.lengths),
        token_type_ids=None if examples.token_type_ids is None else torch.from_numpy(examples.token_type_ids),
        output_indices=output_indices,
        labels=torch.from_numpy(examples.labels.ravel()),
        unpadded=unpadded,
        has_padding=has_padding,
        num_tokens=sum(len(each.ids) for row in examples.rows for each in row.sequences) or num_tokens,
        num_targets=examples.num_targets,
        rows=examples.rows,
    )
    return batch if on_cpu else batch.map(Tensor.pin_memory)
