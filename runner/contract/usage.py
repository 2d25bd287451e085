"""rankyard-usage.json: what a run's nodes use. The main node keeps it, and it does not grow with the run's length."""

from dataclasses import dataclass, field

from ..errors import RankyardError
from .records import DamagedRecord, decode
from .run_folder import USAGE
from .samples import Sample
from .stores import ReadOnlyStore

MOST_POINTS = 200


@dataclass
class Spread:
    """Several readings of one figure."""

    low: float
    mean: float
    high: float
    count: int

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(min(values), round(sum(values) / len(values), 2), max(values), len(values))

    def merge(self, other: "Spread") -> None:
        count = self.count + other.count
        self.mean = round((self.mean * self.count + other.mean * other.count) / max(count, 1), 2)
        self.low, self.high, self.count = min(self.low, other.low), max(self.high, other.high), count


@dataclass
class Point:
    """A stretch of the run, with each figure over all its nodes or GPUs."""

    start: float  # In seconds of running time, over all attempts.
    figures: dict[str, Spread]


@dataclass
class History:
    """When it is full, neighbours are merged. Lows and highs survive that, so no spike is lost."""

    points: list[Point] = field(default_factory=list)
    width: float = 1  # The seconds that one point covers.

    def add(self, point: Point) -> None:
        if not self.points or self.points[-1].start // self.width != point.start // self.width:
            self.points.append(point)
        else:
            figures = self.points[-1].figures
            for name, spread in point.figures.items():
                if name in figures:
                    figures[name].merge(spread)
                else:
                    figures[name] = spread
        if len(self.points) > MOST_POINTS:
            narrow, self.points, self.width = self.points, [], 2 * self.width
            for each in narrow:
                self.add(each)


@dataclass
class GpuTotals:
    """One GPU while the ranks of an attempt ran."""

    index: int
    seconds: float = 0  # For which its use is known.
    busy_seconds: float = 0  # Those, each weighted by its use.
    throttled_seconds: float = 0
    fault: str = ""

    @property
    def mean_use(self) -> float | None:
        return 100 * self.busy_seconds / self.seconds if self.seconds else None


@dataclass
class NodeUsage:
    node: int
    time: float  # When its last sample arrived, by the main node's monotonic clock.
    sample: Sample
    gpus: list[GpuTotals] = field(default_factory=list)


@dataclass
class RunTotals:
    """Over all attempts. The GPUs' seconds count each GPU, and only while ranks ran and its use was known."""

    seconds: float = 0
    node_seconds: float = 0
    gpu_seconds: float = 0
    busy_gpu_seconds: float = 0
    idle_gpu_seconds: float = 0


@dataclass
class UsageRecord:
    attempt: int = 0
    updated: float = 0
    gpus_per_node: int = 0
    idle_seconds: float = 0  # For how long no GPU has done anything.
    nodes: list[NodeUsage] = field(default_factory=list)  # Of that attempt.
    totals: RunTotals = field(default_factory=RunTotals)
    history: History = field(default_factory=History)
    format: int = 1


def read_usage(store: ReadOnlyStore, notes: list[str]) -> UsageRecord:
    """An empty record if there is none, or if it is damaged or from a later release, which is noted."""
    if (content := store.read(USAGE)) is None:
        return UsageRecord()
    try:
        return decode(UsageRecord, content, USAGE)
    except DamagedRecord:
        notes.append(f"{USAGE} is damaged, so the nodes' readings are left out.")
    except RankyardError as error:
        notes.append(str(error))
    return UsageRecord()
