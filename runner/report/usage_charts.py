"""What the nodes used, over the running time. A run's line is the mean of its nodes or GPUs, between their extremes."""

from collections.abc import Sequence

from ..contract.run.usage import Point
from ..contract.text import show_bytes
from .charts import Chart, draw_lines, ticks, time_unit
from .facts import RunFacts

_PERCENT, _BYTES = "%", "B"
_FIGURES = {
    "gpu_use": ("GPU use", _PERCENT),
    "gpu_memory": ("GPU memory", _BYTES),
    "gpu_temperature": ("GPU temperature", "\N{DEGREE SIGN}C"),
    "gpu_ecc_errors": ("Uncorrectable ECC errors", ""),
    "cpu": ("CPU", _PERCENT),
    "memory": ("Memory", _BYTES),
    "disk_free": ("Free disk", _BYTES),
    "received": ("Network in", f"{_BYTES}/s"),
    "sent": ("Network out", f"{_BYTES}/s"),
}
_BYTES_IN = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


def draw_usage(runs: Sequence[RunFacts]) -> tuple[list[Chart], str]:
    """A chart for each figure that a run has, and their unit of time."""
    histories = [run.usage_record.history.points for run in runs]
    longest = max((point.start for points in histories for point in points), default=0)
    unit, seconds = time_unit(longest)
    charts = [_draw(name, histories, max(longest / seconds, 1), seconds) for name in _FIGURES]
    return [chart for chart in charts if chart], unit


def _draw(name: str, histories: list[list[Point]], last: float, seconds: int) -> Chart | None:
    title, unit = _FIGURES[name]
    highs = [point.figures[name].high for points in histories for point in points if name in point.figures]
    if not highs or (name == "gpu_ecc_errors" and not any(highs)):
        return None
    scale = 1
    if unit.startswith(_BYTES):
        prefixed = show_bytes(max(highs)).split()[1]
        scale, unit = _BYTES_IN[prefixed], unit.replace(_BYTES, prefixed)
    faint, bold = [], []
    for index, points in enumerate(histories):
        for stretch in _stretches(name, points):
            times, spreads = [point.start / seconds for point in stretch], [point.figures[name] for point in stretch]
            rows = ([each.low, each.mean, each.high] for each in spreads)
            low, mean, high = ([*zip(times, (v / scale for v in row), strict=True)] for row in zip(*rows, strict=True))
            bold.append((f"serie-{index}", mean))
            if low != high:
                faint += [(f"serie-{index} faint", low), (f"serie-{index} faint", high)]
    heights = ticks(0, 100 if unit == _PERCENT else max(max(highs) / scale, 1))
    return draw_lines(f"{title}, {unit}" if unit else title, faint + bold, last, heights)


def _stretches(name: str, points: list[Point]) -> list[list[Point]]:
    """A missing reading leaves a gap in the line."""
    stretches: list[list[Point]] = [[]]
    for point in points:
        if name in point.figures:
            stretches[-1].append(point)
        else:
            stretches.append([])
    return [stretch for stretch in stretches if stretch]
