"""Adapts the trainer to this machine: its precision, its allocator and its out-of-memory errors."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..errors import RankyardError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.int8}
# Parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8
_OUT_OF_MEMORY_PHRASES = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")


def choose_dtype(precision: str, device: torch.device, *, training: bool, is_small: bool = False) -> torch.dtype:
    """The type of matrix products. In training, weights, losses and sums of gradients are always fp32.

    A model `is_small` if casting its tensors takes a CPU longer than bf16 saves.
    """
    if precision == "fp16" and device.type == "cpu":
        raise RankyardError("--precision is fp16, which needs a GPU. Leave it out, or choose fp32 or bf16.")
    if precision == "int8" and (device.type != "cpu" or not has_onednn()):
        raise RankyardError(
            "--precision is int8, which needs an x86 CPU and no GPU. Leave it out, or add --resources gpu=0."
        )
    if precision != "auto":
        return DTYPES[precision]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    # On a CPU, scores and predictions are in fp32, so that they are the ones that transformers gives.
    return torch.bfloat16 if training and has_bf16() and not is_small else torch.float32


def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def has_bf16() -> bool:
    """Whether this CPU multiplies in bf16."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()


def dtype_name(dtype: torch.dtype) -> str:
    return next(name for name, known in DTYPES.items() if known == dtype)


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, as the next step would fault its pages in again."""
    # torch reads this at its first tensor. The heap then grows in huge pages, with a fraction of the faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_ARENA_MAX, 1)  # Another thread's own heap would shrink all the same.
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def cache_few_kernels() -> None:
    """Call it before the first pass.

    oneDNN builds a kernel for each shape, and it and torch keep 1,024 each. Those lie scattered between freed tensors,
    so with texts of many lengths the heap would grow by gigabytes. One step needs fewer than this.
    """
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "64")


@contextmanager
def on_one_thread() -> Iterator[None]:
    """For work before another thread takes the model over. With two teams, OpenMP would sleep after each operation."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in _OUT_OF_MEMORY_PHRASES)
