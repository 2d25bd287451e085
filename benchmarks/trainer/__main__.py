"""Measures the trainer against its targets, and exits with 1 if one is missed."""

import argparse
import sys
from pathlib import Path

from . import cpu, data, gpu
from .measure import scratch

_ON_CPU = {"mlm": cpu.masked_lm, "classify": cpu.classification, "accuracy": cpu.accuracy, "prepare": cpu.preparing}

parser = argparse.ArgumentParser(prog="python -m benchmarks.trainer", description=__doc__)
parser.add_argument("--data", type=Path, help="a folder with wikitext-2/ and banking77/; default: made-up data")
parser.add_argument("--only", choices=[*_ON_CPU, "gpu"], action="append", help="run just this; may be repeated")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--gpu-batch-size", type=int, default=256)
parser.add_argument("--gpu-max-length", type=int, default=128)
parser.add_argument("--gpu-defaults", action="store_true", help="also run Trainer's defaults on the GPU: slow fp32")
parser.add_argument("--cpu-compile", action="store_true", help="give Trainer torch.compile in mlm: slow to start")
options = parser.parse_args()

met = []
with scratch() as folder:
    files = data.real(options.data.resolve()) if options.data else data.synthetic(folder)
    for name in options.only or [*_ON_CPU, "gpu"]:
        if name == "gpu":
            sizes = options.gpu_batch_size, options.gpu_max_length
            met.append(gpu.bert_base(options.repeats, *sizes, options.gpu_defaults))
        elif name == "mlm":
            met.append(cpu.masked_lm(files, options.repeats, options.cpu_compile))
        else:
            met.append(_ON_CPU[name](files, options.repeats))
sys.exit(0 if all(met) else 1)
