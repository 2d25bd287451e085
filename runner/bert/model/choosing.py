"""Chooses the quickest forward pass that is right for this model on this machine."""

import copy
from typing import Any

import torch
from torch import Tensor

from .batch import Batch
from .network import Network, OwnNetwork, StockNetwork
from .operations import Operations
from .parts import stock_parts

_TOLERANCE = 0.1  # Rounding in bf16 stays far below this.


def make_network(model: Any, dtype: torch.dtype, *, is_masked_lm: bool, is_users_own: bool = False) -> Network:
    # A user's function may have changed a stock model in ways that cannot be seen from here.
    if is_users_own or (parts := stock_parts(model)) is None:
        return OwnNetwork(model, dtype, is_masked_lm)
    recent_gpu = model.device.type == "cuda" and torch.cuda.get_device_capability(model.device) >= (8, 0)
    fused = fused_operations(model, dtype) if recent_gpu and dtype == torch.bfloat16 else None
    return StockNetwork(model, parts, fused or Operations(dtype))


def fused_operations(model: Any, dtype: torch.dtype) -> Operations | None:
    """Triton builds the kernels on the spot, with the image's compiler and the node's driver, so try them first."""
    config = copy.deepcopy(model.config)
    config.num_hidden_layers = 2
    trial = type(model)(config).to(model.device).eval()
    wanted = _gradient(trial, Operations(dtype))
    try:
        from .fused import FusedOperations

        error = ((_gradient(trial, FusedOperations(dtype)) - wanted).norm() / wanted.norm()).item()
        if error < _TOLERANCE:
            return FusedOperations(dtype)
        fault = f"their gradient is {error:.0%} off"
    except Exception as problem:  # Triton has no common type for a missing compiler, header or library.
        fault = f"{type(problem).__name__}: {problem!s:.300}"
    print(f"The fused GPU kernels do not work here ({fault}). Using PyTorch's own, which are slower.", flush=True)
    return None


@torch.enable_grad()
def _gradient(model: Any, operations: Operations) -> Tensor:
    """Of all weights, on two made-up rows, one of them padded."""
    width = min(128, model.config.max_position_embeddings - 2)
    batch = Batch(
        ids=torch.arange(2 * width).view(2, width) % model.config.vocab_size,
        lengths=torch.tensor([width, width // 2]),
        types=None,
        chosen=torch.tensor([1, width + 1]),
        labels=torch.tensor([0, 0]),
        kept=None,
        padded=True,
        tokens=width + width // 2,
        targets=2,
    )
    parts = stock_parts(model)
    assert parts is not None
    loss = StockNetwork(model, parts, operations).loss(batch.to(model.device))
    return torch.cat([part.to_dense().flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])
