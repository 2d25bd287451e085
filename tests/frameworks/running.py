"""Runs the programs in this folder, and reads what they print."""

import re
import shutil
from pathlib import Path

from rankyard.runner.api import Job, Target, submit

PROGRAMS = Path(__file__).with_name("programs")


def start(folder, *command, target=None, **settings):
    source = shutil.copytree(PROGRAMS, folder / "source", dirs_exist_ok=True)
    job = Job(command=list(command), source=source, nodes=2, attempts=1, stall_timeout=120).replace(**settings)
    return submit(job, target or Target(), output=folder / "run")


def output_of(run):
    """The log of a run, which must succeed."""
    status = run.wait(600)
    text = "\n".join(f"[node {line.node}] {line.text}" for line in run.logs())
    assert status.state == "succeeded", f"{status.reason}\n{text}"
    return text


def assert_one_training(text, *, nodes, processes):
    """The 8 rows were shared out, all processes ended with the same weight, and they are numbered node by node."""
    found = re.findall(r"\[node (\d+)\] process (\d+) of (\d+) saw (\d+) rows: (\S+)", text)
    places = sorted(tuple(map(int, each[:4])) for each in found)
    assert places == [(rank * nodes // processes, rank, processes, 8 // processes) for rank in range(processes)], text
    (weight,) = {float(each[4]) for each in found}
    assert weight != 0


def assert_collectives_ended(text, *, size, sharing):
    found = sorted(re.findall(r"rank \d+ of \d+ shares memory with \d+", text))
    assert found == [f"rank {rank} of {size} shares memory with {sharing}" for rank in range(size)], text
