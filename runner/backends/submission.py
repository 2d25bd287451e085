"""One request to run a job, with its paths and names resolved. Every backend plans from this."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..jobs.inputs import LocalInput, local_input
from ..jobs.job import Job
from ..target import Target


@dataclass(frozen=True)
class ResumedRun:
    id: str
    location: str  # Its folder: a path, or an s3:// address.


@dataclass(frozen=True)
class Submission:
    job: Job
    target: Target
    run_id: str
    folder: Path  # The run's folder, for the backends that run on this machine.
    resume: ResumedRun | None = None
    first_attempt: int = 1  # Higher when a run continues in its own folder.
    build: bool = True  # Whether the project's image may be built.
    push: bool = True  # Whether it may be pushed.
    attached: bool = False  # A run on this machine then stops when this process ends.

    @property
    def resumed_from(self) -> str | None:
        return self.resume.id if self.resume else None

    @cached_property
    def local_inputs(self) -> dict[str, LocalInput]:
        given = self.job.inputs
        return {name: local_input(name, path) for name, path in given.items() if not path.startswith("s3://")}
