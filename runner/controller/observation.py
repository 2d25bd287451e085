"""What the controller sees of a run in one pass."""

from dataclasses import dataclass, field

from ..contract.control.dependencies import Dependencies
from ..contract.control.heartbeats import Heartbeat
from ..contract.control.ledger import JobEntry
from ..contract.control.membership import Membership
from ..contract.run.attempts import Attempt
from .reports import JobReport


@dataclass(frozen=True)
class Observation:
    jobs: list[JobReport]  # Those that the ledger names and has not seen end, and any others with their names.
    stop_request: str | None = None
    dependencies: Dependencies = field(default_factory=Dependencies)
    attempts: list[Attempt] = field(default_factory=list)  # Of a fixed run.
    membership: Membership | None = None  # Of an elastic run, as are the heartbeats.
    heartbeats: dict[int, Heartbeat] = field(default_factory=dict)

    def report(self, job_id: str | None) -> JobReport | None:
        return next((job for job in self.jobs if job.id == job_id), None)

    def attempt(self, number: int) -> Attempt | None:
        return next((each for each in self.attempts if each.attempt == number), None)

    def last_attempt_of(self, entry: JobEntry) -> Attempt | None:
        """The main node's record of the last attempt of a fixed run's job."""
        return self.attempt(entry.last_attempt) if entry.tries else None
