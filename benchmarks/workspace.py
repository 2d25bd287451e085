"""python -m benchmarks.workspace: what a private copy adds to a local start, and the cost of keeping and restoring."""

import os
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.client import FILES, keep_from_aws, outcome, spread, timed, write_project
from tests.node.nodes import Node, RecordingStore

STARTS, MOST_ADDED_SECONDS = 11, 0.5
KIB = 1024
SHAPES = ((1000, 100 * KIB), (10_000, 100 * KIB), (10, 100 * KIB * KIB))  # How many files, and the bytes in each.
MOST_SLOWER, MOST_ADDED_MIB = 1.25, 50


def seconds_to_start(rankyard: list[str], project: Path) -> float:
    began = time.time()
    said = timed(*rankyard, "run", "--", "date", "+began at %s.%N", cwd=project)[1]
    return float(said.partition("began at ")[2].split()[0]) - began


def local_start(folder: Path) -> bool:
    write_project(large := folder / "large", "none")
    (small := folder / "small").mkdir()
    rankyard = [str(Path(sys.executable).with_name("rankyard"))]
    rounds = [[seconds_to_start(rankyard, project) for project in (small, large)] for _ in range(STARTS + 1)][1:]
    empty, full = zip(*rounds, strict=True)
    added = statistics.median(full) - statistics.median(empty)
    figures = f"{spread(full)} with {FILES:,} files, {spread(empty)} with none, {added:.2f} s more"
    return outcome("Until a local rank runs", figures, added <= MOST_ADDED_SECONDS)


def keep_and_restore(count: int, size: int) -> tuple[float, float, float]:
    """The seconds for each, and this process's peak memory in MiB."""
    with tempfile.TemporaryDirectory(prefix="rankyard-bench-") as name:
        node = Node(store := RecordingStore(Path(name, "store")))
        for number in range(count):
            (path := node.source / f"out/{number % 100}/{number}.bin").parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(os.urandom(100 * KIB) for _ in range(size // (100 * KIB)))
        os.sync()
        began = time.perf_counter()
        assert node.finish() == []
        kept = time.perf_counter() - began
        os.sync()
        began = time.perf_counter()
        (retry := Node(store, attempt=2)).restore()
        restored = time.perf_counter() - began
        assert len(list(retry.source.glob("out/*/*"))) == count
    return kept, restored, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / KIB


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="rankyard-bench-") as name:
        keep_from_aws(Path(name))
        met, results = [local_start(Path(name))], []
    for count, size in SHAPES:
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
            runs = [fresh.submit(keep_and_restore, count, size).result() for _ in range(3)]
        results.append([statistics.median(each) for each in zip(*runs, strict=True)])
        print(
            "{:,} files of {:,} KiB: kept in {:.2f} s, restored in {:.2f} s, {:.0f} MiB".format(
                count, size // KIB, *results[-1]
            )
        )
    few, many, large = results
    for column, what in enumerate(("Keeping", "Restoring")):
        ratio = many[column] / few[column] / 10
        met.append(outcome(what, f"ten times the files take {ratio:.2f} times as long each", ratio <= MOST_SLOWER))
    added = max(many[2], large[2]) - few[2]
    met.append(outcome("Memory", f"ten times the bytes add {added:.0f} MiB", added <= MOST_ADDED_MIB))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
