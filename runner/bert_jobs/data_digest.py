"""Tells whether training data has changed. A checkpoint keeps only a step, which in other data means other rows."""

import hashlib
from collections.abc import Mapping

from ..contract.job.spec import Input
from ..contract.storage.listings import Listing, open_input
from ..errors import RankyardError
from ..jobs.hashes import hash_files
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
        return _digest(hash_files({name: path for path, name in data_files("data", given)}))
    from ..base.aws import FAILED_CALL

    try:
        listing = open_input(Input(given), target.aws.client_without_retries("s3"))[1]
    except (*FAILED_CALL, RankyardError):  # The nodes' role may still read it; if not, the plan or the run says why.
        return None
    return f"{given.rstrip('/')}@{listing_digest(listing)}"


def are_comparable(one: str, other: str) -> bool:
    """S3's ETags say nothing of a copy elsewhere."""
    return one.rpartition("@")[0] == other.rpartition("@")[0]
