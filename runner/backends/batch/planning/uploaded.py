"""What an earlier submission uploaded, read back with the client's own credentials."""

import hashlib
from typing import Any

from ....contract.storage.listings import ListedBlobs, Listing, require_hash
from ....contract.storage.stores import S3Store


def read_uploaded(address: str, client: Any) -> bytes | None:
    """A blob, checked against the hash that names it, or None if it has been deleted."""
    folder, _, digest = address.rpartition("/")
    content = S3Store(folder, client).read(digest)
    if content is not None:
        require_hash(address, hashlib.sha256(content).hexdigest())
    return content


class UploadedInput(ListedBlobs):
    """An input's files, given the address and the content of the blob that lists them."""

    def __init__(self, address: str, content: bytes, client: Any) -> None:
        self.address = address
        self.listing = Listing.from_json(content)
        self._blobs = S3Store(address.rpartition("/")[0], client)
