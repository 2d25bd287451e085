"""Examples as tensors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..data.datasets import IGNORED, Dataset, Integers

# Few distinct shapes mean that oneDNN's kernels and CUDA's graphs are made once and reused.
_CPU_TOKENS, _CPU_WIDTH, _GPU_WIDTH = 32, 8, 16


@dataclass(frozen=True)
class Batch:
    ids: Tensor  # [rows, width]
    lengths: Tensor  # [rows]
    types: Tensor | None  # [rows, width]
    chosen: Tensor  # [outputs]: the places in rows * width that the head reads
    labels: Tensor  # [outputs]
    kept: Tensor | None  # On a CPU, the places worth computing, in order: all but most of the padding.
    padded: bool
    tokens: int  # Without padding.
    targets: int  # How many outputs have a label.

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return replace(self, **{name: change(value) for name, value in self.tensors().items()})  # type: ignore[arg-type]

    def to(self, device: torch.device) -> "Batch":
        return self if device.type == "cpu" else self.map(lambda tensor: tensor.to(device, non_blocking=True))

    def is_real(self) -> Tensor:
        return torch.arange(self.ids.shape[1], device=self.ids.device) < self.lengths[:, None]


def make_batch(data: Dataset, rows: Integers, key: int, device: torch.device) -> Batch:
    """In the CPU's memory, laid out for `device`."""
    examples = data.examples(rows, key, _CPU_WIDTH if device.type == "cpu" else _GPU_WIDTH)
    width, tokens = examples.ids.shape[1], int(examples.lengths.sum())
    padded, kept = tokens < examples.ids.size, None
    if padded and device.type == "cpu":
        is_padding = (np.arange(width) >= examples.lengths[:, None]).ravel()
        kept = torch.from_numpy(np.sort(np.argsort(is_padding, kind="stable")[: tokens + -tokens % _CPU_TOKENS]))
    batch = Batch(
        ids=torch.from_numpy(examples.ids),
        lengths=torch.from_numpy(examples.lengths),
        types=None if examples.types is None else torch.from_numpy(examples.types),
        chosen=torch.from_numpy((examples.chosen + width * np.arange(len(rows))[:, None]).ravel()),
        labels=torch.from_numpy(examples.labels.ravel()),
        kept=kept,
        padded=padded,
        tokens=tokens,
        targets=int((examples.labels != IGNORED).sum()),
    )
    return batch if device.type == "cpu" else batch.map(Tensor.pin_memory)
