"""Finds the inputs of a run that is resumed or repeated, perhaps by someone who does not have its submitter's files."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..backends.batch.planning.uploaded import UploadedInput, read_uploaded
from ..base.folders import cache_folder
from ..base.memo import once
from ..base.terminal import say
from ..contract.storage.archives import unpack
from ..contract.storage.files import path_within
from ..contract.storage.stores import S3Store
from ..contract.system.threads import in_parallel
from ..contract.text import show_bytes
from ..errors import RankyardError
from ..jobs.hashes import hash_file
from ..jobs.inputs import local_input
from ..target import Target
from .run import Run


class StoredInputs:
    """A run on a stack left its inputs in the bucket. One on a machine left only their paths."""

    def __init__(self, run: Run, target: Target, flag: Callable[[str], str]) -> None:
        """`flag` says how the user would give an input anew."""
        self._run, self._flag = run, flag
        self._stack = target.batch_stack
        self._bucket: str | None = None
        self._client: Any = None
        if isinstance(run.store, S3Store):
            self._bucket, self._client = run.store.bucket, run.store.client
        elif self._stack and run.record.stack == f"{self._stack.project}/{self._stack.stack}":  # A downloaded copy.
            self._bucket, self._client = self._stack.bucket, target.aws.client("s3")
        self.uploaded: dict[str, UploadedInput] = {}  # Those that `place` found in the bucket that the job will use.

    def place(self, role: str) -> str | None:
        """What to give as this input. Its files are there, unless the input is then among `uploaded`."""
        given: str | None = self._run.record.job["inputs"].get(role)
        if not given or given.startswith("s3://") or any(run_id in given for run_id in self._run.record.after):
            return given
        if (stored := self.stored(role)) is None:
            try:
                local_input(role, given)
            except RankyardError as error:
                raise self._missing(given, self._flag(role)) from error
            return given
        if self._stack and self._stack.bucket == self._bucket:
            say(f"Using the copy of {self._flag(role)} that run {self._run.id} stored.")
            self.uploaded[role] = stored
            return given
        return given if _holds(given, stored) else str(self._fetch(role, stored))

    def source(self, its_flag: str) -> str | None:
        """The folder of its code. It must not be written to, unless it is the one that the run was given."""
        given: str | None = self._run.record.job["source"]
        if not given:
            return None
        if (blob := self._blob("source")) is None:
            if not os.path.isdir(given):
                raise self._missing(given, its_flag)
            return given
        address, content = blob
        say(f"Using the copy of {its_flag} that run {self._run.id} stored. For edited code, give that flag.")
        folder = cache_folder() / "sources" / address.rpartition("/")[2]
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
                unpack(content, Path(draft, "source"))
                Path(draft, "source").rename(folder)
        return str(folder)

    def packed_source(self) -> bytes | None:
        return blob[1] if (blob := self._blob("source")) else None

    def _blob(self, what: str) -> tuple[str, bytes] | None:
        if not self._bucket or what not in self._run.record.digests:
            return None
        address = f"s3://{self._bucket}/blobs/{self._run.record.digests[what]}"
        content = once(("blob", address), lambda: read_uploaded(address, self._client))
        return None if content is None else (address, content)

    def stored(self, role: str) -> UploadedInput | None:
        blob = self._blob(f"input {role}")
        return UploadedInput(*blob, self._client) if blob else None

    def _fetch(self, role: str, stored: UploadedInput) -> Path:
        folder, names = cache_folder() / "inputs" / stored.address.rpartition("/")[2], stored.listing.files
        size = show_bytes(stored.listing.size)
        say(f"Using the copy of {self._flag(role)} that run {self._run.id} stored ({size}), fetched to {folder}.")
        wanted = [name for name in names if not _has_hash(path_within(folder, name), names[name].version)]
        in_parallel(lambda name: stored.get(name, folder / name), wanted)
        return folder / next(iter(names)) if stored.listing.single else folder

    def _missing(self, given: str, its_flag: str) -> RankyardError:
        return RankyardError(
            f"Run {self._run.id} had {its_flag} {given}, but that is not on this machine, and no stored copy was "
            f"found. Give the same files with {its_flag}."
        )


def _has_hash(path: Path, digest: str) -> bool:
    return path.is_file() and hash_file(path) == digest


def _holds(given: str, stored: UploadedInput) -> bool:
    """Whether a path on this machine has the very files that were stored."""
    try:
        files, listed = local_input("input", given).files(), stored.listing.files
    except RankyardError:
        return False
    return files.keys() == listed.keys() and all(_has_hash(files[name], listed[name].version) for name in files)
