"""Which files an input in S3 stands for, and which of them the bucket already holds prepared."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, BinaryIO

from ...errors import RankyardError
from ..control.sweeps import with_winner
from ..data.file_selection import FileChoice, choose_files, is_hidden
from ..data.prepared import PREPARED_MARKER, Recipe
from ..job.spec import Input
from ..records import decode
from ..system.threads import in_parallel
from .files import Entry, sha256_of
from .stores import ReadOnlyStore, S3Store, read_address

WILDCARD = re.compile(r"[*?[]")
# What our trainer and Hugging Face's keep in a checkpoint only to go on training. It is larger than the model.
_TRAINING_STATE = re.compile(r"optimizer([-_./].*)?|best\.safetensors")


@dataclass(frozen=True)
class Listing:
    """An input's files, by their names within it."""

    files: dict[str, Entry]
    single: bool  # The input is one file rather than a folder.

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.files.values())

    def to_json(self) -> bytes:
        return json.dumps({"files": self.files, "single": self.single}, sort_keys=True).encode()

    @classmethod
    def from_json(cls, content: bytes) -> "Listing":
        return decode(cls, content, "The list of an input's files")

    def data_only(self) -> "Listing":
        """Without the hidden files and _SUCCESS marks that other tools leave beside data."""
        kept = {name: entry for name, entry in self.files.items() if not is_hidden(name)}
        return self if self.single else Listing(kept, single=False)

    def choose(self, recipe: Recipe) -> FileChoice:
        return choose_files(self.files, task=recipe.task, split=recipe.split, single=self.single)

    def source_sizes(self, choice: FileChoice) -> dict[str, int]:
        return {source: sum(self.files[name].size for name in names) for source, names in choice.sources.items()}

    def prepared_folders(self, choice: FileChoice, recipe: Recipe) -> dict[str, str]:
        """Each source's folder under prepared/. It depends on no other source, so adding one changes none."""
        folders, parent = {}, recipe.folder
        for source, names in choice.sources.items():
            key = json.dumps([source, [(name, *self.files[name]) for name in names]])
            folders[source] = f"{parent}/{hashlib.sha256(key.encode()).hexdigest()}"
        return folders


def is_training_state(name: str) -> bool:
    """Whether a file in a model's folder has no part in loading the model."""
    return bool(_TRAINING_STATE.fullmatch(name))


def require_hash(address: str, found: str) -> None:
    if not address.endswith(f"/{found}"):
        raise RankyardError(f"{address} does not match the hash that names it. Delete it, and submit again.")


def read_blob(address: str) -> bytes:
    content = read_address(address)
    require_hash(address, hashlib.sha256(content).hexdigest())
    return content


class ListedBlobs(ReadOnlyStore):
    """Files that the client uploaded. Each one's version is its hash, and so its name among the blobs."""

    def __init__(self, address: str) -> None:
        self.listing = Listing.from_json(read_blob(address))
        self._blobs = S3Store(address.rpartition("/")[0])

    def list(self, prefix: str = "") -> dict[str, Entry]:
        return {name: entry for name, entry in self.listing.files.items() if name.startswith(prefix)}

    def open(self, name: str, start: int = 0) -> BinaryIO | None:
        entry = self.listing.files.get(name)
        return self._blobs.open(entry.version, start) if entry else None

    def get(self, name: str, path: Path) -> None:
        self._blobs.get(digest := self.listing.files[name].version, path)
        require_hash(f"s3://{self._blobs.bucket}/{self._blobs.prefix}{digest}", sha256_of(path))


def open_input(given: Input, client: Any = None) -> tuple[ReadOnlyStore, Listing]:
    if given.listed:
        blobs = ListedBlobs(given.address)
        return blobs, blobs.listing
    given = Input(with_winner(given.address, client))
    wildcard = WILDCARD.search(given.address)
    parent, _, last = given.address[: wildcard.start() if wildcard else None].rpartition("/")
    if not wildcard and last and parent != "s3:/":
        beside = S3Store(parent, client)
        if (entry := _object_entry(beside, last)) is not None:
            return beside, Listing({last: entry}, single=True)
    store = S3Store(parent if wildcard else given.address, client)
    files = store.list(last if wildcard else "")
    if wildcard:
        pattern = given.address[len(parent) + 1 :].split("/")
        files = {name: entry for name, entry in files.items() if matches_glob(name.split("/"), pattern)}
    if not files:
        raise RankyardError(f"There is nothing at {given.address}. Check the bucket, the key and their case.")
    return store, Listing(files, single=False)


def _object_entry(store: S3Store, name: str) -> Entry | None:
    try:
        head = store.head(name)
    except store.client.exceptions.ClientError as error:
        # A grant of data/* says 403 for the key "data". If it really is denied, listing it will say so.
        if error.response["Error"]["Code"] != "403":
            raise
        return None
    return Entry(head["ContentLength"], head["ETag"]) if head else None


def matches_glob(steps: list[str], pattern: list[str]) -> bool:
    """As in a shell, * stays within one folder and ** crosses any number."""
    if not steps or not pattern:
        return not steps and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or matches_glob(steps, pattern[1:]) or matches_glob(steps[1:], pattern)
    return fnmatchcase(steps[0], pattern[0]) and matches_glob(steps[1:], pattern[1:])


def already_prepared(folders: Mapping[str, str], cache: S3Store) -> dict[str, dict[str, Entry]]:
    """The prepared files of each source that is prepared in full."""
    held: dict[str, dict[str, Entry]] = defaultdict(dict)
    for listed in _list_around(folders.values(), cache):
        for name, entry in listed.items():
            folder, _, file = name.rpartition("/")
            held[folder][file] = entry
    found = {source: held[f"{folder}/{source}"] for source, folder in folders.items()}
    return {source: files for source, files in found.items() if PREPARED_MARKER in files}


def _list_around(folders: Collection[str], cache: S3Store) -> Iterator[dict[str, Entry]]:
    """Listings that cover these folders. Other inputs with the same recipe lie beside them, and may be far larger."""
    for recipe in {folder.partition("/")[0] + "/" for folder in folders}:  # An input has one, unless it has no source.
        if (listed := cache.list_if_few(recipe)) is not None:
            yield listed
        else:  # Up to 16 at once, by the first digit of each source's hash.
            yield from in_parallel(cache.list, {folder[: len(recipe) + 1] for folder in folders})


def share_of(sizes: dict[str, int], node: int, nodes: int) -> set[str]:
    """One node's sources, when all nodes divide them evenly by size."""
    loads, mine = [0] * nodes, set()
    for name, size in sorted(sizes.items(), key=lambda item: (-item[1], item[0])):
        lightest = loads.index(min(loads))
        loads[lightest] += size
        if lightest == node:
            mine.add(name)
    return mine
