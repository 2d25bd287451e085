"""Runs one contestant in a process of its own, and tabulates the results."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import psutil

Figures = dict[str, float]
_TINY = "google/bert_uncased_L-2_H-128_A-2"


@dataclass(frozen=True)
class Workload:
    task: str
    model: Path
    data: Path
    steps: int
    warm_steps: int  # The steady speed leaves these out.
    batch_size: int = 32
    max_length: int = 128

    def flags(self) -> list[str]:
        return [
            f"--task={self.task}",
            f"--max-steps={self.steps}",
            f"--batch-size={self.batch_size}",
            f"--max-length={self.max_length}",
        ]


def hub_model(name: str) -> Path:
    from rankyard.runner.bert_jobs.models import resolve_model

    return Path(resolve_model(name).location)


def tiny_model() -> Path:
    return hub_model(_TINY)


def timed(command: Sequence[Any], *, watch_memory: bool = True, **environment: Any) -> tuple[str, Figures]:
    """Run a command. Returns its output, with its wall time and the peak memory of all its processes together."""
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([str(word) for word in command], env=variables, stdout=output, stderr=errors)
        if not watch_memory:  # That would take from a core that is being measured.
            process.wait()
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
            time.sleep(0.1)
        figures = {"seconds": time.perf_counter() - started, "memory": peak / 2**20}
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            print(output.read(), errors.read(), file=sys.stderr)
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return output.read(), figures


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rankyard-bench-") as folder:
        yield Path(folder)


def rankyard(folder: Path, *arguments: Any) -> Figures:
    """Time the whole command, launcher included, with nothing prepared beforehand."""
    command = [Path(sys.executable).with_name("rankyard"), *arguments, "--backend=local", f"--output={folder}/run"]
    return timed(command, XDG_CACHE_HOME=folder / "cache", XDG_STATE_HOME=folder / "state")[1]


def ours(workload: Workload, *flags: str) -> Figures:
    with scratch() as folder:
        files = [f"--model={workload.model}", f"--data={workload.data}"]
        figures = rankyard(folder, "train", *files, *workload.flags(), *flags)
        return figures | speeds(folder / "run", workload)


def our_rank(workload: Workload, kernels: str) -> Figures:
    """Time one rank's program without the launcher, so that no MPI is needed."""
    with scratch() as folder:
        inputs = {"RANKYARD_INPUT_MODEL": workload.model, "RANKYARD_INPUT_DATA": workload.data}
        command = [sys.executable, "-m", "rankyard.runner.bert", "train", *workload.flags(), f"--kernels={kernels}"]
        figures = timed(command, RANKYARD_RUN_DIR=folder / "run", XDG_CACHE_HOME=folder / "cache", **inputs)[1]
        figures["has_its_kernels"] = json.loads((folder / "run/summary.json").read_text())["kernels"] == kernels
        return figures | speeds(folder / "run", workload)


def speeds(run: Path, workload: Workload) -> Figures:
    summary = json.loads((run / "summary.json").read_text())
    times = [json.loads(line)["time"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    # The last step is left out: a GPU's steps are logged one step late, and the last one is not.
    step_seconds = (times[-2] - times[workload.warm_steps - 1]) / (workload.steps - 1 - workload.warm_steps)
    return {"speed": summary["tokens_per_second"], "steady": summary["tokens"] / workload.steps / step_seconds}


def peer_flags(workload: Workload) -> list[str]:
    files = [f"--model={workload.model}", f"--data={workload.data}"]
    return [*files, *workload.flags(), f"--warm-steps={workload.warm_steps}"]


def trainer(workload: Workload, **settings: Any) -> Figures:
    return peer(*peer_flags(workload), f"--settings={json.dumps(settings)}")


def peer(*flags: str, output: Path | None = None) -> Figures:
    with scratch() as folder:
        said, figures = timed([sys.executable, "-m", f"{__package__}.peer", *flags, f"--output={output or folder}"])
        return figures | dict(json.loads(said.splitlines()[-1]))


def compare(title: str, contestants: Mapping[str, Callable[[], Figures]], repeats: int) -> dict[str, Figures]:
    """Run them in turn, so that a drift in the machine's speed touches all alike. Prints and returns the medians."""
    runs: dict[str, list[Figures]] = {name: [] for name in contestants}
    for _ in range(repeats):
        for name, run in contestants.items():
            runs[name].append(run())
            print(f"{name}: {runs[name][-1]['speed']:,.0f} tokens/s", file=sys.stderr, flush=True)
    print(f"\n### {title}\n\nMedians of {repeats}, with the lowest and highest.\n")
    print("| | tokens/s, whole loop | tokens/s, once warm | peak RAM, MiB | end to end, s |\n|---|---|---|---|---|")
    for name, results in runs.items():
        columns = [[figures[key] for figures in results] for key in ("speed", "steady", "memory", "seconds")]
        print(f"| {name} | {' | '.join(map(spread, columns))} |")
    print()
    return {name: medians(results) for name, results in runs.items()}


def spread(values: Sequence[float], form: str = ",.0f") -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def medians(runs: Sequence[Figures]) -> Figures:
    return {key: median(run[key] for run in runs) for key in runs[0]}


def outcome(what: str, value: float, *, least: float | None = None, most: float | None = None) -> bool:
    met = (least is None or value >= least) and (most is None or value <= most)
    target = f"at least {least:g}" if least is not None else f"at most {most:g}"
    print(f"- {what}: {value:.3f} (target: {target}; {'met' if met else 'MISSED'})", flush=True)
    return met
