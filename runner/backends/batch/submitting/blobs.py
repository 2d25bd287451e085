"""Code and data on their way to the bucket, where each is named by its hash and so is sent only once."""

import time
from pathlib import Path

from boto3.exceptions import S3UploadFailedError

from ....base.clock import aws_time
from ....base.terminal import say
from ....base.units import MIB
from ....contract.control.retention import DELETING, LONGEST_DELETING_SECONDS
from ....contract.storage.files import Entry
from ....contract.storage.listings import Listing
from ....contract.storage.stores import S3Store
from ....contract.storage.transfers import transfer_config
from ....contract.system.threads import in_parallel
from ....contract.text import show_bytes
from ....errors import RankyardError
from ....jobs.hashes import hash_file, hash_files
from ...plan import Upload


def pack(what: str, files: dict[str, Path], single: bool) -> tuple[Listing, Upload]:
    hashes = hash_files(files)
    listing = Listing({name: Entry(files[name].stat().st_size, digest) for name, digest in hashes.items()}, single)
    return listing, Upload(what, listing.to_json(), {hashes[name]: path for name, path in files.items()}, listing.size)


def wait_while_deleting(bucket: S3Store) -> None:
    """The stack's retention could otherwise delete a blob just after it was seen to be there."""

    def is_deleting() -> bool:
        mark = bucket.head(DELETING)
        return bool(mark and aws_time() < mark["LastModified"].timestamp() + LONGEST_DELETING_SECONDS)

    if is_deleting():
        say("Waiting, as the stack is deleting old uploads.")
        while is_deleting():
            time.sleep(1)


def send(blobs: S3Store, uploads: list[Upload]) -> None:
    def send_file(item: tuple[str, Path]) -> None:
        digest, path = item
        if blobs.head(digest):
            return
        changed = RankyardError(f"{path} changed while it was being sent. Submit again once it is complete.")
        if hash_file(path) != digest:
            raise changed
        # Stopping the transfer leaves no object, where finishing it would store other bytes under this hash.
        before = path.stat().st_mtime_ns

        def require_unchanged(_: int) -> None:
            if path.stat().st_mtime_ns != before:
                raise changed

        try:
            key = blobs.prefix + digest
            blobs.client.upload_file(str(path), blobs.bucket, key, Callback=require_unchanged, Config=transfer_config())
        except S3UploadFailedError as error:  # It wraps S3's own error, which is the one that we can explain.
            raise error.__context__ or error from None

    def send_one(upload: Upload) -> None:
        if blobs.head(upload.sha256):
            return
        if upload.listed_size > MIB:
            say(f"Uploading {upload.what} (up to {show_bytes(upload.listed_size)}).")
        in_parallel(send_file, upload.files.items())
        blobs.write(upload.sha256, upload.content)

    in_parallel(send_one, uploads)
