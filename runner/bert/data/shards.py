"""A prepared source: a folder of arrays that training reads through memory maps.

meta.json      the format, the tokens' type and number, and the facts of how the source was read
tokens.bin     the tokens of all sequences, end to end; for masked LM, each text is followed by a separator
sequences.bin  where each sequence lies in tokens.bin
labels.bin     each row's labels, numbered in the order in which this source first has them
places.bin     the tokens at which words are tagged
rows.bin       where each row's sequences, labels and places start, and its score; then one entry for the ends
keys.bin       a hash of each row's text, by which repeats are known
teacher.bin    a teacher's score for each sequence, if the rows have any
texts.jsonl    each row's line and texts
corpus.jsonl   each document of a BEIR folder
DONE           the hashes of the others, written last

Masked LM needs only the tokens. Rows to predict need only the texts, as they are tokenised as the server does it.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...contract.data.prepared import PREPARED_MARKER
from ..reading.report import Row
from .encoding import EncodedRow, Place, Tokens
from .facts import SourceFacts
from .mapping import map_array

SEQUENCE = np.dtype([("start", "<i8"), ("length", "<i4"), ("first", "<i4")])
SCORE = np.dtype("<f4")
KEY = np.dtype("<u8")
LABEL = np.dtype("<i4")
PLACE = np.dtype([("sequence", "<i4"), ("position", "<i4"), ("word", "<i4")])
ROW = np.dtype([("sequences", "<i8"), ("labels", "<i8"), ("places", "<i8"), ("score", "<f8")])


@dataclass(frozen=True)
class Shard:
    folder: Path
    dtype: str
    token_count: int
    facts: SourceFacts

    @classmethod
    def open(cls, folder: Path, name: str) -> "Shard":
        meta = json.loads((folder / "meta.json").read_text())
        return cls(folder, meta["dtype"], meta["tokens"], SourceFacts.from_values(meta["facts"], name))

    @property
    def tokens(self) -> NDArray[Any]:
        return _mapped(self.folder, "tokens.bin", self.dtype)

    @property
    def text_keys(self) -> NDArray[np.uint64]:
        return _mapped(self.folder, "keys.bin", KEY)

    @cached_property
    def label_names(self) -> list[str]:
        return list(self.facts.labels)

    def label_numbers(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """All rows' labels as indices of `label_names`, and where each row's labels start, with the end."""
        labels = _mapped(self.folder, "labels.bin", LABEL) if self.facts.labels else np.empty(0, LABEL)
        return labels, _mapped(self.folder, "rows.bin", ROW)["labels"]

    def content_hashes(self) -> list[str]:
        """Of what its rows say, however long a row may be. Packed text has only tokens."""
        hashes = json.loads((self.folder / PREPARED_MARKER).read_bytes())
        if "rows.bin" not in hashes:
            return [hashes.get("tokens.bin") or hashes["texts.jsonl"]]
        scores = hashlib.sha256(_mapped(self.folder, "rows.bin", ROW)["score"].tobytes()).hexdigest()
        return [hashes["texts.jsonl"], hashes.get("labels.bin", ""), scores, *self.label_names]

    @cached_property
    def _has_teacher(self) -> bool:
        return (self.folder / "teacher.bin").exists()

    def row(self, number: int) -> EncodedRow:
        starts, ends = _mapped(self.folder, "rows.bin", ROW)[number : number + 2].tolist()
        sequences, labels, places = (slice(start, end) for start, end in zip(starts[:3], ends[:3], strict=True))
        tokens = self.tokens
        return EncodedRow(
            sequences=[
                Tokens(tokens[start : start + length], first)
                for start, length, first in self._items("sequences.bin", SEQUENCE, sequences)
            ],
            labels=[self.label_names[label] for label in self._items("labels.bin", LABEL, labels)],
            score=starts[3],
            teacher=self._items("teacher.bin", SCORE, sequences)[1:] if self._has_teacher else (),
            places=[Place(*place) for place in self._items("places.bin", PLACE, places)],
        )

    def tokens_of(self, numbers: NDArray[Any]) -> list[NDArray[Any]]:
        """Those of each of these rows, with all its sequences end to end."""
        starts, sequences = _mapped(self.folder, "rows.bin", ROW), _mapped(self.folder, "sequences.bin", SEQUENCE)
        first, last = sequences[starts["sequences"][numbers]], sequences[starts["sequences"][numbers + 1] - 1]
        tokens, ends = self.tokens, last["start"] + last["length"]
        return [tokens[start:end] for start, end in zip(first["start"].tolist(), ends.tolist(), strict=True)]

    def _items(self, name: str, dtype: np.dtype[Any], part: slice) -> list[Any]:
        if part.start == part.stop:
            return []
        return list(_mapped(self.folder, name, dtype)[part].tolist())

    def text_lines(self) -> Iterator[str]:
        """Each row as a line of JSON, for `parse_text_line`. A rank parses only its own rows."""
        with (self.folder / "texts.jsonl").open() as file:
            yield from file

    @cached_property
    def texts(self) -> "Lines":
        return Lines(self.folder / "texts.jsonl")

    @cached_property
    def corpus(self) -> "Lines | None":
        return Lines(path) if (path := self.folder / "corpus.jsonl").exists() else None

    def parse_text_line(self, line: str) -> Row:
        return Row(**{"file": self.facts.name} | json.loads(line))


class Lines:
    """A file's lines by their numbers. Only where each starts is held."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self._starts = np.fromiter(accumulate(map(len, file), initial=0), np.int64)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, number: int) -> str:
        with self._path.open("rb", buffering=0) as file:
            file.seek(self._starts[number])
            return file.read(self._starts[number + 1] - self._starts[number]).decode()


def forget_maps() -> None:
    """Call before a shard is written again, or its old files would still be read."""
    _mapped.cache_clear()


@lru_cache(maxsize=32_768)  # Half of the maps that Linux allows a process by default.
def _mapped(folder: Path, name: str, dtype: Any) -> NDArray[Any]:
    return map_array(folder / name, dtype)
