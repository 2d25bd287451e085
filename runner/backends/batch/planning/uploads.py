"""Finds, hashes and measures what a Batch job takes along. Nothing is sent yet."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from botocore.exceptions import ClientError

from ....base.aws import Aws
from ....base.memo import once
from ....bundle import own_code
from ....contract.data.prepared import FOLDERS_DIGEST, Recipe, dump_folders
from ....contract.job.spec import Input
from ....contract.run.checkpoints import best_named_by, kind_of, whole_checkpoints
from ....contract.run.index import index_names, read_index
from ....contract.run.layout import METRICS
from ....contract.storage.files import path_within
from ....contract.storage.key_files import is_key_file
from ....contract.storage.listings import Listing, already_prepared, is_training_state, open_input
from ....contract.storage.stores import FolderStore, S3Store
from ....contract.text import some_of
from ....errors import RankyardError
from ....jobs.job import BuiltInJob, Job
from ....jobs.source import key_notices
from ....outputs import StackOutputs
from ...plan import Upload
from ...submission import Submission
from ..submitting.blobs import pack
from .disk import InputSize
from .uploaded import UploadedInput, read_uploaded

_File = TypeVar("_File")


@dataclass(frozen=True)
class Uploads:
    """What travels from this machine to the bucket."""

    code: Upload
    source: Upload | None = None
    inputs: dict[str, Upload] = field(default_factory=dict)
    resume: Upload | str | None = None  # A run from this machine, or the address of one in the bucket.
    sizes: dict[str, InputSize] = field(default_factory=dict)  # Of every input that could be listed, also in S3.
    notices: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # Of the source.

    @property
    def all(self) -> list[Upload]:
        prepared = {name: size.folders for name, size in self.sizes.items() if size.folders}
        lists = [Upload(FOLDERS_DIGEST + name, dump_folders(folders)) for name, folders in prepared.items()]
        everything = (self.code, self.source, *self.inputs.values(), *lists, self.resume)
        return [each for each in everything if isinstance(each, Upload)]


def find_uploads(submission: Submission, outputs: StackOutputs) -> Uploads:
    job, aws = submission.job, submission.target.aws
    notices, uploads, sizes = list[str](), {}, {}
    recipes = job.prepared if isinstance(job, BuiltInJob) else {}
    for name, given in job.all_inputs.items():
        listing: Listing | None
        if name in submission.awaited_inputs:
            continue
        if address := submission.uploaded_inputs.get(name):
            listing, uploads[name] = _pack_again(f"input {name}", address, aws)
        elif local := submission.local_inputs.get(name):
            files = _used(job, name, local.files(), notices)
            notices += key_notices(f"input {name}", local.key_files())
            listing, uploads[name] = pack(f"input {name}", files, local.single)
        elif (listing := _list_remote(aws, given)) is None:
            notices.append(f"You may not list {given}, so its size was not checked. The nodes read it with their role.")
            continue
        listing = Listing(_used(job, name, listing.files, notices), listing.single)
        sizes[name] = _measure(submission, outputs, listing, recipes.get(name))
    source = submission.source
    return Uploads(
        Upload("code", once("code", own_code)),
        Upload("source", source.content) if source else None,
        uploads,
        _resumed(submission),
        sizes,
        notices,
        source.left_out if source else [],
    )


def is_model(job: Job, name: str) -> bool:
    """Whether the job only loads a model from this input. What a user's own program reads of one is not known."""
    return isinstance(job, BuiltInJob) and name not in job.prepared


def _used(job: Job, name: str, files: dict[str, _File], notices: list[str]) -> dict[str, _File]:
    """An input's files without those that no node fetches, which are named in a notice."""
    if not is_model(job, name) or not (unused := list(filter(is_training_state, files))):
        return files
    notices.append(f"The model's state of training stays behind: {some_of(sorted(unused))}.")
    return {file: each for file, each in files.items() if not is_training_state(file)}


def _pack_again(what: str, address: str, aws: Aws) -> tuple[Listing, Upload]:
    """The same upload as before, which the bucket holds already."""
    if (content := read_uploaded(address, aws.client("s3"))) is None:
        raise RankyardError(f"The stored {what}, {address}, has been deleted. Give its files again.")
    listing = UploadedInput(address, content, aws.client("s3")).listing
    return listing, Upload(what, content, listed_size=listing.size)


def _list_remote(aws: Aws, address: str) -> Listing | None:
    try:
        return open_input(Input(address), aws.client("s3"))[1]
    except ClientError as error:
        if error.response["Error"]["Code"] == "NoSuchBucket":
            raise RankyardError(f"The bucket of {address} does not exist. Check its name.") from None
        if error.response["Error"]["Code"] != "AccessDenied":
            raise
        return None


def _measure(submission: Submission, outputs: StackOutputs, listing: Listing, recipe: str | None) -> InputSize:
    if recipe is None:
        return InputSize(listing.size)
    parsed = Recipe.from_json(recipe)
    choice = listing.choose(parsed)
    folders = listing.prepared_folders(choice, parsed)
    ready = already_prepared(folders, S3Store(f"s3://{outputs.bucket}/prepared", submission.target.aws.client("s3")))
    raw = {folders[source]: size for source, size in listing.source_sizes(choice).items() if source not in ready}
    return InputSize(
        raw=sum(raw.values()),
        prepared=sum(entry.size for files in ready.values() for entry in files.values()),
        largest_file=max(raw.values(), default=0),
        promised=sum(size for folder, size in raw.items() if any(folder in each.prepares for each in submission.after)),
        folders=tuple(folders.values()),
        unprepared=tuple(raw),
    )


def _resumed(submission: Submission) -> Upload | str | None:
    if not submission.resume:
        return None
    if (location := submission.resume.location).startswith("s3://"):
        return location
    store, names = FolderStore(Path(location)), []
    whole = list(whole_checkpoints(store))
    best = {best_named_by(store, each) for each in whole[:2] if kind_of(each.path) == "trainer"}
    for checkpoint in [*whole[:2], *(each for each in whole[2:] if each.path in best)]:  # With one to fall back on.
        names += [*checkpoint.manifests, *(checkpoint.folder + name for name in checkpoint.hashes)]
    if submission.job.restore == "all" and (index := read_index(store)):
        names += [*index_names(store)[0], *index.files]
    paths = {name: path_within(store.folder, name) for name in [*names, METRICS]}  # A job wrote the manifests.
    files = {name: path for name, path in paths.items() if path.is_file()}
    if keys := [name for name, path in files.items() if is_key_file(path)]:
        raise RankyardError(
            f"The checkpoints of run {submission.resume.id} hold key files, which never travel: {some_of(keys)}. "
            "Resume it on this machine until it has saved two more, as new checkpoints are stored without them."
        )
    return pack("checkpoint", files, single=False)[1]
