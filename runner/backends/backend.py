"""What every backend does. Code outside this folder uses only this, and never asks which backend it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ..contract.control.sweeps import SweepRecord
from ..contract.run.record import RunRecord
from ..contract.storage.stores import Store
from ..jobs.job import Job
from ..target import Target
from .logs import LogReader
from .plan import Plan
from .shell import ShellRequest, ShellResult
from .status import Status
from .submission import Submission

if TYPE_CHECKING:
    from ..base.aws import Aws


class Watcher(Protocol):
    """A backend's view of one run."""

    stop_request: str  # The address at which the run's main node looks for a request to stop.

    def status(self) -> Status: ...

    def why_queued(self) -> str: ...

    def keep_limits(self) -> None:
        """End a queued run that is past a limit now, as no node is there to, and the stack may have no controller."""

    def logs(self, node: int | None, attempt: int | None) -> LogReader: ...

    def cancel(self, reason: str) -> None: ...

    def resize(self, nodes: int) -> None:
        """Change the most nodes that an elastic run may have."""

    def caller(self) -> str:
        """Who is asking, in the same form as the record's submitter."""


class Backend(ABC):
    """Plans, submits and watches runs. A launch calls `plan`, `build` and `submit`, in that order."""

    uses_image: bool  # Ranks run in an image, and not in this machine's Python environment.
    is_billed: bool
    stops_with_client: bool  # Unless it was detached, a run ends when the command that started it does.
    poll_seconds: float  # Between two looks at a run or a sweep.

    @abstractmethod
    def plan(self, submission: Submission) -> Plan:
        """Work out what would be sent, and refuse what cannot run. Nothing is built, uploaded or started."""

    def build(self, submission: Submission, plan: Plan) -> Plan:
        """Build, push or pull the job's image if it needs that, and return the plan with the finished image."""
        return plan

    @abstractmethod
    def submit(self, submission: Submission, plan: Plan, on_recorded: Callable[[], None]) -> None:
        """Upload and start the run. `on_recorded` is called once its record is stored, before any node starts."""

    @abstractmethod
    def watch(self, store: Store, record: RunRecord, aws: "Aws | None") -> Watcher:
        """`aws` is given when the store is in S3."""

    @abstractmethod
    def open_shell(self, store: Store, record: RunRecord, aws: "Aws | None", request: ShellRequest) -> ShellResult:
        """On a node of a run that is running, until the shell or its command ends."""

    @abstractmethod
    def describe_location(self, record: RunRecord) -> str:
        """Where the run ran, for its report."""

    @abstractmethod
    def recipients(self, notify: Sequence[str], target: Target) -> list[str]:
        """Who is to be told how a run or a sweep ended. Raises if one of them could not be."""

    @abstractmethod
    def sweep_location(self, target: Target, sweep_id: str, folder: Path) -> str:
        """Where a sweep is kept. Raises if the target cannot run one."""

    @abstractmethod
    def trials_at_once(self, job: Job, asked: int | None, trials: int) -> int:
        """How many of a sweep's trials run at a time. Raises if so many could not."""

    @abstractmethod
    def start_sweep(self, sweep: SweepRecord, store: Store, *, attached: bool) -> None:
        """Store its record, and have it reconciled from now on."""

    def reconcile_sweep(self, store: Store, aws: "Aws | None") -> None:  # noqa: B027 - not every backend needs it
        """Act on a change to its record now, if that would otherwise take a while."""

    def continues_in_place(self, record: RunRecord) -> bool:
        """Whether a run that resumes this one may do so in its folder, and under its id."""
        return False

    def pinned_image(self, record: RunRecord, job: Job, target: Target) -> str | None:
        """What `job` must name as its image to run in the one that an earlier run had. None leaves it as it is."""
        return None

    def image_of(self, job: Job, target: Target) -> str | None:
        """The name by which another job can run in this job's image, which is built if need be. None is the default."""
        return None
