"""Why an attempt failed, and whether another is worth paying for."""

import signal
from dataclasses import dataclass, field

LAST_LINES = 20  # How much of a failed program's output a failure keeps.
_WORTH_A_RETRY = ("lost", "join", "stall", "gpu", "transport")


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

    kind: str
    message: str
    node: int | None = None
    rank: int | None = None
    exit_code: int | None = None
    lines: list[str] = field(default_factory=list)

    @property
    def worth_a_retry(self) -> bool:
        """Whether the fault lay with a node, a GPU or the network, so that another attempt may succeed."""
        return self.kind in _WORTH_A_RETRY


def how_it_ended(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    return f"was killed by {name}"


def lost_files(node: int) -> str:
    return f"Node {node} was lost, so whatever it wrote after its last upload is missing."
