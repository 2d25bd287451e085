"""Who needs the files that a deletion would take: the service, unfinished runs, and finished ones for `rerun`."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..backends.local.locks import is_locked
from ..contract.control.dependencies import stored_outcome
from ..contract.control.plan import unfinished_runs
from ..contract.control.retention import Use, stacks_in, uses_by_run, uses_by_services, uses_by_sweep, uses_of_inputs
from ..contract.control.sweeps import SweepRecord, trial_location, with_winner
from ..contract.run.layout import RECORD_NAME
from ..contract.run.record import RunRecord
from ..contract.storage.listings import WILDCARD, matches_glob
from ..contract.storage.stores import FolderStore, S3Store, Store
from ..contract.system.threads import in_parallel
from ..errors import RankyardError
from .remembered import remembered
from .run import Run
from .submitted import Submitted

if TYPE_CHECKING:
    from ..base.aws import Aws

Doomed = Mapping[Run, Collection[str]]  # The names of the files that would go, by their run.


def uses_now(run: Submitted, doomed: Doomed) -> list[Use]:
    """By the service, and by runs and sweeps that are not over. `run` is what would be deleted."""
    store, found = run.store, list[Use]()
    busy: list[Store] = [each for each in _here() if is_locked(each.folder)]
    if isinstance(store, S3Store):
        bucket = S3Store(f"s3://{store.bucket}", store.client)
        found += uses_by_services(stacks_in(bucket), store.bucket)
        planned = [_run_in(bucket, run_id) for run_id in sorted(unfinished_runs(bucket))]
        over = in_parallel(lambda each: _is_over(each, run.aws), planned)
        busy += [each for each, is_over in zip(planned, over, strict=True) if not is_over]

    def uses_by(user: Store) -> list[Use]:
        if sweep := SweepRecord.read(user):
            return uses_by_sweep(sweep.id, sweep.after)
        record = RunRecord.from_json(user.read(RECORD_NAME), user.address)
        bucket = store.bucket if isinstance(store, S3Store) else ""
        return uses_by_run(record, bucket, is_over=False) + _uses_of_paths(record, doomed)

    return found + [use for uses in in_parallel(uses_by, busy) for use in uses]


def _is_over(store: S3Store, aws: "Aws | None") -> bool:
    """With no controller, nothing notes a run's outcome, so Batch is asked."""
    if stored_outcome(store):
        return True
    return store.read(RECORD_NAME) is not None and Run(store.address, aws).status(explain=False).finished


def uses_later(store: Store, doomed: Doomed) -> list[Use]:
    """By the runs that are kept, which could not be repeated without their inputs."""
    kept: list[Store] = list(_here())
    if isinstance(store, S3Store):
        bucket = S3Store(f"s3://{store.bucket}", store.client)
        pages = store.client.get_paginator("list_objects_v2").paginate(
            Bucket=store.bucket, Prefix="runs/", Delimiter="/"
        )
        kept += [
            _run_in(bucket, each["Prefix"].split("/")[1]) for page in pages for each in page.get("CommonPrefixes", [])
        ]
    going = {run.id for run in doomed}

    def uses_by(user: Store) -> list[Use]:
        with contextlib.suppress(RankyardError, OSError):  # It is a sweep, or a run that cannot be repeated anyway.
            record = RunRecord.from_json(user.read(RECORD_NAME), user.address)
            if record.id not in going and isinstance(store, S3Store):
                addresses = [
                    with_winner(given, store.client) for given in record.inputs.values() if store.bucket in given
                ]
                return uses_of_inputs(addresses, store.bucket, f"run {record.id}")
            if record.id not in going:
                return _uses_of_paths(record, doomed)
        return []

    return [use for uses in in_parallel(uses_by, kept) for use in uses]


def uses_as_winner(run: Run) -> list[Use]:
    if not run.record.sweep:
        return []
    store = run.store
    if isinstance(store, S3Store):
        sweep = SweepRecord.read(S3Store(trial_location(run.location, run.record.sweep), store.client))
    else:
        sweep = SweepRecord.read(FolderStore(Path(run.location).resolve().parent))
    is_winner = sweep and sweep.winner == run.id
    return [Use(run.id, f"sweep {run.record.sweep}, whose winner it is,", of_checkpoints=False)] if is_winner else []


def _here() -> Iterator[FolderStore]:
    return (FolderStore(Path(listed.location)) for listed in remembered() if not listed.stack)


def _run_in(bucket: S3Store, run_id: str) -> S3Store:
    return S3Store(f"{bucket.address}/runs/{run_id}", bucket.client)


def _uses_of_paths(record: RunRecord, doomed: Doomed) -> list[Use]:
    """On this machine a run reads its inputs in place."""
    places = [Path(given).resolve() for given in record.inputs.values() if "://" not in given]
    read = [run for run, names in doomed.items() if any(_reads(place, run, names) for place in places)]
    return [Use(run.id, f"run {record.id}", of_checkpoints=True) for run in read]


def _reads(place: Path, run: Run, names: Collection[str]) -> bool:
    if not isinstance(run.store, FolderStore):
        return False
    folder = run.store.folder.resolve()
    if WILDCARD.search(str(place)) and not place.exists():
        return any(matches_glob([*folder.parts, *name.split("/")], list(place.parts)) for name in names)
    return place.is_relative_to(folder) and any((folder / name).is_relative_to(place) for name in names)
