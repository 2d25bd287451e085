"""What one node reads of itself and of its ranks."""

import contextlib
import io
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from tqdm import tqdm

from rankyard.runner.api import Progress
from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.node.inspect.progress import ProgressReader
from rankyard.runner.node.inspect.sampler import pause_after
from rankyard.runner.node.inspect.system_stats import Meters
from rankyard.runner.node.inspect.tracebacks import TracebackCollector
from rankyard.runner.node.logs.log import Log
from rankyard.runner.node.ranks.hook import Hook

GIB = 1 << 30
# faulthandler's handler for a signal crashes this within a few requests.
BUSY = """
import threading
def deep(n):
    return deep(n - 1) if n else sum(each for each in range(3))
def work():
    while True:
        deep(300)
        (thread := threading.Thread(target=deep, args=(200,))).start()
        thread.join()
for _ in range(2):
    threading.Thread(target=work, daemon=True).start()
print(flush=True)
work()
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def network(count):
    rows = (
        f"{name}: {count} 0 0 0 0 0 0 0 {2 * count} 0 0 0 0 0 0 0" for name in ("lo", "eth0", "docker0", "ecs-eth0")
    )
    return "\n".join(["Inter-|", " face |", *rows])


def test_a_container_is_measured_against_its_own_limits(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 16777216 kB\nMemAvailable: 1 kB",
        "proc/net/dev": network(1000),
        "sys/fs/cgroup/memory.current": str(4 * GIB),
        "sys/fs/cgroup/memory.max": str(4 * GIB),
        "sys/fs/cgroup/memory.stat": f"anon {GIB}\nfile {3 * GIB}\nshmem {GIB}",
        "sys/fs/cgroup/cpu.max": "50000 100000",
        "sys/fs/cgroup/cpu.stat": "usage_usec 0",
    }
    write(tmp_path, files)
    meters = Meters(tmp_path, tmp_path)
    meters.read(1e9)
    write(tmp_path, {"proc/net/dev": network(6000), "sys/fs/cgroup/cpu.stat": "usage_usec 2000000"})
    read = meters.read(1e9 + 10)
    assert [read[name] for name in ("cpu", "memory", "memory_total", "received", "sent")] == [
        40,
        2 * GIB,
        4 * GIB,
        500,
        1000,
    ]
    write(tmp_path, {"proc/net/dev": network(0), "sys/fs/cgroup/memory.max": "max"})
    read = meters.read(1e9 + 20)
    assert (read["memory_total"], read["received"]) == (16 * GIB, None)


def test_what_a_machine_does_not_tell_is_unknown(tmp_path):
    assert set(Meters(tmp_path / "gone", tmp_path).read(1e9).values()) == {None}


@pytest.mark.parametrize(
    ("free_at", "full_in"),
    [(lambda at: 1000 - at, 700), (lambda at: 1000 if at < 200 else 100, None), (lambda at: 1000 + at, None)],
    ids=["steadily", "one large file", "emptying"],
)
def test_only_a_disk_that_keeps_filling_is_given_a_time(tmp_path, monkeypatch, free_at, full_in):
    meters, found = Meters(tmp_path), []
    for moment in range(0, 301, 10):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, at=moment: SimpleNamespace(free=free_at(at), total=2000))
        found.append(meters.read(1e9 + moment)["disk_full_in"])
    assert found[-1] == full_in and not any(found[:12])


def test_a_costly_sample_is_taken_less_often():
    spec = Spec("run", ["p"], 2, 1, store="", key="")
    assert [pause_after(age, 0.002, spec) for age in (1, 50, 5000)] == [1, 5, 10]
    assert [pause_after(5000, cost, replace(spec, idle_timeout=8)) for cost in (0.002, 0.4, 9)] == [2, 80, 120]
    assert pause_after(5000, 0.002, replace(spec, nodes=128)) == 40


def test_the_step_comes_from_step_lines_or_else_tqdms_bar_or_else_the_metrics(tmp_path):
    reader = ProgressReader(tmp_path / "metrics.jsonl")
    assert reader.read() is None
    (tmp_path / "metrics.jsonl").write_text(
        '{"step": 6}\n{"step": 7, "loss": 1}\n{"step": "x"}\n{"step": 1e999}\n{"ste'
    )
    assert reader.read() == Progress(7)
    bar = tqdm(total=200, initial=50, desc="Epoch 1", file=io.StringIO())
    reader.note([str(bar), "something else"], 0)
    assert reader.read() == Progress(50, 200, None, is_from_bar=True)
    reader.note(["step 900/1000", "step 400/1000  loss 1"], 100)  # As after a resume, it does not start at 0.
    reader.note(["step 500/1000", str(bar)], 120)
    assert reader.read() == Progress(500, 1000, 100)
    reader.note(["step 10/1000"], 130)
    assert reader.read() == Progress(10, 1000, None)


def test_a_process_whose_threads_are_all_busy_survives_many_requests_for_its_tracebacks(tmp_path):
    (hook := Hook(tmp_path)).install()
    collector = TracebackCollector(0, hook, Log())
    environment = os.environ | {"PYTHONPATH": hook.search_path(None)}
    with subprocess.Popen([sys.executable, "-c", BUSY], env=environment, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            answers = [collector.collect({0: process.pid})[0] for _ in range(40)]
            assert process.poll() is None
        finally:
            process.kill()
    assert all("Thread 0x" in each.text and "sitecustomize" not in each.text for each in answers)
    assert [path.name for path in (tmp_path / "python").iterdir() if path.is_file()] == ["sitecustomize.py"]


def test_ranks_come_before_their_children_and_are_kept_first_when_process_ids_have_wrapped_round(tmp_path, monkeypatch):
    (hook := Hook(tmp_path)).install()
    collector = TracebackCollector(0, hook, Log())
    command = [sys.executable, "-c", "print(flush=True); import sys; sys.stdin.read()"]
    options = {"env": {"PYTHONPATH": hook.search_path(None)}, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as running:
        processes = [running.enter_context(subprocess.Popen(command, **options)) for _ in range(4)]
        assert all(each.stdout.readline() for each in processes)
        child_0, child_1, rank_1, rank_0 = sorted(each.pid for each in processes)
        trees = {rank_0: [rank_0, child_0], rank_1: [rank_1, child_1]}
        monkeypatch.setattr("rankyard.runner.node.inspect.tracebacks.process_trees", lambda _: trees)
        monkeypatch.setattr("rankyard.runner.node.inspect.tracebacks._MOST_PROCESSES", 3)
        *shown, rest = collector.collect({0: rank_0, 1: rank_1})
    assert [(each.rank, each.pid) for each in shown] == [(0, rank_0), (0, child_0), (1, rank_1)]
    assert rest.problem == "1 more Python processes are left out."
