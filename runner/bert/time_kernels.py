"""Tests each choice of --kernels on this machine, and times masked LM with it, on random weights and words."""

import gc
import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from ..contract.run.layout import SUMMARY
from ..errors import RankyardError
from .data.examples import Examples
from .hardware import choose_dtype, dtype_name
from .loop.loader import StepData
from .loop.step import TrainStep
from .model.batch import Batch, as_batch
from .model.forward import OptimizedForward
from .model.operations import Operations
from .model.selection import KernelsFailed, stock_encoder, tested_operations
from .model.self_test import find_fault
from .model_files import require_length
from .session import SUMMARY_FORMAT
from .settings import KERNELS, Settings
from .tasks.mlm import MaskedLM
from .world import World

_WARM_STEPS, _SECONDS = 3, 3


def time_kernels(settings: Settings, world: World) -> int:
    device, config = world.device, _config()
    require_length(config.to_dict(), settings.max_length)
    dtype, name = choose_dtype(settings.precision, device, training=True), "a CPU"
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    world.log(f"timing {settings.batch_size} rows of {settings.max_length} tokens on {name}, in {dtype_name(dtype)}")
    if fault := find_fault(Operations(dtype), config, device):
        raise RankyardError(f"Even PyTorch's own operations fail the self-test: {fault}. Do not train on this device.")
    choices: dict[str, Any] = {}
    for kernels in KERNELS:
        try:
            found = choices[kernels] = _measure(kernels, config, settings, world, dtype)
            speed, start = found["tokens_per_second"], found["seconds_to_start"]
            world.log(f"{kernels}: passes the self-test, {speed:,.0f} tokens/s after {start:.0f} s to start")
        except KernelsFailed as error:
            choices[kernels] = {"problem": str(error)}
            world.log(f"{kernels}: cannot be used, as {error}")
    fastest = max(choices, key=lambda kernels: choices[kernels].get("tokens_per_second", 0))
    gain = choices[fastest]["tokens_per_second"] / choices[settings.kernels]["tokens_per_second"]
    world.log(f"fastest: --kernels {fastest}, at {gain:.2f} times the default")
    summary = {"format": SUMMARY_FORMAT, "device": name, "precision": dtype_name(dtype)}
    summary |= {"choices": choices, "fastest": fastest}
    Path(os.environ["RANKYARD_RUN_DIR"], SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")
    return 0


def _config() -> Any:
    folder = os.environ.get("RANKYARD_INPUT_MODEL")
    return transformers.AutoConfig.from_pretrained(folder) if folder else transformers.BertConfig()


def made_up_step(kernels: str, config: Any, settings: Settings, world: World, dtype: torch.dtype) -> Any:
    """Returns a function that trains for one step, and waits for it."""
    with world.device:
        model = transformers.AutoModelForMaskedLM.from_config(config, dtype=torch.float32).train()
    if (encoder := stock_encoder(model)) is None:
        raise RankyardError(f"A {type(model).__name__} runs its own forward pass, so it has no kernels to choose from.")
    forward = OptimizedForward(encoder, MaskedLM(lambda _: None, settings), tested_operations(kernels, model, dtype))
    step, batch = TrainStep(forward, settings, world, dtype), _batch(settings, config.vocab_size, world.device)

    def run(count: int) -> None:
        for seed in range(count):
            step.backward(StepData([batch]), seed)
            grad_norm = step.update(settings.learning_rate)
        grad_norm.item()

    return run


def _measure(kernels: str, config: Any, settings: Settings, world: World, dtype: torch.dtype) -> dict[str, float]:
    gc.collect()  # The model before this one.
    if world.device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    began = time.perf_counter()
    run = made_up_step(kernels, config, settings, world, dtype)
    run(_WARM_STEPS)
    warm, steps = time.perf_counter(), 0
    while time.perf_counter() < warm + _SECONDS:
        run(count := max(steps, 1))
        steps += count
    speed = steps * settings.batch_size * settings.max_length / (time.perf_counter() - warm)
    return {"tokens_per_second": speed, "seconds_to_start": warm - began}


def _batch(settings: Settings, words: int, device: torch.device) -> Batch:
    rng, rows, seq_len = np.random.default_rng(0), settings.batch_size, settings.max_length
    masks = max(round(settings.mask_probability * (seq_len - 2)), 1)
    positions, labels = np.tile(np.arange(masks), (rows, 1)), rng.integers(words, size=(rows, masks))
    input_ids = rng.integers(words, size=(rows, seq_len))
    return as_batch(Examples(input_ids, np.full(rows, seq_len), None, positions, labels, labels.size), device)
