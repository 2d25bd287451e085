"""Finds the inputs of a run that is resumed or repeated, perhaps by someone who does not have its submitter's files."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..backends.batch.planning.uploaded import UploadedInput, read_uploaded
from ..base.folders import cache_folder
from ..base.memo import once
from ..base.terminal import say
from ..contract.run.layout import STORED_SOURCE
from ..contract.storage.archives import unpack
from ..contract.storage.files import path_within
from ..contract.storage.stores import S3Store
from ..contract.system.threads import in_parallel
from ..contract.text import show_bytes
from ..errors import RankyardError
from ..jobs.hashes import CONTENT_DIGEST, content_digest, hash_file
from ..jobs.inputs import local_input
from ..jobs.job import Job
from ..jobs.source import packed_source, source_files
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
        given: str | None = self._run.record.inputs.get(role)
        if not given or given.startswith("s3://") or any(run_id in given for run_id in self._run.record.after):
            return given
        if (stored := self.stored(role)) is None:
            try:
                found = local_input(role, given)
            except RankyardError as error:
                raise self._missing(given, self._flag(role)) from error
            if (had := self._run.record.digests.get(CONTENT_DIGEST + role)) and had != content_digest(found):
                say(f"warning: {given} has changed since run {self._run.id}, which on this machine kept no copy of it.")
            return given
        if self._stack and self._stack.bucket == self._bucket:
            say(f"Using the copy of {self._flag(role)} that run {self._run.id} stored.")
            self.uploaded[role] = stored
            return given
        return given if _holds(given, stored) else str(self._fetch(role, stored))

    def source(self, its_flag: str) -> str | None:
        """A folder with the code that it had: the one that it was given, unless that has changed or gone."""
        run = self._run
        if not (given := run.record.job["source"]):
            return None
        if (packed := blob[1] if (blob := self._blob("source")) else run.read(STORED_SOURCE)) is None:
            if not os.path.isdir(given):
                raise self._missing(given, its_flag)
            say(f"warning: Run {run.id} kept no copy of its code, so {given} is used as it is now.")
            return str(given)
        if once(("unchanged", run.id), lambda: _packs_as(run, packed)):
            return str(given)
        say(f"Using the copy of {its_flag} that run {run.id} stored. For edited code, give that flag.")
        folder = cache_folder() / "sources" / hashlib.sha256(packed).hexdigest()
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
                unpack(packed, Path(draft, "source"))
                # All of it travelled once, also what only git's tracking let past .gitignore.
                if source_files(Path(draft, "source")).ignored:
                    for path in list(Path(draft).rglob(".gitignore")):
                        path.unlink()
                Path(draft, "source").rename(folder)
        return str(folder)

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


def _packs_as(run: Run, content: bytes) -> bool:
    had = {key: run.record.job[key] for key in ("source", "artifacts", "mounts") if key in run.record.job}
    try:
        packed = packed_source(Job(command=["?"], **had))
    except (RankyardError, OSError):
        return False
    return packed is not None and packed.content == content


def _has_hash(path: Path, digest: str) -> bool:
    return path.is_file() and hash_file(path) == digest


def _holds(given: str, stored: UploadedInput) -> bool:
    """Whether a path on this machine has the very files that were stored."""
    try:
        files, listed = local_input("input", given).files(), stored.listing.files
    except RankyardError:
        return False
    return files.keys() == listed.keys() and all(_has_hash(files[name], listed[name].version) for name in files)
