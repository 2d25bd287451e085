"""One request to run a job, with its names resolved. Every backend plans from this."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..jobs.inputs import LocalInput, local_input
from ..jobs.job import Job
from ..runs.find import remember
from ..runs.run import Run
from ..target import Target
from .plan import Plan


@dataclass
class Order:
    job: Job
    target: Target
    run_id: str
    folder: Path  # Used by the backends that run on this machine.
    resume: Run | None = None
    first_attempt: int = 1  # Later, when a run continues in its own folder.
    build: bool = True
    push: bool = True
    dry_run: bool = False
    attached: bool = False

    @property
    def resumed_from(self) -> str | None:
        return self.resume.id if self.resume else None

    @cached_property
    def local_inputs(self) -> dict[str, LocalInput]:
        given = self.job.inputs
        return {name: local_input(name, path) for name, path in given.items() if not path.startswith("s3://")}

    def remember(self, plan: Plan) -> None:
        remember(plan.record, plan.location, self.target.profile)
