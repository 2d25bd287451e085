"""What a node measures of itself at one moment. A figure that could not be read is None, and never 0."""

from dataclasses import dataclass, field

from ...errors import RankyardError
from ..metrics.rank_times import RankTime
from ..records import DamagedRecord, decode
from ..storage.stores import ReadOnlyStore
from .layout import USAGE

LONGEST_PAUSE_SECONDS = 120  # Between two samples, where nvidia-smi is costly.
MOST_POINTS = 200


@dataclass(frozen=True)
class GpuReading:
    """One GPU, as nvidia-smi reports it.

    Attributes:
        index: Its number in nvidia-smi.
        name: Its model.
        use: The percentage of the last moment in which it ran a kernel.
        memory: The bytes in use.
        memory_total: The bytes that it has.
        temperature: In degrees Celsius.
        ecc_errors: The memory errors that it could not correct since it was last reset.
        is_throttled: Whether heat or its power supply has slowed it down.
        fault: Why it is unfit for work, if it is.
    """

    index: int
    name: str = ""
    use: float | None = None
    memory: float | None = None
    memory_total: float | None = None
    temperature: float | None = None
    ecc_errors: int | None = None
    is_throttled: bool = False
    fault: str = ""

    @property
    def is_idle(self) -> bool:
        """Whether it is known to do nothing."""
        return self.use == 0


@dataclass(frozen=True)
class Progress:
    """How far rank 0 says that it has come.

    Attributes:
        step: Its step.
        total: The step at which it ends, if it says so.
        seconds_left: An estimate, from its pace in the last ten minutes.
        is_from_bar: Whether these were read off a progress bar, which may count something else than the training.
    """

    step: int
    total: int | None = None
    seconds_left: float | None = None
    is_from_bar: bool = False


@dataclass(frozen=True)
class Sample:
    """One node's readings. Any that could not be taken is None.

    Attributes:
        cpu: The percentage of its cores that was in use since the sample before.
        memory: The bytes in use, without the cache of files.
        memory_total: The bytes that it may use.
        disk_free: The bytes that are free on the disk of $RANKYARD_RUN_DIR.
        disk_total: That disk's size.
        disk_full_in: The seconds until it is full, if it goes on filling as in the last ten minutes.
        received: Bytes a second from the network.
        sent: Bytes a second to the network.
        gpus: The GPUs that were given to the job.
        gpu_problem: Why some or all of them could not be read.
        silent_seconds: For how long its ranks have printed nothing. None while no rank runs.
        progress: Rank 0's, on its node.
        rank_times: What its ranks say of where their time went.
    """

    cpu: float | None = None
    memory: float | None = None
    memory_total: float | None = None
    disk_free: float | None = None
    disk_total: float | None = None
    disk_full_in: float | None = None
    received: float | None = None
    sent: float | None = None
    gpus: list[GpuReading] = field(default_factory=list)
    gpu_problem: str = ""
    silent_seconds: float | None = None
    progress: Progress | None = None
    rank_times: list[RankTime] = field(default_factory=list)

    @property
    def ranks_run(self) -> bool:
        """Whether the node's ranks had started, and had not yet been stopped."""
        return self.silent_seconds is not None

    @property
    def is_disk_low(self) -> bool:
        """Whether under 2 GiB, and under a twentieth of the disk, is free."""
        return self.disk_free is not None and self.disk_free < min(2 << 30, (self.disk_total or 0) / 20)

    @property
    def is_disk_filling(self) -> bool:
        """Whether the disk would be full within half an hour."""
        return self.disk_full_in is not None and self.disk_full_in < 1800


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
