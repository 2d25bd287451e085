"""Deletes old blobs and prepared data that no run refers to.

A client skips the upload of a blob that is there. So it first stores its run's key, and then looks for the mark that
this sets before it looks for new keys. One of the two always sees the other.
"""

import contextlib
import re
from collections import defaultdict

from ..contract.compatibility.runs import reads_unnamed_folder
from ..contract.control.retention import DELETING
from ..contract.data.prepared import FOLDERS_DIGEST, PREPARED_MARKER, RECIPE_DIGEST, parse_folders
from ..contract.records import DamagedRecord
from ..contract.run.record import RunRecord
from ..contract.storage.listings import Listing
from ..contract.storage.stores import S3Store
from ..contract.system.threads import in_parallel
from .inventory import StoredRun, by_folder, read_runs, times_written

_HASH = re.compile(r"[0-9a-f]{64}")
_LISTING_START = b'{"files": '
_LONGEST_UPLOAD_SECONDS = 12 * 3600
_AT_A_TIME = 64


def delete_unused(
    bucket: S3Store, runs: list[StoredRun], now: float, *, blobs: int | None, prepared: int | None
) -> None:
    """`runs` are those that are kept, and the last two arguments are ages."""
    if not (blobs or prepared):
        return
    written = dict(times_written(bucket, "blobs/")) if blobs else {}
    written = {name: time for name, time in written.items() if _HASH.fullmatch(name)}
    listings = _read_listings(bucket, written)  # The slow part, so no client waits for it.
    bucket.write(DELETING, b"")
    try:
        if (runs_now := _with_newcomers(bucket, runs, now)) is None:
            print("A run is being submitted, so no blob or prepared data is deleted today.")
            return
        digests = {digest for run in runs_now for digest in run.digests.values()}
        if blobs:
            _delete_blobs(bucket, written, listings, digests, now - blobs)
        if prepared:
            _delete_prepared(bucket, runs_now, now - prepared)
    finally:
        bucket.delete(DELETING)


def _with_newcomers(bucket: S3Store, runs: list[StoredRun], now: float) -> list[StoredRun] | None:
    """With those that were submitted since the bucket was read. None if one has yet to say what it refers to."""
    found, known = list(runs), {run.id for run in runs}
    for run_id, written in times_written(bucket, "blobs/keys/"):
        if run_id not in known and written > now - _LONGEST_UPLOAD_SECONDS:
            new = read_runs(bucket, now, only=run_id)
            if not new or new[0].record is None:
                return None
            found += new
    return found


def _read_listings(bucket: S3Store, written: dict[str, float]) -> dict[str, set[str]]:
    """The blobs that list an input's files. Each is newer than those, which therefore need not be opened."""
    listings: dict[str, set[str]] = {}
    listed: set[str] = set()
    newest_first = sorted(written, key=written.__getitem__, reverse=True)
    for start in range(0, len(newest_first), _AT_A_TIME):
        names = [name for name in newest_first[start : start + _AT_A_TIME] if name not in listed]
        for name, files in zip(names, in_parallel(lambda name: _files_in(bucket, name), names), strict=True):
            if files is not None:
                listings[name] = files
                listed |= files
    return listings


def _files_in(bucket: S3Store, name: str) -> set[str] | None:
    if (file := bucket.open(f"blobs/{name}")) is None:
        return None
    with contextlib.closing(file):
        if file.read(len(_LISTING_START)) != _LISTING_START:
            return None
        content = _LISTING_START + file.read()
    with contextlib.suppress(DamagedRecord):  # A user's own file may start in the same way.
        return {entry.version for entry in Listing.from_json(content).files.values()}
    return None


def _delete_blobs(
    bucket: S3Store, written: dict[str, float], listings: dict[str, set[str]], digests: set[str], before: float
) -> None:
    unused = {name for name, time in written.items() if time < before and name not in digests}
    for name in listings.keys() - unused:
        unused -= listings[name]
    print(f"Deleting {len(unused):,} blob(s).")
    # Listings first: a client that finds one takes all of its files to be there.
    for group in (unused & listings.keys(), unused - listings.keys()):
        bucket.delete_many([f"blobs/{name}" for name in sorted(group)])


def _delete_prepared(bucket: S3Store, runs: list[StoredRun], before: float) -> None:
    folders = by_folder(bucket, "prepared/")
    _delete_packages(bucket, folders.get("packages", {}), before)
    used = _used_folders(bucket, runs)
    # Where a run did not note which folder it read, any that was there by its end may be the one.
    unknown_until = max(
        (run.written for run in runs if isinstance(run.record, RunRecord) and reads_unnamed_folder(run.record)),
        default=0,
    )
    unused: set[str] = set()
    for key, files in folders.items():
        if _HASH.fullmatch(key) and key not in used:
            for folder, written in _by_source(key, files).items():
                if folder not in used and unknown_until < min(written.values()) and max(written.values()) < before:
                    unused |= written.keys()
    marks = {name for name in unused if name.endswith(f"/{PREPARED_MARKER}")}
    print(f"Deleting the prepared data of {len(marks):,} file(s).")
    for group in (marks, unused - marks):
        bucket.delete_many([f"prepared/{name}" for name in sorted(group)])


def _used_folders(bucket: S3Store, runs: list[StoredRun]) -> set[str]:
    """Each as RECIPE/SOURCE. Where a run's list of those is missing, the whole of the folder that its record names."""
    inputs = set()
    for run in runs:
        digests = run.digests
        names = [what.removeprefix(RECIPE_DIGEST) for what in digests if what.startswith(RECIPE_DIGEST)]
        inputs |= {(digests[RECIPE_DIGEST + name], digests.get(FOLDERS_DIGEST + name)) for name in names}

    def folders_of(recipe: str, listed: str | None) -> set[str]:
        content = bucket.read(f"blobs/{listed}") if listed else None
        return parse_folders(content) if content else {recipe}

    return set().union(*in_parallel(lambda each: folders_of(*each), inputs))


def _by_source(key: str, files: dict[str, float]) -> dict[str, dict[str, float]]:
    """What is kept or deleted as one. Earlier releases had one folder for a whole input, with its files' names."""
    folders: dict[str, dict[str, float]] = defaultdict(dict)
    for name, written in files.items():
        source = name.partition("/")[0]
        folders[f"{key}/{source}" if _HASH.fullmatch(source) else key][f"{key}/{name}"] = written
    return folders


def _delete_packages(bucket: S3Store, files: dict[str, float], before: float) -> None:
    """Release 0.2 cached them in the bucket. No run reads them now."""
    bucket.delete_many([f"prepared/packages/{name}" for name, written in files.items() if written < before])
