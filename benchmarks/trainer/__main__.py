"""Measures the trainer against its targets, and exits with 1 if one is missed."""

import argparse
import os
import sys
from pathlib import Path

from . import base_models, cpu, gpu
from .data import DATA_SETS, DataFolder
from .made_up import write_made_up_data
from .measure import scratch
from .quality import quality, rare_classes
from .two_nodes import over_a_slow_link, two_nodes

# Each part, with the task whose data it reads.
_PARTS = {"base-mlm": "mlm", "base-rate": "", "base-classify": "classify", "modernbert-mlm": "mlm"}
_PARTS |= {"modernbert-rate": "", "granite-classify": "classify", **{task: task for task in DATA_SETS}}
_PARTS |= {f"{kind}-{task}": task for kind in ("nodes", "link") for task in ("classify", "mlm")}
_PARTS |= {"rare-classes": "classify", "prepare": "mlm", "gpu": ""}

parser = argparse.ArgumentParser(prog="python -m benchmarks.trainer", description=__doc__)
parser.add_argument("--data", type=Path, help="a folder of the data sets in docs/benchmarks.md; default: made-up data")
parser.add_argument("--only", choices=_PARTS, action="append", help="run just this; may be repeated")
parser.add_argument("--skip", choices=["speed", "quality"], help="measure only the other")
parser.add_argument("--repeats", type=int, default=3, help="how often each speed is measured")
parser.add_argument("--steps", type=int, help="the steps that are timed on a CPU; default: see docs/benchmarks.md")
parser.add_argument("--avx2", action="store_true", help="run the base models and the nodes in fp32, held to AVX2")
parser.add_argument("--gpu-batch-size", type=int, default=256)
parser.add_argument("--gpu-max-length", type=int, default=128)
parser.add_argument("--gpu-defaults", action="store_true", help="also run Trainer's defaults on the GPU: slow fp32")
parser.add_argument("--gpu-model", type=Path, help="a folder with another BERT's config.json, to try the benchmark")
parser.add_argument("--cpu-compile", action="store_true", help="give Trainer torch.compile in mlm: slow to start")
options = parser.parse_args()
parts = options.only or _PARTS
if options.steps is not None and options.steps < cpu.FEWEST_STEPS:
    parser.error(f"--steps is {options.steps}, but it takes {cpu.FEWEST_STEPS} to warm up and time some.")
precision = "fp32" if options.avx2 else "auto"
if options.avx2:
    os.environ.update(ATEN_CPU_CAPABILITY="avx2", MKL_ENABLE_INSTRUCTIONS="AVX2", ONEDNN_MAX_CPU_ISA="AVX2")
    parts = [part for part in parts if "-" in part and part != "rare-classes"]


def speed(part: str, data: DataFolder) -> bool:
    if part == "gpu":
        shape = options.gpu_batch_size, options.gpu_max_length
        return gpu.bert_base(options.repeats, *shape, options.gpu_defaults, options.gpu_model)
    if part in ("base-mlm", "modernbert-mlm"):
        return base_models.masked_lm(part != "base-mlm", data, options.repeats, options.steps or 5, precision)
    if part in ("base-rate", "modernbert-rate"):
        return base_models.share_of_rate(part != "base-rate", precision)
    if part in ("base-classify", "granite-classify"):
        return base_models.classify(part != "base-classify", data, options.repeats, options.steps or 15, precision)
    if part.startswith(("nodes-", "link-")):
        measure = two_nodes if part.startswith("nodes-") else over_a_slow_link
        steps = options.steps or (40 if _PARTS[part] == "mlm" else 300)
        return measure(_PARTS[part], data, options.repeats, steps, precision)
    if part == "prepare":
        return cpu.preparing(data, options.repeats)
    if part == "mlm":
        return cpu.masked_lm(data, options.repeats, options.steps or 20, options.cpu_compile)
    return cpu.fine_tuning(part, data, options.repeats, options.steps or 100)


met = []
with scratch() as folder:
    data = DataFolder(options.data.resolve(), is_real=True) if options.data else write_made_up_data(folder)
    tasks = [_PARTS[part] for part in parts if _PARTS[part]]
    if data.is_real and (missing := data.missing(tasks)):
        parser.error(f"{data.path} lacks {', '.join(missing)}. See docs/benchmarks.md, or choose parts with --only.")
    if options.skip != "speed":
        met += [speed(part, data) for part in parts if part != "rare-classes"]
    scored = [part for part in parts if part in DATA_SETS and DATA_SETS[part].test and options.skip != "quality"]
    if data.is_real:
        met += [quality(task, data) for task in scored]
        met += [rare_classes(data)] if "rare-classes" in parts and options.skip != "quality" else []
    elif scored:
        print("\nQuality is not measured, as that needs the real data: see --data.")
sys.exit(0 if all(met) else 1)
