"""What a run and a sweep have in common: both are found, waited for, cancelled, fetched and deleted alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from ..backends.backend import Backend
from ..backends.status import Status
from ..contract.control.sweeps import SweepRecord
from ..contract.run.record import RunRecord
from ..contract.storage.stores import FolderStore, S3Store, Store
from ..errors import RankyardError

if TYPE_CHECKING:
    from ..base.aws import Aws
    from .run import Run


class NoSuchRun(RankyardError):
    """No run has that name, or its files have been deleted."""


class StillWaiting(RankyardError):
    """The wait is over, but the run is not, and it has not been cancelled."""


class Submitted(ABC):
    _NOUN: ClassVar[str]
    _FOLLOWED_BY: ClassVar[str]  # The command, with {} for the id.

    id: str
    record: RunRecord | SweepRecord
    backend: Backend

    def __init__(self, location: str, aws: "Aws | None") -> None:
        self.location = location.rstrip("/")
        self.aws, self.profile = aws, aws.profile if aws else None
        self.store: Store = S3Store(self.location, aws.client("s3")) if aws else FolderStore(Path(location))

    @abstractmethod
    def status(self, explain: bool = True) -> Status: ...

    @abstractmethod
    def wait(self, timeout: float | None = None) -> Status: ...

    @abstractmethod
    def cancel(self, force: bool = False) -> None: ...

    @abstractmethod
    def download(self, folder: Path | str, *, only: Sequence[str] = ()) -> Path: ...

    @abstractmethod
    def runs(self) -> "list[Run]":
        """The run itself, or the sweep's trials."""

    @abstractmethod
    def warnings_at_end(self) -> list[str] | None:
        """By its own files alone. None until they record its end."""

    @abstractmethod
    def _caller(self) -> str:
        """Who is asking, in the same form as the record's submitter."""

    def prepares(self) -> frozenset[str]:
        """The folders of prepared data in the bucket that are sure to be whole once it has succeeded."""
        return frozenset()

    def owner_or_forced(self, verb: str, force: bool) -> str:
        """Who is asking, if they may."""
        caller, owner = self._caller(), self.record.submitter
        if person(caller) != person(owner) and not force:
            raise RankyardError(f"{self._NOUN} {self.id} is {owner}'s, not yours. Add --force to {verb} it.")
        return caller

    def still_on(self) -> str:
        """What to tell someone who stops waiting."""
        bill = "It can still start or go on, and is billed while it runs" if self.backend.is_billed else "It goes on"
        follow = self._FOLLOWED_BY.format(self.id)
        return f"It was not cancelled. {bill}.\n  Follow it: rankyard {follow}\n  Stop it:   rankyard cancel {self.id}"


def person(identity: str) -> str:
    """Who is behind an identity. An assumed role's session names the person, unless boto3 made that name up."""
    return identity.partition("/botocore-session-")[0]
