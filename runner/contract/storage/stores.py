"""Named files in a folder or under an S3 prefix, so that a run is handled alike in both."""

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from ...errors import RankyardError
from .files import DISPLACED_SUFFIX, Entry, draft_of, make_room, replacing, scan, sha256_of
from .transfers import download, transfer_config

_LOST_THE_RACE = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_MOST_DELETED_AT_ONCE = 1000
WORK = ".rankyard"  # What a run on this machine needs only while it runs.


class ReadOnlyStore(ABC):
    """Files by name. A name uses slashes, as an S3 key does."""

    @abstractmethod
    def list(self, prefix: str = "") -> dict[str, Entry]:
        """The files under a prefix, which is empty or ends in a slash."""

    @abstractmethod
    def open(self, name: str, start: int = 0) -> BinaryIO | None:
        """The file from byte `start` on, or None if there is no such file."""

    @abstractmethod
    def get(self, name: str, path: Path) -> None:
        """Copy a file of the store to a path on this machine."""

    def read(self, name: str) -> bytes | None:
        if (file := self.open(name)) is None:
            return None
        with contextlib.closing(file):
            return file.read()


class Store(ReadOnlyStore):
    """Files by name, which can also be written."""

    address: str  # A path, or an s3:// prefix.
    fence: Callable[[], None] | None = None  # Called before each plain change, to stop a writer that was replaced.

    def _check_fence(self) -> None:
        if self.fence:
            self.fence()

    @abstractmethod
    def read_with_version(self, name: str) -> tuple[bytes | None, str | None]:
        """The file, and the version that `write_if` takes. Both are None if there is no such file."""

    @abstractmethod
    def write_if(self, name: str, content: bytes, version: str | None) -> bool:
        """Write the file only if it is still at this version, or with None is still missing. Says whether it did."""

    @abstractmethod
    def put(self, name: str, path: Path, sha256: str) -> None:
        """Copy a file on this machine into the store."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def delete(self, name: str) -> None: ...

    def delete_many(self, names: Sequence[str]) -> None:
        for name in names:
            self.delete(name)

    @abstractmethod
    def sha256(self, name: str) -> str | None:
        """The content's hash. None if there is no such file, or its hash is not known."""


class FolderStore(Store):
    def __init__(self, folder: Path) -> None:
        self.folder, self.address = folder, str(folder)

    def list(self, prefix: str = "") -> dict[str, Entry]:
        tree = scan(self.folder / prefix, lambda name, _: prefix + name != f"{WORK}/")  # The nodes' workspaces.
        return {prefix + name: entry for name, entry in tree.files.items()}

    def _path(self, name: str) -> Path:
        path = self.folder / name
        return path.with_name(path.name + DISPLACED_SUFFIX) if path.is_dir() and not path.is_symlink() else path

    def open(self, name: str, start: int = 0) -> BinaryIO | None:
        try:
            file = (self.folder / name).open("rb")
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None
        file.seek(start)
        return file

    def get(self, name: str, path: Path) -> None:
        with replacing(path) as draft:
            shutil.copyfile(self._path(name), draft)

    def read_with_version(self, name: str) -> tuple[bytes | None, str | None]:
        content = self.read(name)
        return content, None if content is None else hashlib.sha256(content).hexdigest()

    def write_if(self, name: str, content: bytes, version: str | None) -> bool:
        path = self.folder / name
        with draft_of(path) as draft, contextlib.suppress(FileExistsError, FileNotFoundError):
            draft.write_bytes(content)
            if version is None:
                os.link(draft, path)
                return True
            with path.open("r+b") as held:
                fcntl.flock(held, fcntl.LOCK_EX)
                is_current = os.path.samestat(os.fstat(held.fileno()), path.stat())
                if is_current and hashlib.sha256(held.read()).hexdigest() == version:
                    draft.replace(path)
                    return True
        return False

    def put(self, name: str, path: Path, sha256: str) -> None:
        self._check_fence()
        with replacing(make_room(self.folder, name)) as draft:
            shutil.copyfile(path, draft)

    def write(self, name: str, content: bytes) -> None:
        self._check_fence()
        with replacing(self.folder / name) as draft:
            draft.write_bytes(content)

    def delete(self, name: str) -> None:
        self._check_fence()
        self._path(name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for parent in list(Path(name).parents)[:-1]:  # As in S3, a folder goes with its last file.
                (self.folder / parent).rmdir()

    def sha256(self, name: str) -> str | None:
        return sha256_of(path) if (path := self._path(name)).is_file() else None


@functools.cache
def node_client(service: str, region: str | None = None) -> Any:
    import boto3  # Only now, as a run on this machine seldom needs it.
    from botocore.config import Config

    with_retries = Config(
        retries={"mode": "standard", "total_max_attempts": 6}, connect_timeout=10, max_pool_connections=64
    )
    make: Any = boto3.Session().client
    return make(service, region, config=with_retries)


class S3Store(Store):
    def __init__(self, address: str, client: Any = None) -> None:
        self.address = address
        self.bucket, _, prefix = address.removeprefix("s3://").partition("/")
        self.prefix = prefix.rstrip("/") + "/" if prefix else ""
        self.client = client or node_client("s3")

    def _object(self, name: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + name}

    def list(self, prefix: str = "") -> dict[str, Entry]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=self.prefix + prefix)
        return self._entries(pages)

    def list_if_few(self, prefix: str) -> dict[str, Entry] | None:
        """The listing, or None if it would take more than one call."""
        page = self.client.list_objects_v2(Bucket=self.bucket, Prefix=self.prefix + prefix)
        return None if page["IsTruncated"] else self._entries([page])

    def _entries(self, pages: Iterable[Any]) -> dict[str, Entry]:
        found = (item for page in pages for item in page.get("Contents", []) if not item["Key"].endswith("/"))
        return {item["Key"][len(self.prefix) :]: Entry(item["Size"], item["ETag"]) for item in found}

    def head(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(self.client.head_object(**self._object(name)))
        except self.client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] != "404":
                raise
            return None

    def open(self, name: str, start: int = 0) -> BinaryIO | None:
        part = {"Range": f"bytes={start}-"} if start else {}
        try:
            body: BinaryIO = self.client.get_object(**self._object(name), **part)["Body"]
        except (self.client.exceptions.NoSuchKey, self.client.exceptions.NoSuchBucket):
            return None
        return body

    def get(self, name: str, path: Path) -> None:
        with replacing(path) as draft:
            download(self.client, self.bucket, self.prefix + name, draft)

    def read_with_version(self, name: str) -> tuple[bytes | None, str | None]:
        try:
            reply = self.client.get_object(**self._object(name))
        except self.client.exceptions.NoSuchKey:
            return None, None
        with contextlib.closing(reply["Body"]) as body:
            return body.read(), reply["ETag"]

    def write_if(self, name: str, content: bytes, version: str | None) -> bool:
        if "IfMatch" not in self.client.meta.service_model.operation_model("PutObject").input_shape.members:
            raise RankyardError("This boto3 has no conditional writes. Install 1.36 or later, in the image too.")
        try:
            self._put_object(name, content, **({"IfMatch": version} if version else {"IfNoneMatch": "*"}))
        except self.client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] not in _LOST_THE_RACE:
                raise
            return False
        return True

    def _put_object(self, name: str, content: bytes, **condition: str) -> None:
        digest = hashlib.sha256(content).hexdigest()
        self.client.put_object(Body=content, Metadata={"sha256": digest}, **self._object(name), **condition)

    def put(self, name: str, path: Path, sha256: str) -> None:
        self._check_fence()
        extra = {"Metadata": {"sha256": sha256}}
        self.client.upload_file(Filename=str(path), ExtraArgs=extra, Config=transfer_config(), **self._object(name))

    def write(self, name: str, content: bytes) -> None:
        self._check_fence()
        self._put_object(name, content)

    def delete(self, name: str) -> None:
        self._check_fence()
        self.client.delete_object(**self._object(name))

    def delete_many(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), _MOST_DELETED_AT_ONCE):
            self._check_fence()
            keys = [{"Key": self.prefix + name} for name in names[start : start + _MOST_DELETED_AT_ONCE]]
            reply = self.client.delete_objects(Bucket=self.bucket, Delete={"Objects": keys, "Quiet": True})
            for error in reply.get("Errors", []):  # The call itself succeeds even if every one is refused.
                raise self.client.exceptions.ClientError({"Error": error}, "DeleteObjects")

    def sha256(self, name: str) -> str | None:
        digest: str | None = (self.head(name) or {}).get("Metadata", {}).get("sha256")
        return digest


def is_transient(error: BaseException | None) -> bool:
    """Whether a call to AWS failed in a way that may pass: throttling, a fault on its side, or the network."""
    if error is None or "botocore" not in sys.modules:
        return False
    from botocore import exceptions

    if isinstance(error, exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = error.response.get("Error", {}).get("Code", "")
        return status >= 500 or status == 429 or code.startswith(("Throttling", "RequestTimeout"))
    lost = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
    # boto3's transfers wrap the error of the call.
    cause = getattr(error, "last_exception", None) or error.__cause__ or error.__context__
    return isinstance(error, lost) or is_transient(cause)


def open_store(address: str, client: Any = None) -> Store:
    return S3Store(address, client) if address.startswith("s3://") else FolderStore(Path(address))


def store_holding(address: str, client: Any = None) -> tuple[Store, str]:
    """The folder of a file's address, and the file's name in it."""
    folder, _, name = address.rpartition("/")
    return open_store(folder, client), name


def read_address(address: str) -> bytes:
    folder, name = store_holding(address)
    if (content := folder.read(name)) is None:
        raise RankyardError(f"{address} does not exist. Submit the job again.")
    return content
