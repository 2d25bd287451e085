"""Small projects to run, and what their runs leave."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

RANKYARD = str(Path(sys.executable).with_name("rankyard"))
_PRELUDE = """\
import json, os, signal, sys, time
from pathlib import Path
rank, attempt = int(os.environ["RANK"]), int(os.environ["RANKYARD_ATTEMPT"])
run_dir = Path(os.environ["RANKYARD_RUN_DIR"])
"""

# Plain torch.save, one shard a rank, following only the documented contract.
SHARDED_TRAINING = """
import shutil, torch
import torch.distributed as dist
dist.init_process_group("gloo")
size, weight, first = dist.get_world_size(), torch.zeros(4), 1
if saved := os.environ.get("RANKYARD_CHECKPOINT"):
    shards = [torch.load(Path(saved, f"shard-{each}.pt")) for each in range(size)]
    weight, first = shards[rank]["weight"], shards[rank]["step"] + 1
for step in range(first, int(os.environ["STEPS"]) + 1):
    change = torch.rand(4, generator=torch.Generator().manual_seed(step * 100 + rank))
    dist.all_reduce(change)
    weight = weight * 0.9 + change
    if rank == 0:
        with open(run_dir / "metrics.jsonl", "a") as metrics:
            print(json.dumps({"step": step}), file=metrics)
    if step % 5 == 0:
        folder = run_dir / "checkpoints" / f"step-{step}"
        folder.mkdir(parents=True)
        torch.save({"weight": weight, "step": step}, folder / f"shard-{rank}.pt")
        (folder / f"DONE.{rank}-of-{size}").touch()
    while step == int(os.environ.get("HOLD_AT", "0,0,0").split(",")[attempt - 1]):
        print("holding", os.getpid())
        time.sleep(1)
dist.destroy_process_group()
(run_dir / f"weight-{rank}.json").write_text(json.dumps(weight.tolist()))
"""


def undisturbed_weight(steps, ranks):
    import torch

    weight = torch.zeros(4)
    for step in range(1, steps + 1):
        seeds = (torch.Generator().manual_seed(step * 100 + rank) for rank in range(ranks))
        weight = weight * 0.9 + sum(torch.rand(4, generator=seed) for seed in seeds)
    return weight.tolist()


def project(folder, program, **job):
    """Write p.py and train.yaml, and return the job file."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "p.py").write_text(_PRELUDE + textwrap.dedent(program))
    (folder / "train.yaml").write_text(json.dumps({"command": ["python3", "p.py"]} | job))
    return folder / "train.yaml"


def start(*arguments, **options):
    """The command in the background, with both its outputs in one pipe."""
    command = [RANKYARD, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def read_until(process, text):
    seen = ""
    while text not in seen:
        line = process.stdout.readline()
        assert line, f"it ended without printing {text!r}:\n{seen}"
        seen += line
    return seen


def log_text(run):
    return "\n".join(map(str, run.logs()))


def marked_processes(mark):
    """Every live process that inherited TEST_MARK=mark."""
    found = []
    for process in psutil.process_iter():
        try:
            if process.pid != os.getpid() and process.environ().get("TEST_MARK") == mark:
                found.append(process)
        except (psutil.Error, OSError):
            continue
    return found


def supervisor(mark, node):
    return next(each for each in marked_processes(mark) if f"--node={node}" in each.cmdline())
