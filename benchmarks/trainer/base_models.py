"""The default model and two ModernBERTs, on a CPU."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

from rankyard.runner.bert.settings import Settings

from .arithmetic import flops_per_token, product_flops
from .data import DataFolder
from .measure import Workload, compare, hub_model, ours, outcome, trainer

BERT, _MODERNBERT = "google-bert/bert-base-uncased", "answerdotai/ModernBERT-base"
_GRANITE = "ibm-granite/granite-embedding-small-english-r2"  # A small ModernBERT, stored in bf16.
_DEFAULTS = "Trainer, defaults"
_STEPS_BETWEEN_PRODUCTS = 5
_WARM_STEPS = 2  # The heap grows for that long, and a first touch of memory is slow on virtual machines.


def masked_lm(is_modern: bool, data: DataFolder, repeats: int, steps: int, precision: str) -> bool:
    name = _MODERNBERT if is_modern else BERT
    workload = Workload("mlm", hub_model(name), data.train("mlm"), steps, _WARM_STEPS)
    contestants = {"rankyard": lambda: ours(workload, f"--precision={precision}"), _DEFAULTS: lambda: trainer(workload)}
    found = compare(f"mlm: {name}, {data.name('mlm')}, batch 32, length 128, {steps} steps", contestants, repeats)
    return outcome("Times Trainer's default speed", found["rankyard"]["speed"] / found[_DEFAULTS]["speed"], least=1)


def share_of_rate(is_modern: bool, precision: str) -> bool:
    name = _MODERNBERT if is_modern else BERT
    print(f"\n### mlm: {name}, beside plain matrix products\n")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:  # It gives its memory back.
        done, rates = process.submit(_steps_between_products, hub_model(name), precision).result()
    shares = [step / statistics.fmean(around) for step, around in zip(done, pairwise(rates), strict=True)]
    print(f"- GFLOP/s: {statistics.median(done) / 1e9:.0f}, of {statistics.median(rates) / 1e9:.0f}")
    what = f"Share of the machine's rate of matrix products ({min(shares):.2f} to {max(shares):.2f})"
    return outcome(what, statistics.median(shares), least=0.8 if is_modern else 0.85)


def _steps_between_products(model: Path, precision: str) -> tuple[list[float], list[float]]:
    """The FLOP/s of each step, and of plain products before and after it. A machine's speed drifts within seconds."""
    import torch
    import transformers

    from rankyard.runner.bert.hardware import choose_dtype, keep_freed_memory
    from rankyard.runner.bert.time_kernels import made_up_step
    from rankyard.runner.bert.world import World

    keep_freed_memory()
    config, world = transformers.AutoConfig.from_pretrained(model), World(0, 1, torch.device("cpu"))
    dtype = choose_dtype(precision, world.device, training=True)
    run = made_up_step("torch", config, Settings(), world, dtype)
    flops = flops_per_token(config, Settings.max_length) * Settings.max_length * Settings.batch_size
    run(_WARM_STEPS)
    done, rates = [], [product_flops(dtype)]
    for _ in range(_STEPS_BETWEEN_PRODUCTS):
        began = time.perf_counter()
        run(1)
        done.append(flops / (time.perf_counter() - began))
        rates.append(product_flops(dtype))
    return done, rates


def classify(is_modern: bool, data: DataFolder, repeats: int, steps: int, precision: str) -> bool:
    name = _GRANITE if is_modern else BERT
    workload = Workload("classify", hub_model(name), data.train("classify"), steps, _WARM_STEPS)
    contestants = {"rankyard": lambda: ours(workload, f"--precision={precision}"), _DEFAULTS: lambda: trainer(workload)}
    found = compare(f"classify: {name}, {data.name('classify')}, batch 32, {steps} steps", contestants, repeats)
    times = found["rankyard"]["speed"] / found[_DEFAULTS]["speed"]
    return outcome("Times Trainer's default speed", times, least=1 if is_modern else 3)
