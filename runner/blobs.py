"""Code and data on their way to the bucket, where each is named by its hash and so is sent only once."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from .errors import RankyardError
from .folders import cache_folder
from .node.inputs import Listing
from .node.stores import Entry, FolderStore, S3Store, in_parallel, sha256_of
from .terminal import say
from .units import MIB, show_bytes


@dataclass(frozen=True)
class Parcel:
    """A small blob, and the files that it lists. It is sent after them, so its presence vouches for theirs."""

    what: str
    content: bytes
    files: dict[str, Path] = field(default_factory=dict)  # By hash.
    listed_size: int = 0

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def _hash(path: Path) -> str:
    """A large file is read again only when it has changed."""
    status = path.stat()
    if status.st_size < 4 * MIB:
        return sha256_of(path)
    known = FolderStore(cache_folder() / "hashes")
    name = f"{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    if not (digest := known.read(name)):
        known.write(name, digest := sha256_of(path).encode())
    return digest.decode()


def pack(what: str, files: dict[str, Path], single: bool) -> tuple[Listing, Parcel]:
    hashes = dict(zip(files, in_parallel(_hash, files.values()), strict=True))
    listing = Listing({name: Entry(files[name].stat().st_size, digest) for name, digest in hashes.items()}, single)
    return listing, Parcel(what, listing.to_json(), {hashes[name]: path for name, path in files.items()}, listing.size)


def send(blobs: S3Store, parcels: list[Parcel]) -> None:
    def send_file(item: tuple[str, Path]) -> None:
        digest, path = item
        if blobs.head(digest):
            return
        changed = RankyardError(f"{path} changed while it was being sent. Submit again once it is complete.")
        if _hash(path) != digest:
            raise changed
        # Stopping the transfer leaves no object, where finishing it would store other bytes under this hash.
        before = path.stat().st_mtime_ns

        def require_unchanged(_: int) -> None:
            if path.stat().st_mtime_ns != before:
                raise changed

        blobs.client.upload_file(str(path), blobs.bucket, blobs.prefix + digest, Callback=require_unchanged)

    def send_parcel(parcel: Parcel) -> None:
        if blobs.head(parcel.sha256):
            return
        if parcel.listed_size > MIB:
            say(f"Uploading {parcel.what} (up to {show_bytes(parcel.listed_size)}).")
        in_parallel(send_file, parcel.files.items())
        blobs.write(parcel.sha256, parcel.content)

    in_parallel(send_parcel, parcels)
