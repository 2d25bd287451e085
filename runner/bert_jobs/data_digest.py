"""Tells whether training data has changed. A checkpoint keeps only a step, which in other data means other rows."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from ..base.folders import cache_folder
from ..contract.files import remembered_sha256
from ..contract.inputs import Listing, open_input
from ..contract.spec import Input
from ..contract.threads import in_parallel
from ..errors import RankyardError
from ..target import Target
from .data_check import data_files


def _digest(versions: Mapping[str, str]) -> str:
    """Of the contents, in the order in which they are read. Moving the data changes nothing."""
    return hashlib.sha256(" ".join(versions[name] for name in sorted(versions)).encode()).hexdigest()


def listing_digest(listing: Listing) -> str:
    return _digest({name: entry.version for name, entry in listing.data_only().files.items()})


def data_digest(given: str, target: Target) -> str | None:
    """A hash for files on this machine, and ADDRESS@HASH for objects in S3. None if those cannot be listed."""
    if not given.startswith("s3://"):
        paths = {name: Path(path) for path, name in data_files("data", given)}
        hashes = in_parallel(lambda path: remembered_sha256(path, cache_folder() / "hashes"), paths.values())
        return _digest(dict(zip(paths, hashes, strict=True)))
    from ..base.aws import FAILED_CALL

    try:
        listing = open_input(Input(given), target.aws.client_without_retries("s3"))[1]
    except (*FAILED_CALL, RankyardError):  # The nodes' role may still read it; if not, the plan or the run says why.
        return None
    return f"{given.rstrip('/')}@{listing_digest(listing)}"


def are_comparable(one: str, other: str) -> bool:
    """S3's ETags say nothing of a copy elsewhere."""
    return one.rpartition("@")[0] == other.rpartition("@")[0]
