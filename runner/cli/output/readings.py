"""A run's readings and its waste, as lines for a terminal."""

from collections.abc import Sized

from ...base.terminal import printable
from ...base.units import show_seconds
from ...contract.run.usage import LONGEST_PAUSE_SECONDS, GpuReading, Progress, Sample
from ...contract.text import show_bytes
from ...runs.usage import Usage
from .tables import table

_MOST_ROWS = 16
_STALE_SECONDS = LONGEST_PAUSE_SECONDS + 30
_UNKNOWN = "-"


def waste_lines(usage: Usage) -> list[str]:
    lines = [*(f"waste: {each.message}" for each in usage.waste), *(f"note: {note}" for note in usage.notes)]
    return [printable(line) for line in lines]


def reading_lines(usage: Usage, now: float) -> list[str]:
    """Nothing, unless they are those of an attempt that is running."""
    if not usage.is_live or usage.time is None:
        return []
    age = max(now - usage.time, 0)
    lines = ["", f"As of {show_seconds(age)} ago: {_headline(usage)}"]
    if age > _STALE_SECONDS:
        lines.append("These readings are old. The main node may be frozen, or unable to store them.")
    lines += ["", *_node_table(usage.nodes), *_gpu_table(usage.nodes)]
    unread = [f"GPUs of node {node}: {each.gpu_problem}." for node, each in usage.nodes.items() if each.gpu_problem]
    return [printable(line) for line in lines + unread[:_MOST_ROWS] + _more(unread, "nodes with unread GPUs")]


def _headline(usage: Usage) -> str:
    if usage.silent_seconds is None:
        return "no rank is running. The nodes are getting ready, or storing their files."
    silence = f"{show_seconds(usage.silent_seconds)} since the last output."
    return f"{_progress(usage.progress)}, {silence}" if usage.progress else silence


def _progress(progress: Progress) -> str:
    total = "" if progress.total is None else f" of {progress.total:,}"
    where = f"{'a progress bar at' if progress.is_from_bar else 'step'} {progress.step:,}{total}"
    return where if progress.seconds_left is None else f"{where}, about {show_seconds(progress.seconds_left)} left"


def _percent(value: float | None) -> str:
    return _UNKNOWN if value is None else f"{value:.0f}%"


def _of(part: float | None, whole: float | None) -> str:
    if part is None:
        return _UNKNOWN
    return show_bytes(part) if whole is None else f"{show_bytes(part)} of {show_bytes(whole)}"


def _rate(value: float | None) -> str:
    return _UNKNOWN if value is None else f"{show_bytes(round(value))}/s"


def _node_table(nodes: dict[int, Sample]) -> list[str]:
    rows = [
        (
            str(node),
            _percent(each.cpu),
            _of(each.memory, each.memory_total),
            _of(each.disk_free, each.disk_total),
            _rate(each.received),
            _rate(each.sent),
        )
        for node, each in nodes.items()
    ]
    heading = ("NODE", "CPU", "MEMORY", "DISK FREE", "RECEIVED", "SENT")
    return table([heading, *rows[:_MOST_ROWS]]) + _more(rows, "nodes")


def _gpu_table(nodes: dict[int, Sample]) -> list[str]:
    gpus = [(node, gpu) for node, sample in nodes.items() for gpu in sample.gpus]
    if not gpus:
        return []
    # If not all fit, those in trouble and then the least busy are shown.
    shown = sorted(gpus, key=lambda each: (not _trouble(each[1]), each[1].use or 0))[:_MOST_ROWS]
    rows = [
        (
            str(node),
            str(gpu.index),
            _percent(gpu.use),
            _of(gpu.memory, gpu.memory_total),
            _UNKNOWN if gpu.temperature is None else f"{gpu.temperature:.0f} C",
            _trouble(gpu) or (_UNKNOWN if gpu.ecc_errors is None else "none"),
        )
        for node, gpu in sorted(shown, key=lambda each: (each[0], each[1].index))
    ]
    heading = ("NODE", "GPU", "USE", "MEMORY", "TEMP", "ERRORS")
    return ["", *table([heading, *rows]), *_more(gpus, "GPUs that are no less busy")]


def _trouble(gpu: GpuReading) -> str:
    return gpu.fault or ("slowed by heat or power" if gpu.is_throttled else "")


def _more(things: Sized, what: str) -> list[str]:
    return [f"and {len(things) - _MOST_ROWS} more {what}, which --json lists"] if len(things) > _MOST_ROWS else []
