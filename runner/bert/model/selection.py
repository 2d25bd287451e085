"""Selects the forward pass for a model, and the kernels that it runs on."""

from typing import Any

import numpy as np
import torch

from ..data.examples import Examples
from ..hardware import has_bf16, has_onednn
from ..tasks import HEADS
from ..tasks.task import Task
from .batch import as_batch
from .bert_encoder import FAMILIES, BertEncoder
from .compiled_operations import CompiledOperations
from .cpu import CpuOperations
from .cpu.frozen import FrozenOperations, Int8Operations
from .encoder import Encoder
from .forward import ForwardPass, ModelForward, OptimizedForward
from .modernbert_encoder import ModernBertEncoder
from .operations import Operations
from .self_test import find_fault

_PROBE_TOKENS = 8


class KernelsFailed(Exception):
    """They cannot be used here. The message says why."""


def select_forward(
    model: Any,
    task: Task,
    dtype: torch.dtype,
    *,
    from_zoo: bool = False,
    kernels: str = Operations.name,
    is_frozen: bool = False,
) -> ForwardPass:
    """Kernels that cannot be used are named, and PyTorch's own take their place. A frozen model is never trained."""
    frozen = _frozen_operations(model, dtype, kernels) if is_frozen else None
    # A user's function may have changed a stock model in ways that cannot be seen from here.
    encoder = None if from_zoo else stock_encoder(model)
    if encoder is None or not _agrees_with_transformers(encoder, task):
        if kernels != Operations.name:
            _warn(kernels, f"this {type(model).__name__} runs its own forward pass.")
        if not frozen or (from_zoo and dtype != torch.int8):
            return ModelForward(model, task, dtype, from_zoo)
        frozen.take_over()
        forward = ModelForward(model, task, frozen.dtype, from_zoo)
        forward.precision = frozen.precision
        return forward
    if frozen:
        return OptimizedForward(encoder, task, frozen)
    try:
        operations = tested_operations(kernels, model, dtype)
    except KernelsFailed as error:
        _warn(kernels, str(error))
        operations = tested_operations(Operations.name, model, dtype)
    return OptimizedForward(encoder, task, operations)


def _frozen_operations(model: Any, dtype: torch.dtype, kernels: str) -> FrozenOperations | None:
    if dtype == torch.int8:
        return Int8Operations(model)
    is_served = model.device.type == "cpu" and has_onednn() and (dtype == torch.float32 or has_bf16())
    return FrozenOperations(model, dtype) if is_served and kernels == Operations.name else None


def _warn(kernels: str, why: str) -> None:
    print(f"warning: --kernels {kernels} is not used, as {why} PyTorch's own operations take its place.", flush=True)


def stock_encoder(model: Any) -> Encoder | None:
    """None unless it is one of transformers' own classes for a family and a head that are known here."""
    family, _, head = type(model).__name__.removesuffix("Model").partition("For")
    is_causal = getattr(model.config, "is_decoder", False) or getattr(model.config, "is_causal", False)
    is_stock = type(model).__module__.startswith("transformers.") and not is_causal
    if not is_stock or head not in HEADS.values():
        return None
    if family == "ModernBert":
        return ModernBertEncoder(model, head)
    return BertEncoder(model, family, head) if family in FAMILIES else None


@torch.no_grad()
def _agrees_with_transformers(encoder: Encoder, task: Task) -> bool:
    """Whether its configuration has no key that transformers acts on, but our own pass does not."""
    model, length = encoder.model, min(_PROBE_TOKENS, encoder.model.config.max_position_embeddings - 2)
    ids = (np.arange(length)[None] + 5) % model.config.vocab_size
    outputs = None if task.head in ("", "TokenClassification") else np.zeros((1, 1), np.int64)
    examples = Examples(ids, np.array([length]), None, outputs, np.empty(0, np.int64), 0)
    batch, was_training = as_batch(examples, model.device).to(model.device), model.training
    model.eval()
    ours = OptimizedForward(encoder, task, Operations(torch.float32)).logits(batch)
    theirs = ModelForward(model, task, torch.float32, from_zoo=False).logits(batch)
    model.train(was_training)
    return not (ours - theirs).abs().max() > 1e-4 * theirs.abs().max() + 1e-6


def tested_operations(kernels: str, model: Any, dtype: torch.dtype) -> Operations:
    """Other kernels than PyTorch's own are built on the spot, with the image's compiler, so they can fail anywhere."""
    device = model.device
    if kernels == Operations.name:
        return CpuOperations(dtype) if device.type == "cpu" else Operations(dtype)
    if kernels != CompiledOperations.name and not _can_fuse(device, dtype):
        raise KernelsFailed("it needs bf16 on an NVIDIA GPU from Ampere on.")
    try:
        operations = CompiledOperations(dtype) if kernels == CompiledOperations.name else _fused_operations(dtype)
        fault = find_fault(operations, model.config, device)
    except Exception as error:  # There is no common type for a missing compiler, header or library.
        first_line = next(iter(str(error).splitlines()), "").rstrip(".")
        raise KernelsFailed(f"it does not build here ({type(error).__name__}: {first_line:.300}).") from None
    if fault:
        raise KernelsFailed(f"it fails its self-test: {fault}.")
    return operations


def _can_fuse(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cuda" and dtype == torch.bfloat16 and torch.cuda.get_device_capability(device) >= (8, 0)


def _fused_operations(dtype: torch.dtype) -> Operations:
    from .fused import FusedOperations  # It needs Triton.

    return FusedOperations(dtype)
