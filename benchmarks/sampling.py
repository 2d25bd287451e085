"""python -m benchmarks.sampling: the share of a core that a node spends on sampling, and the size of the run's record.

Each case is a process that holds a node's own sampler and nothing else, at its own pace. A main node also keeps the
record and looks for requests, in the emulator's S3. Its CPU time includes that of the stand-in for nvidia-smi.
"""

import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import boto3

from benchmarks.client import outcome
from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.contract.records import dump
from rankyard.runner.contract.run.layout import USAGE
from rankyard.runner.contract.run.usage import MOST_POINTS, UsageRecord
from rankyard.runner.contract.storage.stores import Store, open_store
from rankyard.runner.contract.system.threads import in_background
from rankyard.runner.node.cluster.link import encode
from rankyard.runner.node.context import NodeContext
from rankyard.runner.node.inspect.sampler import Sampler
from rankyard.runner.node.logs.log import Log
from rankyard.runner.node.main.traceback_requests import TracebackRequests
from rankyard.runner.node.main.usage import Monitor, UsageTally
from rankyard.runner.node.ranks.hook import Hook
from rankyard.runner.node.ranks.ranks import Ranks
from tests.support.gpus import NvidiaSmi
from tests.support.rig import running_emulator

SECONDS, GPUS, MOST_PERCENT = 300, 8, 1
_BURN = f"{sys.executable} -ISc 'import time\nwhile time.process_time() < 0.2: pass'"
# The nodes whose samples it gathers, and what nvidia-smi does before it answers.
CASES = {
    "A node": (0, ""),
    "A node whose nvidia-smi takes 0.2 s of CPU": (0, _BURN),
    "The main node of 2": (2, ""),
    "The main node of 32": (32, ""),
    "The main node of 256": (256, ""),
}


def as_main_node(spec: Spec, store: Store, sampler: Sampler) -> Monitor:
    """With a history that is full from the start, as after a long run."""
    earlier, sample = UsageTally(spec, 1, UsageRecord(), 0), sampler.take()
    for point in range(MOST_POINTS):
        earlier.add(0, sample, point)
        earlier.close_round(point)
    earlier.record.history.width = 1 << 20  # Or else the next point would halve it.
    store.write(USAGE, dump(earlier.record))
    in_background((monitor := Monitor(spec, 2, store, Log())).run, print)
    in_background(TracebackRequests(spec, store, Log()).run, print)
    return monitor


def measure(case: str) -> tuple[float, int]:
    """The percentage of a core, and the record's bytes."""
    nodes, first = CASES[case]
    with tempfile.TemporaryDirectory() as name:
        folder, address = Path(name), f"s3://runs/{nodes}"
        NvidiaSmi(folder / "bin").show(*[{}] * GPUS, first=first)
        os.environ["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        spec = Spec("run", ["p"], nodes or 1, GPUS, address, "", gpus_per_node=GPUS, stop_request=f"{address}/stop")
        ranks = Ranks(folder / "ranks.sock", Log(), Hook(folder), lambda rank: {}, print, folder / "metrics.jsonl")
        sampler, store = Sampler(spec, NodeContext(0, 1, folder, folder, folder, 1), ranks, Log()), open_store(address)
        monitor = as_main_node(spec, store, sampler) if nodes else None

        def report(kind: str, **fields: object) -> None:
            line = encode({"type": kind, **fields})
            for node in range(nodes):
                monitor.receive(json.loads(line) | {"node": node})

        before = sum(os.times()[:4])
        in_background(sampler.run, report)
        time.sleep(SECONDS)
        return 100 * (sum(os.times()[:4]) - before) / SECONDS, len(store.read(USAGE) or b"")


def main() -> int:
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "CUDA_VISIBLE_DEVICES"):
        os.environ.pop(name, None)
    os.environ.update(AWS_ACCESS_KEY_ID="testing", AWS_SECRET_ACCESS_KEY="testing", AWS_DEFAULT_REGION="us-east-1")
    met = True
    with running_emulator(), ProcessPoolExecutor(len(CASES)) as processes:
        boto3.client("s3").create_bucket(Bucket="runs")
        for case, (percent, size) in zip(CASES, processes.map(measure, CASES), strict=True):
            record = f", with a record of {size / 1024:.0f} KiB" if size else ""
            figures = f"{percent:.2f}% of a core{record}, against under {MOST_PERCENT}%"
            met &= outcome(case, figures, percent < MOST_PERCENT)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
