"""From the ranks' exit codes and last lines to the cause of a failure."""

import re
import signal
from dataclasses import dataclass

from ..contract.failures import Failure, how_it_ended

_EXCEPTION = re.compile(r"(\[rank\d+\]: )?[\w.]*(Error|Exception)\b")
_MEMORY = re.compile(r"out of memory|OutOfMemoryError|MemoryError|can't allocate memory|bad_alloc", re.IGNORECASE)
_DISK = re.compile(r"No space left on device|Disk quota exceeded")
_GPU = re.compile(r"\bXid\b|ECC error|uncorrectable (ECC|NVLink)|fallen off the bus|GPU is lost")
_TRANSPORT = re.compile(
    r"ncclRemoteError|ncclSystemError|Watchdog caught collective|DistNetworkError|DistStoreError|gloo/transport"
    r"|[Gg]loo connectFullMesh|mca_btl_tcp|NET/OFI.*[Ee]rror|MPI_ERR_PROC_(FAILED|ABORTED)"
)


@dataclass(frozen=True)
class RankExit:
    rank: int
    code: int | None  # None when mpirun took it down.
    time: float
    lines: list[str]
    killed_for_memory: bool = False

    @property
    def last_error(self) -> str:
        """Its output from its last exception on, so that an earlier warning is not taken for the cause."""
        starts = [index for index, line in enumerate(self.lines) if _EXCEPTION.match(line)]
        return "\n".join(self.lines[starts[-1] if starts else 0 :])

    @property
    def may_be_secondary(self) -> bool:
        """Whether another rank may have caused this. When one dies, the others fail in their next collective."""
        return self.code is None or bool(_TRANSPORT.search(self.last_error) and not _GPU.search(self.last_error))


def first_failure(exits: list[RankExit], ranks_per_node: int) -> Failure | None:
    """The first rank that failed for a reason of its own, or else the first that failed."""
    failed = [each for each in exits if each.code]
    if not failed:
        return None
    first = min(failed, key=lambda each: (each.may_be_secondary, each.time))
    kind, advice = _cause(first, [each.rank for each in exits if each.code == 0 and each.time <= first.time])
    node = first.rank // ranks_per_node
    message = f"Rank {first.rank} on node {node} {how_it_ended(first.code or 0)}. {advice}".strip()
    return Failure(kind, message, node, first.rank, first.code, first.lines)


def _cause(ended: RankExit, gone_before: list[int]) -> tuple[str, str]:
    words, killed = ended.last_error, ended.code in (-signal.SIGKILL, 128 + signal.SIGKILL)
    if _GPU.search(words):
        return "gpu", "Its GPU reported a hardware fault."
    if _MEMORY.search(words) or (killed and ended.killed_for_memory):
        return "memory", "It ran out of memory. Lower the batch size, or use a pool with more memory."
    if _DISK.search(words):
        return "disk", "The disk is full. Keep fewer checkpoints, or raise the pool's rootVolumeGiB."
    if ended.may_be_secondary and gone_before:
        return "program", f"It was waiting for rank {gone_before[0]}, which had already exited with code 0."
    if ended.may_be_secondary:
        return "transport", "Its connection to the other ranks failed."
    return "program", "That most often means that the machine ran out of memory." if killed else ""
