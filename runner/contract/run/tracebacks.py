"""A request for the ranks' Python tracebacks, and the main node's answer in the run's folder."""

from dataclasses import dataclass, field

from ..records import DamagedRecord, decode
from ..storage.stores import ReadOnlyStore
from .layout import TRACEBACKS

ANSWER_SECONDS = 10  # How long the main node waits for the other nodes' tracebacks.


@dataclass(frozen=True)
class Traceback:
    """Where one process of a rank is. `str()` gives it as the command prints it.

    Attributes:
        node: The node, from 0.
        rank: The rank, or None if this is about the whole node. A worker of torchrun has its own $RANK.
        pid: The process's id on its node.
        command: Its command line.
        text: The stack of each of its threads, with the main thread's first. It is empty if there is none.
        problem: Why there is none.
    """

    node: int
    rank: int | None = None
    pid: int | None = None
    command: str = ""
    text: str = ""
    problem: str = ""

    def __str__(self) -> str:
        rank = "" if self.rank is None else f" rank {self.rank}"
        process = "" if self.pid is None else f" process {self.pid}: {self.command}"
        lines = [f"  {line}" for line in (self.text or self.problem).splitlines()]
        return "\n".join([f"[node {self.node}{rank}]{process}", *lines])


@dataclass(frozen=True)
class TracebackAnswer:
    request: str = ""  # Each request is a new random word.
    tracebacks: list[Traceback] = field(default_factory=list)


def request_address(stop_request: str) -> str:
    """Beside the request to stop, where submitters can write and jobs cannot."""
    return f"{stop_request}.tracebacks"


def read_answer(store: ReadOnlyStore) -> TracebackAnswer:
    try:
        return decode(TracebackAnswer, store.read(TRACEBACKS))
    except DamagedRecord:
        return TracebackAnswer()
