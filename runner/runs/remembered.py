"""This machine's list of runs. It says where each one went, so later commands need no --stack."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from ..base.folders import state_folder
from ..base.terminal import say
from ..contract.control.sweeps import SweepRecord
from ..contract.records import DamagedRecord, decode, dump
from ..contract.run.layout import RECORD_NAME, SWEEP, run_in
from ..contract.run.record import RunRecord
from ..contract.storage.stores import FolderStore
from ..errors import RankyardError


@dataclass(frozen=True)
class ListedRun:
    """An entry in this machine's list of runs."""

    id: str
    location: str
    created: float = 0  # By this machine's clock, so that its runs are in order wherever they went.
    stack: str | None = None
    region: str | None = None
    profile: str | None = None
    format: int = 1


def _list_of_runs() -> FolderStore:
    return FolderStore(state_folder() / "runs")


def remember(record: RunRecord | SweepRecord, location: str, profile: str | None) -> None:
    profile = profile or os.environ.get("AWS_PROFILE")
    listed = ListedRun(
        id=record.id,
        location=location,
        created=time.time() if record.stack else record.created,
        stack=record.stack,
        region=record.region,
        profile=profile,
    )
    _list_of_runs().write(f"{record.id}.json", dump(listed))


def forget(run_id: str, location: str) -> None:
    """Unless it is only a copy of that run which has gone."""
    for listed in remembered():
        if (listed.id, listed.location) == (run_id, location):
            (_list_of_runs().folder / f"{run_id}.json").unlink()


def is_remembered(run_id: str) -> bool:
    """Whether the run got as far as being recorded, after which its job may have been sent."""
    return os.path.exists(_list_of_runs().folder / f"{run_id}.json")


def remembered() -> list[ListedRun]:
    """Newest first, less the local ones whose folders have gone or now hold another run."""
    found, folder = [], _list_of_runs()
    for name in folder.list():
        path = folder.folder / name
        try:
            listed = decode(ListedRun, path.read_bytes(), str(path))
        except (OSError, DamagedRecord):
            say(f"{path} is passed over, as it cannot be read as an entry in the list of runs. Delete it.")
        except RankyardError as error:
            say(f"A run is passed over: {error}")
        else:
            if listed.stack or _is_still_there(listed):
                found.append(listed)
    return sorted(found, key=lambda listed: -listed.created)


def _is_still_there(listed: ListedRun) -> bool:
    """A run whose record is damaged counts, so that opening it says what is wrong."""
    folder = Path(listed.location)
    return holds_a_record(folder) and run_in(folder) in (listed.id, None)


def holds_a_record(folder: Path | str) -> bool:
    return any(os.path.isfile(Path(folder, name)) for name in (RECORD_NAME, SWEEP))
