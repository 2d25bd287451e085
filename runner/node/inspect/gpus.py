"""Reads this node's NVIDIA GPUs through nvidia-smi, which the driver puts into every container that is given one."""

import math
import os
import re
import shutil
import signal
import subprocess
from dataclasses import dataclass, field

from ...contract.job.spec import Spec
from ...contract.run.failures import Failure, FailureKind
from ...contract.run.usage import GpuReading
from ..context import this_host
from ..logs.log import Log

ANSWER_SECONDS = 20  # Eight GPUs that no program has woken yet can take several.
_ECC, _REMAP = "ecc.errors.uncorrected.volatile.total", "remapped_rows.failure"
_THROTTLES = ("clocks_throttle_reasons.hw_slowdown", "clocks_throttle_reasons.sw_thermal_slowdown")
_VITAL = ("utilization.gpu", "memory.used", "temperature.gpu")
_FIELDS = ("index", "uuid", *_VITAL, "memory.total", _ECC, _REMAP, *_THROTTLES, "name")  # A name may hold a comma.
_UNKNOWN_FIELD = re.compile(r'Field "(.+)" is not a valid field')
_BROKEN = re.compile(r"GPU is lost|GPU requires reset", re.IGNORECASE)
_NO_HANDLE = re.compile(r"Unable to determine the device handle.*")
# In its manual: no such device, no external power, no driver, trouble with interrupts, and fallen off the bus.
_FAULT_EXIT_CODES = (6, 8, 9, 10, 15)
_MIB = 1 << 20


@dataclass(frozen=True)
class GpuState:
    gpus: list[GpuReading] = field(default_factory=list)
    problem: str = ""  # Why some or all could not be read.
    is_fault: bool = False  # Whether that lies with the GPUs, and not just with the tool.


class Gpus:
    def __init__(self, spec: Spec) -> None:
        self._expected = spec.gpus_per_node
        self._given = [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name]
        if any(name.startswith("MIG-") for name in self._given):  # Several of these may be parts of one GPU.
            self._expected, self._given = min(self._expected, 1), []
        if "CUDA_VISIBLE_DEVICES" in spec.environment:  # The job may use any.
            self._given = []
        self._fields = list(_FIELDS)
        self._process: subprocess.Popen[str] | None = None

    def read(self) -> GpuState:
        if not self._expected:
            return GpuState()
        if not shutil.which("nvidia-smi"):
            return GpuState(problem="nvidia-smi is not on the node's PATH")
        try:
            code, text = self._query()
            if code == -signal.SIGKILL:  # When the ranks end, the node kills all that it has started.
                code, text = self._query()
        except subprocess.TimeoutExpired:
            return GpuState(problem=f"nvidia-smi did not answer within {ANSWER_SECONDS} s", is_fault=True)
        except OSError as error:
            return GpuState(problem=f"nvidia-smi cannot be run: {error.strerror}")
        cells = ([cell.strip() for cell in line.split(",", len(self._fields) - 1)] for line in text.splitlines())
        rows = [dict(zip(self._fields, each, strict=True)) for each in cells if len(each) == len(self._fields)]
        rows = [row for row in rows if row["index"].isdecimal()]
        gpus = [_reading(row) for row in self._ours(rows)]
        if len(gpus) >= self._expected:
            return GpuState(gpus)
        if lost := _NO_HANDLE.findall(text):
            return GpuState(gpus, f"nvidia-smi says: {' '.join(lost)[:300].rstrip('. ')}", is_fault=True)
        if rows:
            return GpuState(gpus, self._missing(gpus), is_fault=True)
        said = " ".join(text.split())[:300].rstrip(".") or "nothing"
        return GpuState([], f"nvidia-smi exited with code {code}, and said: {said}", code in _FAULT_EXIT_CODES)

    def _query(self) -> tuple[int, str]:
        if self._process and self._process.poll() is None:  # One that hangs in the driver cannot even be killed.
            raise subprocess.TimeoutExpired("nvidia-smi", ANSWER_SECONDS)
        self._process = process = subprocess.Popen(
            ["nvidia-smi", f"--query-gpu={','.join(self._fields)}", "--format=csv,noheader,nounits"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        try:
            text = process.communicate(timeout=ANSWER_SECONDS)[0]
        finally:
            process.kill()
        unknown = _UNKNOWN_FIELD.search(text)
        if unknown and unknown[1] in self._fields[2:]:  # Drivers differ in the fields that they know.
            self._fields.remove(unknown[1])
            return self._query()
        return process.returncode, text

    def _ours(self, rows: list[dict[str, str]]) -> list[dict[str, str]]:
        # By default CUDA numbers the fastest model first, so with several models its numbers are not nvidia-smi's.
        is_mixed = len({row.get("name") for row in rows if not row.get("name", "").startswith("[")}) > 1
        is_reordered = is_mixed and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
        uuids = tuple(name for name in self._given if name.startswith("GPU-"))
        if not self._given or (is_reordered and not uuids):
            return rows
        return [row for row in rows if row["index"] in self._given or row["uuid"].startswith(uuids)]

    def _missing(self, gpus: list[GpuReading]) -> str:
        listed = {str(gpu.index) for gpu in gpus}
        if absent := [name for name in self._given if name.isdecimal() and name not in listed]:
            return f"nvidia-smi does not list GPU {', '.join(absent)}"
        return f"nvidia-smi lists {len(gpus)} of the node's {self._expected} GPUs"


def _number(text: str | None, unit: int = 1) -> float | None:
    """A figure of nvidia-smi's. None for [N/A], [Not Supported], [Unknown Error] and the like."""
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value * unit if math.isfinite(value) and 0 <= value < 1e12 else None


def _reading(row: dict[str, str]) -> GpuReading:
    errors = _number(row.get(_ECC))
    return GpuReading(
        index=int(row["index"]),
        name=row.get("name", "")[:100],
        use=_number(row.get("utilization.gpu")),
        memory=_number(row.get("memory.used"), _MIB),
        memory_total=_number(row.get("memory.total"), _MIB),
        temperature=_number(row.get("temperature.gpu")),
        ecc_errors=None if errors is None else int(errors),
        is_throttled=any(row.get(name) == "Active" for name in _THROTTLES),
        fault=_fault(row),
    )


def _fault(row: dict[str, str]) -> str:
    if broken := _BROKEN.search(" ".join(row.values())):
        return f"nvidia-smi says: {broken[0]}"
    if all(row.get(name) == "[Unknown Error]" for name in _VITAL):  # A sound GPU may say that of a single field.
        return "nvidia-smi says: Unknown Error"
    if row.get(_REMAP) in ("Yes", "1"):
        return "its memory has bad rows that could not be remapped"
    if errors := _number(row.get(_ECC)):
        return f"{errors:.0f} uncorrectable ECC error(s) since its last reset"
    return ""


def check_gpus(spec: Spec, node: int, log: Log) -> Failure | None:
    """Only a known fault fails the attempt. GPUs that cannot be read may still work."""
    state = Gpus(spec).read()
    faults = [f"GPU {gpu.index} ({gpu.name}) is bad: {gpu.fault}." for gpu in state.gpus if gpu.fault]
    if state.is_fault:
        faults.append(f"{state.problem}.")
    if not faults:
        if state.problem:
            unused = ", and idle_timeout has no effect" if spec.idle_timeout else ""
            log.say(f"warning: The GPUs were not checked{unused}, as {state.problem}.")
        return None
    instance = f" ({name})" if (name := this_host()["instance"]) else ""
    if not spec.on_batch:
        faults.append("Reset it or restart this machine, or leave it out with CUDA_VISIBLE_DEVICES.")
    return Failure(FailureKind.GPU, f"Node {node}{instance} failed the check of its GPUs. {' '.join(faults)}", node)
