"""How an input is to be prepared, and the mark that ends a folder of prepared data.

In a bucket, each source's prepared data is in prepared/RECIPE/SOURCE/NAME/, where the first two are hashes.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ..storage.files import replacing, sha256_of

PREPARED_MARKER = "DONE"
# In a run's digests, each before an input's name: its recipe's folder, and the blob that lists its sources' folders.
RECIPE_DIGEST = "prepared "
FOLDERS_DIGEST = "folders of prepared "


class Recipe(NamedTuple):
    task: str
    split: str  # With the task, it chooses the files.
    key: str  # All that a file's prepared data depends on, besides the file.

    @property
    def folder(self) -> str:
        return hashlib.sha256(self.key.encode()).hexdigest()

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str) -> "Recipe":
        return cls(**json.loads(text))


def dump_folders(folders: Iterable[str]) -> bytes:
    """The blob that lists an input's folders, each as RECIPE/SOURCE. There may be too many for the run's record."""
    return "\n".join(sorted(folders)).encode()


def parse_folders(content: bytes) -> set[str]:
    return set(content.decode().split())


def seal(folder: Path) -> None:
    """Write the mark. It holds the files' hashes, so that later damage shows."""
    hashes = {path.name: sha256_of(path) for path in sorted(folder.iterdir())}
    with replacing(folder / PREPARED_MARKER) as draft:
        draft.write_text(json.dumps(hashes))


def is_intact(folder: Path, hash_of: Callable[[Path], str] = sha256_of) -> bool:
    """Whether the folder is sealed, and its files are still as they were then."""
    try:
        hashes = json.loads((folder / PREPARED_MARKER).read_bytes())
        return all(hash_of(folder / name) == digest for name, digest in hashes.items())
    except (FileNotFoundError, ValueError):
        return False
