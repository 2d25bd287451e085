"""What an earlier submission uploaded, read back with the client's own credentials."""

import hashlib
import json
from typing import Any

from ...contract.files import Entry
from ...contract.inputs import ListedBlobs, Listing
from ...contract.stores import S3Store
from ...errors import RankyardError


def read_uploaded(address: str, client: Any) -> bytes | None:
    """A blob, checked against the hash that names it, or None if it has been deleted."""
    folder, _, digest = address.rpartition("/")
    content = S3Store(folder, client).read(digest)
    if content is not None and hashlib.sha256(content).hexdigest() != digest:
        raise RankyardError(f"{address} does not match the hash that names it. Delete it, and submit again.")
    return content


class UploadedInput(ListedBlobs):
    """An input's files, given the address and the content of the blob that lists them."""

    def __init__(self, address: str, content: bytes, client: Any) -> None:
        values = json.loads(content)
        self.address = address
        self.listing = Listing({name: Entry(*entry) for name, entry in values["files"].items()}, values["single"])
        self._blobs = S3Store(address.rpartition("/")[0], client)
