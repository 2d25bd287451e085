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


@dataclass(frozen=True)
class Work:
    task: str
    model: Path
    data: Path
    steps: int
    warm_steps: int  # The steady speed leaves these out.
    batch_size: int = 32
    max_length: int = 128

    def flags(self) -> list[str]:
        sizes = f"--max-steps={self.steps} --batch-size={self.batch_size} --max-length={self.max_length}"
        return [f"--task={self.task}", *sizes.split()]


def timed(command: Sequence[Any], **environment: Any) -> tuple[str, Figures]:
    """Its output, its wall time, and the peak of the memory of all its processes together."""
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([str(word) for word in command], env=variables, stdout=output, stderr=errors)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
            time.sleep(0.1)
        figures = {"seconds": time.perf_counter() - started, "memory": peak / 2**20}
        output.seek(0), errors.seek(0)
        if process.returncode:
            print(output.read(), errors.read(), file=sys.stderr)
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return output.read(), figures


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rankyard-bench-") as folder:
        yield Path(folder)


def rankyard(folder: Path, *arguments: Any) -> Figures:
    """The whole command, launcher included, with nothing prepared beforehand."""
    command = [Path(sys.executable).with_name("rankyard"), *arguments, "--backend=local", f"--output={folder}/run"]
    return timed(command, XDG_CACHE_HOME=folder / "cache", XDG_STATE_HOME=folder / "state")[1]


def ours(work: Work) -> Figures:
    with scratch() as folder:
        figures = rankyard(folder, "train", f"--model={work.model}", f"--data={work.data}", *work.flags())
        return figures | _speeds(folder / "run", work)


def our_rank(work: Work) -> Figures:
    """The rank's program alone, which needs no MPI."""
    with scratch() as folder:
        inputs = {"RANKYARD_INPUT_MODEL": work.model, "RANKYARD_INPUT_DATA": work.data}
        command = [sys.executable, "-m", "rankyard.runner.bert", "train", *work.flags()]
        figures = timed(command, RANKYARD_RUN_DIR=folder / "run", XDG_CACHE_HOME=folder / "cache", **inputs)[1]
        return figures | _speeds(folder / "run", work)


def _speeds(run: Path, work: Work) -> Figures:
    summary = json.loads((run / "summary.json").read_text())
    times = [json.loads(line)["time"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    # The last step is left out: a GPU's steps are noted one step late, and the last one is not.
    step_seconds = (times[-2] - times[work.warm_steps - 1]) / (work.steps - 1 - work.warm_steps)
    return {"speed": summary["tokens_per_second"], "steady": summary["tokens"] / work.steps / step_seconds}


def trainer(work: Work, **settings: Any) -> Figures:
    with scratch() as folder:
        files = [f"--model={work.model}", f"--data={work.data}", f"--output={folder}"]
        options = [*work.flags(), f"--warm-steps={work.warm_steps}", f"--settings={json.dumps(settings)}"]
        output, figures = timed([sys.executable, Path(__file__).with_name("peer.py"), *files, *options])
        return figures | dict(json.loads(output.splitlines()[-1]))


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
        cells = [f"{median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})" for values in columns]
        print(f"| {name} | {' | '.join(cells)} |")
    print()
    return {name: {key: median(one[key] for one in found) for key in found[0]} for name, found in runs.items()}


def verdict(what: str, value: float, *, least: float | None = None, most: float | None = None) -> bool:
    met = (least is None or value >= least) and (most is None or value <= most)
    target = f"at least {least:g}" if least is not None else f"at most {most:g}"
    print(f"- {what}: {value:.3f} (target: {target}; {'met' if met else 'MISSED'})", flush=True)
    return met
