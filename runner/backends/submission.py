"""One request to run a job, with its paths and names resolved. Every backend plans from this."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..jobs.inputs import LocalInput, local_input
from ..jobs.job import DerivedJob, Job
from ..jobs.source import PackedSource, packed_source
from ..target import Target


def see_if_it_started(run_id: str) -> str:
    """What to say of any failure once a job may have been sent, where "try again" could start a second."""
    return f"Before you submit again, see if it started: rankyard status {run_id}"


@dataclass(frozen=True)
class ResumedRun:
    id: str
    location: str  # Its folder: a path, or an s3:// address.
    trainer_ranks: int | None = None  # How many it had, if that was fixed and its newest checkpoint is Trainer's.


@dataclass(frozen=True)
class Prerequisite:
    """An unfinished run, or sweep, that must succeed first."""

    id: str
    location: str
    prepares: frozenset[str] = frozenset()  # The folders under prepared/ that it will have filled.

    def holds(self, given: str) -> bool:
        place, folder = (each if "://" in each else os.path.realpath(each) for each in (given, self.location))
        return f"{place}/".startswith(f"{folder}/")


@dataclass(frozen=True)
class OwnSweep:
    id: str
    location: str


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
    after: tuple[Prerequisite, ...] = ()
    sweep: OwnSweep | None = None  # If it is a trial. It is then the sweep that waits for those, and that notifies.

    @property
    def waits_for(self) -> dict[str, str]:
        """The folders of the runs that it comes after, by id."""
        return {} if self.sweep else {each.id: each.location for each in self.after}

    @cached_property
    def awaited_inputs(self) -> dict[str, str]:
        """The inputs that such a run has yet to write, each with that run's id."""
        return {
            name: each.id for name, given in self.job.all_inputs.items() for each in self.after if each.holds(given)
        }

    @cached_property
    def source(self) -> PackedSource | None:
        return packed_source(self.job)

    @property
    def resumed_from(self) -> str | None:
        return self.resume.id if self.resume else None

    @cached_property
    def uploaded_inputs(self) -> dict[str, str]:
        """The inputs that the target's bucket holds already, each with the address of the blob that lists them."""
        uploaded = self.job.uploaded if isinstance(self.job, DerivedJob) else {}
        if not uploaded or self.target.backend != "batch" or not (outputs := self.target.stack_outputs):
            return {}
        return {
            name: address
            for (name, path), address in uploaded.items()
            if self.job.all_inputs.get(name) == path and address.startswith(f"s3://{outputs.bucket}/")
        }

    @cached_property
    def local_inputs(self) -> dict[str, LocalInput]:
        elsewhere = self.uploaded_inputs | self.awaited_inputs
        given = {name: path for name, path in self.job.all_inputs.items() if name not in elsewhere}
        return {name: local_input(name, path) for name, path in given.items() if not path.startswith("s3://")}
