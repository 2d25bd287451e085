"""The job that `rankyard check --probe` runs: `python3 probe.py INPUTS`, a JSON map of names to s3:// addresses.

It runs in the user's image, so it needs only Python, boto3 and Open MPI. Each node's first rank writes
probe/node-N.json, and rank 0 adds probe/all-reduce.json and, on a GPU, probe/kernels.json.
"""

import array
import ctypes
import importlib
import importlib.util
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
RESULTS = Path(os.environ["RANKYARD_RUN_DIR"], "probe")
INTERFACE = os.environ.get("GLOO_SOCKET_IFNAME", "")


def save(name: str, values: dict[str, Any]) -> None:
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.tmp").write_text(json.dumps(values))
    (RESULTS / f"{name}.tmp").rename(RESULTS / f"{name}.json")


def gpus() -> list[list[str]]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, timeout=60)
    return [] if done.returncode else [line.rsplit(", ", 1) for line in done.stdout.splitlines()]


def input_fault(address: str) -> str | None:
    """Lists it as a real job would, then reads one byte where a job would download it all."""
    inputs = importlib.import_module("rankyard.runner.contract.storage.listings")
    spec = importlib.import_module("rankyard.runner.contract.job.spec")
    try:
        store, listing = inputs.open_input(spec.Input(address))
        name, entry = max(listing.files.items(), key=lambda item: item[1].size)
        store.open(name, max(entry.size - 1, 0)).read(1)
    except Exception as error:
        return str(error)
    return None


def look_at_node(inputs: dict[str, str]) -> dict[str, Any]:
    return {
        "gpus": gpus(),
        "free_disk": shutil.disk_usage(os.environ["RANKYARD_RUN_DIR"]).free,
        "shared_memory": shutil.disk_usage("/dev/shm").total if os.path.isdir("/dev/shm") else None,
        "interface": INTERFACE,
        "inputs": {name: input_fault(address) for name, address in inputs.items()},
    }


class TorchSum:
    """The library that a PyTorch job would use."""

    def __init__(self) -> None:
        self._log = Path(tempfile.mkdtemp(), "nccl.log")
        os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_FILE=str(self._log))
        self._torch = importlib.import_module("torch")
        self.on_gpu = bool(self._torch.cuda.is_available())
        self.library = "NCCL" if self.on_gpu else "Gloo"
        if self.on_gpu:
            self._torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        self._torch.distributed.init_process_group(self.library.lower())

    def measure(self, count: int) -> tuple[float, bool]:
        numbers = self._torch.full((count,), RANK + 1.0, device="cuda" if self.on_gpu else "cpu")
        self._finish()
        start = time.perf_counter()
        self._torch.distributed.all_reduce(numbers)
        self._finish()
        return time.perf_counter() - start, bool((numbers == SIZE * (SIZE + 1) / 2).all())

    def _finish(self) -> None:
        if self.on_gpu:
            self._torch.cuda.synchronize()

    def transport(self) -> str | None:
        return nccl_transport(self._log.read_text() if self._log.exists() else "") if self.on_gpu else "TCP"

    def close(self) -> None:
        self._torch.distributed.destroy_process_group()


def nccl_transport(log: str) -> str | None:
    network = re.findall(r"Using network (.*\S)", log)
    provider = re.findall(r"NET/OFI Selected provider is (\w+)", log, re.IGNORECASE)
    names = provider if provider and network != ["Socket"] else network
    if not names:
        return None
    return {"socket": "TCP", "sockets": "TCP", "tcp": "TCP", "efa": "EFA"}.get(names[-1].lower(), names[-1])


class MpiSum:
    """Open MPI's own library, for an image with no torch. Its handles are the addresses of its symbols."""

    library, on_gpu = "Open MPI", False

    def __init__(self) -> None:
        mpirun = Path(importlib.import_module("rankyard.runner.contract.system.openmpi").find_mpirun()[0])
        beside = sorted(mpirun.parents[1].glob("lib*/libmpi.so.*")) + sorted(
            mpirun.parents[1].glob("lib/libmpi.*dylib")
        )
        self._mpi = ctypes.CDLL(str(beside[0]) if beside else "libmpi.so.40", ctypes.RTLD_GLOBAL)
        self._mpi.MPI_Init(None, None)
        names = ("ompi_mpi_float", "ompi_mpi_op_sum", "ompi_mpi_comm_world")
        self._handles = [ctypes.byref(ctypes.c_char.in_dll(self._mpi, name)) for name in names]

    def measure(self, count: int) -> tuple[float, bool]:
        numbers, sums = array.array("f", [RANK + 1]) * count, array.array("f", [0]) * count
        buffers = [ctypes.c_void_p(each.buffer_info()[0]) for each in (numbers, sums)]
        self._mpi.MPI_Barrier(self._handles[-1])
        start = time.perf_counter()
        self._mpi.MPI_Allreduce(*buffers, count, *self._handles)
        seconds = time.perf_counter() - start
        return seconds, sums.tobytes() == (array.array("f", [SIZE * (SIZE + 1) / 2]) * count).tobytes()

    def transport(self) -> str | None:
        return None

    def close(self) -> None:
        self._mpi.MPI_Finalize()


def bytes_sent() -> int | None:
    """What the interface has sent so far. Its counter covers TCP, but not EFA."""
    counter = Path("/sys/class/net", INTERFACE, "statistics/tx_bytes")
    return int(counter.read_text()) if INTERFACE and counter.exists() else None


def time_kernels() -> None:
    """What `rankyard kernels` runs, if the image has the trainer's packages."""
    if not all(map(importlib.util.find_spec, ("transformers", "pyarrow"))):
        return
    with tempfile.TemporaryDirectory() as folder:
        alone = os.environ | {"RANK": "0", "WORLD_SIZE": "1", "RANKYARD_RUN_DIR": folder}
        command = [sys.executable, "-m", "rankyard.runner.bert", "kernels"]
        done = subprocess.run(command, env=alone, stderr=subprocess.PIPE, text=True)
        print(done.stderr, end="", file=sys.stderr)
        error = {"error": done.stderr.strip().rpartition("\n")[2] or f"It exited with code {done.returncode}."}
        save("kernels", error if done.returncode else json.loads(Path(folder, "summary.json").read_text()))


def all_reduce() -> bool:
    """Returns whether it ran on GPUs."""
    summer = TorchSum() if importlib.util.find_spec("torch") else MpiSum()
    size = (256 if summer.on_gpu else 16) * 2**20
    small = [summer.measure(1) for _ in range(30)]
    before = bytes_sent()
    large = [summer.measure(size // 4) for _ in range(6)]
    after = bytes_sent()
    transport = summer.transport()
    if transport is None and before is not None and after is not None:
        transport = "TCP" if after - before > size else "shared memory or RDMA"
    correct = all(is_right for _, is_right in small + large)
    summer.close()
    if RANK == 0:
        # The first of each kind opens connections and warms caches.
        latency, seconds = (statistics.median(taken for taken, _ in runs[1:]) for runs in (small, large))
        results = {"library": summer.library, "on_gpu": summer.on_gpu, "transport": transport, "ranks": SIZE}
        save("all-reduce", results | {"correct": correct, "latency": latency, "bytes": size, "seconds": seconds})
    if not correct:
        sys.exit(f"The all-reduce gave rank {RANK} a wrong sum.")
    return summer.on_gpu


if __name__ == "__main__":
    if os.environ["LOCAL_RANK"] == "0":
        save(f"node-{os.environ['RANKYARD_NODE']}", look_at_node(json.loads(sys.argv[1])))
    if all_reduce() and RANK == 0:
        time_kernels()
