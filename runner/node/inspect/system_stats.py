"""This node's CPU, memory, network and disk. Outside a container, they are those of the whole machine."""

import contextlib
import os
import shutil
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Value = TypeVar("Value")
_NOT_OUTWARD = ("lo", "docker", "veth", "br-", "ecs-")  # What passes these stays on the host, or is counted elsewhere.
_TREND_SECONDS, _SHORTEST_TREND_SECONDS = 600, 120  # Over less, one checkpoint would pass for a trend.


def _first_of(*ways: Callable[[], Value]) -> Value | None:
    for way in ways:
        with contextlib.suppress(OSError, ValueError, LookupError):
            return way()
    return None


def _table(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text().splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows}


class Meters:
    def __init__(self, folder: Path, root: Path = Path("/")) -> None:
        """`folder` is on the disk to watch, and `root` holds proc and sys."""
        self._folder, self._proc, self._cgroup = folder, root / "proc", root / "sys/fs/cgroup"
        # A machine's top cgroup lacks the first of these, and has the second. In a container, the top is its own.
        self._is_v2 = (self._cgroup / "memory.current").exists()
        self._is_v1 = (self._cgroup / "memory").is_dir() and not (self._cgroup / "memory/release_agent").exists()
        self._free: deque[tuple[float, float]] = deque()
        self._counted: dict[str, tuple[float, float]] = {}
        self._rates(time.monotonic())

    def read(self, now: float) -> dict[str, float | None]:
        """Fields of a sample. `now` is by the monotonic clock."""
        rates = self._rates(now)
        busy, cores = rates.pop("cpu"), self._cores()
        memory, memory_total = _first_of(self._containers_memory, self._machines_memory) or (None, None)
        cpu = None if busy is None else min(100 * busy / cores, 100)
        figures = {"cpu": cpu, "memory": memory, "memory_total": memory_total, **rates, **self._disk(now)}
        return {name: None if value is None else round(value, 1) for name, value in figures.items()}

    def total_memory(self) -> int | None:
        memory = _first_of(self._containers_memory, self._machines_memory)
        return memory[1] if memory else None

    def _rates(self, now: float) -> dict[str, float | None]:
        received, sent = _first_of(self._network_bytes) or (None, None)
        rates: dict[str, float | None] = {}
        for name, count in (("cpu", _first_of(self._cpu_seconds)), ("received", received), ("sent", sent)):
            rates[name] = None
            if count is not None:
                then, before = self._counted.get(name, (now, count))
                if now > then and count >= before:  # An interface that has gone takes its count with it.
                    rates[name] = (count - before) / (now - then)
                self._counted[name] = now, count
        return rates

    def _cpu_seconds(self) -> float:
        if self._is_v2:
            return _table(self._cgroup / "cpu.stat")["usage_usec"] / 1e6
        if self._is_v1:
            return int((self._cgroup / "cpuacct/cpuacct.usage").read_text()) / 1e9
        with (self._proc / "stat").open() as file:
            user, nice, system, _idle, _waiting, interrupts, soft = map(int, file.readline().split()[1:8])
        return (user + nice + system + interrupts + soft) / os.sysconf("SC_CLK_TCK")

    def _cores(self) -> float:
        """The machine's cores, or fewer if the container has a quota."""
        cores: float = os.cpu_count() or 1
        files = ["cpu.max"] if self._is_v2 else ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]
        with contextlib.suppress(OSError, ValueError):  # With no quota, cpu.max says "max".
            quota, period = (int(word) for name in files for word in (self._cgroup / name).read_text().split())
            if quota > 0:
                cores = min(cores, quota / period)
        return cores

    def _machines_memory(self) -> tuple[int, int]:
        kibibytes = _table(self._proc / "meminfo")
        return (kibibytes["MemTotal"] - kibibytes["MemAvailable"]) << 10, kibibytes["MemTotal"] << 10

    def _containers_memory(self) -> tuple[int, int]:
        if self._is_v2:
            stat, limit = _table(self._cgroup / "memory.stat"), self._cgroup / "memory.max"
            used = stat["anon"] + stat["shmem"]
        elif self._is_v1:
            stat, limit = _table(self._cgroup / "memory/memory.stat"), self._cgroup / "memory/memory.limit_in_bytes"
            used = stat["total_rss"] + stat["total_shmem"]
        else:
            raise LookupError
        whole, most = self._machines_memory()[1], limit.read_text().strip()
        return used, whole if most == "max" else min(int(most), whole)

    def _network_bytes(self) -> tuple[int, int]:
        rows = [line.replace(":", " ").split() for line in (self._proc / "net/dev").read_text().splitlines()[2:]]
        outward = [row for row in rows if not row[0].startswith(_NOT_OUTWARD)]
        return sum(int(row[1]) for row in outward), sum(int(row[9]) for row in outward)

    def forget_trend(self) -> None:
        """What staging wrote says nothing of what the ranks will write."""
        self._free.clear()

    def _disk(self, now: float) -> dict[str, float | None]:
        if not (disk := _first_of(lambda: shutil.disk_usage(self._folder))):
            return {}
        self._free.append((now, disk.free))
        while self._free[0][0] < now - _TREND_SECONDS:
            self._free.popleft()
        full_in, seconds = None, now - self._free[0][0]
        # The lesser pace of the two halves counts, as a disk that took one large file and then rested is not filling.
        middle, first = self._free[len(self._free) // 2][1], self._free[0][1]
        if seconds >= _SHORTEST_TREND_SECONDS and (taken := min(first - middle, middle - disk.free)) > 0:
            full_in = disk.free / taken * seconds / 2
        return {"disk_free": disk.free, "disk_total": disk.total, "disk_full_in": full_in}
