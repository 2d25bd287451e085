"""From the ranks' exit codes and last lines to the cause of a failure."""

import re
import signal
from dataclasses import dataclass

from ...contract.run.failures import Failure, FailureKind, how_it_ended

ERROR_LINES = 6  # The most lines that one error's message is taken to have.

_LABELS = re.compile(r"^(\[[a-z]+\d+\]: ?)+")  # torch's [rank3]:, and torchrun's [default3]:.
_ERROR = re.compile(
    r"^[\w.]*(Error|Exception)(:|$)|^error: |^\s*what\(\): |terminated with exception: |Watchdog caught collective"
    r"|watchdog got stuck|Fatal Python error: (?!Aborted)"  # An abort only follows its reason.
)
_WARNING = re.compile(r"\[W\d* |Warning: ")
_MEMORY = re.compile(
    r"(^|(error|exception|fatal|fail|what\(\)).*)out of memory"
    r"|MemoryError|can't allocate memory|bad_alloc|ALLOC_FAILED",
    re.IGNORECASE,
)
_DISK = re.compile(r"No space left on device|Disk quota exceeded")
_NO_GPU = re.compile(r"sees no GPU")
# Not an illegal access or a device-side assert, which are faults of the program's kernels.
_GPU = re.compile(
    r"\bXid\b|ECC error|uncorrectable (ECC|NVLink)|fallen off the bus|GPU is lost|unspecified launch failure"
    r"|over nvlink or a hardware error|busy or unavailable|system not yet initialized"
    r"|CUDA error: unknown error|CUDA unknown error"
)
_TRANSPORT = re.compile(
    r"ncclRemoteError|ncclSystemError|Watchdog caught collective|watchdog got stuck|DistNetworkError|DistStoreError"
    r"|gloo/transport|[Gg]loo connectFullMesh|mca_btl_tcp|NET/OFI.*[Ee]rror|MPI_ERR_PROC_(FAILED|ABORTED)"
    r"|Rendezvous(Connection|Timeout)Error"
)
_UNEQUAL_SIZES = re.compile(r"op\.preamble\.length <= op\.nbytes")  # Gloo's transport says so, but is not at fault.
# As env, a shell and the rank's shim show a carriage return.
_WINDOWS_LINE_END = re.compile(r"\\r['\u2019]: (No such file|command not found)|\^M: bad interpreter")
_WORKER_KILLED = re.compile(r"exitcode +: -9 |died with <Signals.SIGKILL|terminated with signal SIGKILL")


def error_starts(lines: list[str]) -> list[int]:
    """Where each error's message begins. Those that Python ignores as it shuts down are left out."""
    starts, in_traceback, is_ignored = list[int](), set[str](), False
    for index, line in enumerate(lines):
        text = _LABELS.sub("", line)
        label = line.removesuffix(text).strip()
        if text.startswith("Exception ignored "):
            is_ignored = True
        elif text.endswith("Traceback (most recent call last):") and not text.startswith(" "):
            in_traceback.add(label)
        elif text.startswith("nccl") and starts[-1:] == [index - 1]:
            continue  # NCCL's own name for the error above.
        elif _ERROR.search(text) or (label in in_traceback and re.match(r"[A-Za-z_][\w.]*(:|$)", text)):
            if not is_ignored:
                starts.append(index)
            in_traceback.discard(label)
            is_ignored = False
    return starts


def error_at(lines: list[str], start: int) -> str:
    """The message that begins at a line."""
    message = lines[start : start + ERROR_LINES]
    others = [index for index in error_starts(message) if index]
    others += [index for index, line in enumerate(message) if index and "Traceback (most" in line]
    return "\n".join(message[: min(others, default=ERROR_LINES)])


def is_about_a_peer(error: str) -> bool:
    """Whether another rank may have caused an error. When one dies, the others fail in their next collective."""
    return bool(_TRANSPORT.search(error)) and not any(own.search(error) for own in (_GPU, _MEMORY, _UNEQUAL_SIZES))


@dataclass(frozen=True)
class RankExit:
    rank: int
    code: int | None  # None when mpirun took it down.
    time: float
    lines: list[str]
    killed_for_memory: bool = False
    has_returned: bool = False  # It is known to have chosen its exit code, so any error in its lines was caught.

    @property
    def last_error(self) -> str:
        """The rank's last error, or else its last lines, so that an earlier warning is not taken for the cause."""
        if (starts := error_starts(self.lines)) and not self._went_on_after(starts[-1]):
            return error_at(self.lines, starts[-1])
        # In a C program, Open MPI's notice of an abort stands between rules, below the program's own words.
        rules = [index for index, line in enumerate(self.lines) if line.startswith("-" * 70)]
        end = rules[-2] if len(rules) > 1 else len(self.lines)
        words = [line for line in self.lines[:end] if not line.startswith(" ") and not _WARNING.search(line)]
        return "\n".join([*words[-1:], *self.lines[end:]])

    def _went_on_after(self, start: int) -> bool:
        """A program that catches an error and gives up says little more. One that handles it goes on with its work."""
        later = [line for line in self.lines[start + 1 :] if not line.startswith(" ") and not _WARNING.search(line)]
        return self.has_returned and len(later) >= ERROR_LINES

    @property
    def may_be_secondary(self) -> bool:
        return self.code is None or is_about_a_peer(self.last_error)

    @property
    def was_killed(self) -> bool:
        """Whether SIGKILL ended it, or the worker that it launched."""
        return self.code in (-signal.SIGKILL, 128 + signal.SIGKILL) or any(map(_WORKER_KILLED.search, self.lines[-2:]))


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


def _cause(ended: RankExit, gone_before: list[int]) -> tuple[FailureKind, str]:
    words = ended.last_error
    if _NO_GPU.search(words):
        return FailureKind.GPU, "It sees no GPU, although its node should have one."
    if _GPU.search(words):
        return FailureKind.GPU, "Its GPU reported a fault."
    if _MEMORY.search(words) or (ended.was_killed and ended.killed_for_memory):
        return FailureKind.MEMORY, "It ran out of memory. Lower the batch size, or use a pool with more memory."
    if _DISK.search(words):
        return FailureKind.DISK, "The disk is full. Keep fewer checkpoints, or raise the pool's rootVolumeGiB."
    if _UNEQUAL_SIZES.search(words):
        return (
            FailureKind.PROGRAM,
            "The ranks gave one collective tensors of different sizes, or called different collectives.",
        )
    if any(map(_WINDOWS_LINE_END.search, ended.lines)):
        return FailureKind.PROGRAM, "A script has Windows line ends. Save it with LF, as dos2unix does."
    if "ModuleNotFoundError: " in words:
        return FailureKind.PROGRAM, "If a package is missing, list it in a file, and name that with `requirements`."
    if ended.may_be_secondary and gone_before:
        return FailureKind.PROGRAM, f"It was waiting for rank {gone_before[0]}, which had already exited with code 0."
    if ended.may_be_secondary:
        return FailureKind.TRANSPORT, "Its connection to the other ranks failed."
    return (
        FailureKind.PROGRAM,
        "SIGKILL most often means that the machine ran out of memory." if ended.was_killed else "",
    )
