"""How a run or an attempt stands, why it failed, and whether another attempt is worth paying for."""

import signal
from dataclasses import dataclass, field

from ..records import StrEnum

LAST_LINES = 20  # How much of a failed program's output a failure keeps.


class RunState(StrEnum):
    """Of a run, a sweep or an attempt."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_finished(self) -> bool:
        return self not in (RunState.QUEUED, RunState.RUNNING)

    @classmethod
    def after(cls, failure: "Failure | None") -> "RunState":
        if not failure:
            return cls.SUCCEEDED
        return cls.CANCELLED if failure.kind == FailureKind.CANCELLED else cls.FAILED


class FailureKind(StrEnum):
    # The program, or what it was given.
    PROGRAM = "program"
    ALONE = "alone"  # The nodes did not join one training.
    MEMORY = "memory"
    DISK = "disk"
    IMAGE = "image"
    STAGING = "staging"  # The source, an input or the requirements could not be fetched.
    UPLOAD = "upload"
    MPIRUN = "mpirun"
    START = "start"  # No node got as far as an attempt.
    # A node, a GPU or the network.
    LOST = "lost"
    JOIN = "join"
    STALL = "stall"
    GPU = "gpu"
    TRANSPORT = "transport"
    FAULTY_HOST = "faulty_host"
    CAPACITY = "capacity"
    # The run goes on with other nodes.
    NOTICE = "notice"  # AWS takes a Spot instance back.
    RESIZE = "resize"
    MOVED = "moved"
    # A person, or a limit that they set.
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    COST = "cost"
    IDLE = "idle"
    # Other runs.
    AFTER = "after"  # One that it waited for failed.
    DELETED = "deleted"
    TRIALS = "trials"
    METRIC = "metric"  # No trial of a sweep has its metric.
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> "FailureKind":
        """A later release may add kinds. The failure's message still says what happened."""
        return cls.UNKNOWN

    @property
    def is_node_loss(self) -> bool:
        return self in (FailureKind.LOST, FailureKind.JOIN)

    @property
    def is_retryable(self) -> bool:
        return self.is_node_loss or self in (FailureKind.STALL, FailureKind.GPU, FailureKind.TRANSPORT)

    @property
    def is_interruption(self) -> bool:
        return self in (FailureKind.NOTICE, FailureKind.RESIZE, FailureKind.MOVED)

    @property
    def is_limit(self) -> bool:
        """Whether the run's time or money has run out, so that its last upload must be short."""
        return self in (FailureKind.TIMEOUT, FailureKind.COST)

    @property
    def is_graceful(self) -> bool:
        """Whether the ranks are healthy, and so can save before they stop."""
        return self.is_limit or self in (FailureKind.CANCELLED, FailureKind.IDLE)


@dataclass(frozen=True)
class Failure:
    """Why an attempt or a run failed.

    Attributes:
        kind: A word for the cause, such as program, memory, disk, gpu, transport, lost, stall, timeout or cancelled.
        message: The cause and its remedy, in sentences.
        node: The node that failed first, if one is to blame.
        rank: The rank that failed first, if one is to blame.
        exit_code: That rank's exit code, or minus the number of the signal that killed it.
        lines: The last lines that it printed.
    """

    kind: FailureKind
    message: str
    node: int | None = None
    rank: int | None = None
    exit_code: int | None = None
    lines: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", FailureKind(self.kind))  # From a user's program, or another node, it is text.

    @property
    def worth_a_retry(self) -> bool:
        """Whether the fault lay with a node, a GPU or the network, so that another attempt may succeed."""
        return self.kind.is_retryable

    @property
    def is_interruption(self) -> bool:
        """Whether the ranks were stopped only so that the run could go on with other nodes."""
        return self.kind.is_interruption


def out_of_time(timeout: int) -> Failure:
    return Failure(
        FailureKind.TIMEOUT, f"The run reached its timeout of {timeout} s. Continue it with --resume, or raise timeout."
    )


def out_of_money() -> Failure:
    return Failure(
        FailureKind.COST, "The run reached its cost limit. Continue it with --resume and another --max-cost."
    )


def block_ends() -> Failure:
    return Failure(
        FailureKind.MOVED, "The pool's Capacity Block is ending. With no pool to fall back to, use --resume."
    )


def how_it_ended(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    return f"was killed by {name}"
