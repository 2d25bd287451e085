"""How much of a node's disk a job takes. Submitting and `rankyard check` both count this way."""

from dataclasses import dataclass

from ....base.units import GIB
from ....jobs.job import BuiltInJob, Job
from ....outputs import PoolOutputs

_PREPARED_SHARE = 0.5  # Token ids take about half the room of their text.


@dataclass(frozen=True)
class InputSize:
    raw: int  # What a node fetches as it is.
    prepared: int = 0  # What it fetches already tokenised.
    largest_file: int = 0
    promised: int = 0  # How much of `raw` is prepared by a run that this one waits for.
    folders: tuple[str, ...] = ()  # Under prepared/, one for each source.
    unprepared: tuple[str, ...] = ()  # Those of them that are not whole yet, in the order in which they are filled.


def system_bytes(gpus: int) -> int:
    """The room that the operating system takes on the root volume. NVIDIA's driver doubles it."""
    return (10 if gpus else 5) * GIB


def usual_image_bytes(pool: PoolOutputs) -> int:
    """What an image is taken to need where it has not been measured. CUDA's libraries are most of it."""
    return (15 if pool.node.gpus else 3) * GIB


def room_for_work(pool: PoolOutputs) -> int:
    """The bytes that a node has for inputs and checkpoints: its NVMe, or else the rest of its root volume."""
    if pool.scratch_gib:
        return pool.scratch_gib * GIB
    return max(pool.disk_gib * GIB - system_bytes(pool.node.gpus) - usual_image_bytes(pool), 0)


def to_prepare(job: Job, sizes: dict[str, InputSize]) -> list[InputSize]:
    """The sizes of the inputs that the job tokenises."""
    if not isinstance(job, BuiltInJob):
        return []
    return [size for name, size in sizes.items() if name in job.prepared]


def input_bytes(job: Job, sizes: dict[str, InputSize]) -> int:
    """The most that the inputs take on one node, with what is made by tokenising them."""
    unprepared = sum(size.raw for size in to_prepare(job, sizes))
    if isinstance(job, BuiltInJob) and job.only_prepares:  # The nodes divide the files among themselves.
        largest_file = max((size.largest_file for size in to_prepare(job, sizes)), default=0)
        return round(max(unprepared / job.nodes, largest_file) * (1 + _PREPARED_SHARE))
    return sum(size.raw + size.prepared for size in sizes.values()) + round(unprepared * _PREPARED_SHARE)
