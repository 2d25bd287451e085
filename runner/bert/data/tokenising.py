"""Writes the shard of one source, in the form that `shards` describes."""

import hashlib
import json
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...contract.data.prepared import seal
from ...errors import RankyardError
from ..reading.beir import texts_by_id
from ..reading.context import ReadContext
from ..reading.files import Source
from ..reading.report import Reading, Row
from ..reading.rows import read_rows
from ..settings import PREPARED_FORMAT, Settings
from ..tasks.task import Task
from .encoding import EncodedRow, Place
from .facts import SourceFacts
from .shards import LABEL, PLACE, ROW, SCORE, SEQUENCE, forget_maps
from .vocabulary import Vocabulary

_CHUNK_CHARACTERS = 500_000
_CHUNKS_IN_FLIGHT = 3
_SHOWN_CHARACTERS = 500  # Of a labelled text, which is kept only to show the worst mistakes.

_Result = TypeVar("_Result")


class _ShardWriter:
    """Appends to a shard's files, and counts the items in each."""

    def __init__(self, folder: Path, dtype: str, closing: ExitStack) -> None:
        self._folder, self._dtype, self._closing = folder, dtype, closing
        self._files: dict[str, BinaryIO] = {}
        self._label_numbers: dict[str, int] = {}
        self.tokens = self._sequences = self._labels = self._places = 0

    def _write(self, name: str, content: bytes) -> None:
        if name not in self._files:
            self._files[name] = self._closing.enter_context((self._folder / name).open("wb"))
        self._files[name].write(content)

    def add_tokens(self, tokens: NDArray[Any]) -> None:
        self._write("tokens.bin", tokens.tobytes())
        self.tokens += len(tokens)

    def add_texts(self, rows: list[Row], most_characters: int | None) -> None:
        for row in rows:
            fields: dict[str, Any] = {"line": row.line, "text": row.text[:most_characters]}
            optional: dict[str, Any] = {
                "pair": row.pair and row.pair[:most_characters],
                "kept": row.kept,
                "file": row.file,
            }
            optional |= {"negatives": row.negatives or None, "grade": row.grade, "judged": row.judged}
            fields |= {name: value for name, value in optional.items() if value is not None}
            self._write("texts.jsonl", json.dumps(fields).encode() + b"\n")

    def add_document(self, text: str) -> None:
        self._write("corpus.jsonl", json.dumps(text).encode() + b"\n")

    def add_keys(self, texts: Iterable[str]) -> None:
        """Texts that differ only in case, spacing or the form of their letters count as one."""
        plain = (" ".join(unicodedata.normalize("NFKC", text).casefold().split()) for text in texts)
        self._write("keys.bin", b"".join(hashlib.blake2b(each.encode(), digest_size=8).digest() for each in plain))

    def add_rows(self, rows: list[EncodedRow]) -> None:
        table, sequences, labels = [], [], []
        places: list[Place] = []
        start = self.tokens
        for row in rows:
            table.append((self._sequences, self._labels, self._places, row.score))
            for ids, first in row.sequences:
                sequences.append((start, len(ids), first))
                start += len(ids)
            labels += [self._label_numbers.setdefault(name, len(self._label_numbers)) for name in row.labels]
            places += row.places
            self._sequences += len(row.sequences)
            self._labels += len(row.labels)
            self._places += len(row.places)
        every_token = chain.from_iterable(ids for row in rows for ids, _ in row.sequences)
        self.add_tokens(np.fromiter(every_token, self._dtype))
        self._write("sequences.bin", np.array(sequences, SEQUENCE).tobytes())
        self._write("labels.bin", np.array(labels, LABEL).tobytes())
        self._write("places.bin", np.array(places, PLACE).tobytes())
        self._write("rows.bin", np.array(table, ROW).tobytes())
        if scores := [score for row in rows if row.teacher for score in (0, *row.teacher)]:
            self._write("teacher.bin", np.array(scores, SCORE).tobytes())

    def end_rows(self) -> None:
        self._write("rows.bin", np.array([(self._sequences, self._labels, self._places, 0)], ROW).tobytes())


def write_shard(
    source: Source,
    folder: Path,
    task: Task,
    vocabulary: Vocabulary,
    settings: Settings,
    progress: Callable[[int], object],
) -> None:
    """Tokenise one source on all cores, holding only a few chunks of it at a time."""
    forget_maps()
    for left_over in folder.iterdir():
        left_over.unlink()
    dtype = "<u2" if vocabulary.size <= 2**16 else "<u4"
    facts = SourceFacts(source.name, Reading())
    chunks = _chunks(read_rows(source, settings, facts.reading), progress)

    def pack(rows: list[Row]) -> NDArray[Any]:
        encodings = vocabulary.tokenize([text for row in rows for text in (row.text, row.pair) if text])
        separated = ([*encoding.ids, vocabulary.sep_id] for encoding in encodings if len(encoding))
        return np.fromiter(chain.from_iterable(separated), dtype)

    with ExitStack() as closing:
        writer = _ShardWriter(folder, dtype, closing)
        if settings.task == "predict":
            for rows in chunks:
                writer.add_texts(rows, None)
        elif task.packs_text:
            for _, tokens in _parallel_map(pack, chunks):
                writer.add_tokens(tokens)
            if not writer.tokens:
                raise RankyardError(f"{source.name} has nothing that the tokenizer can read. Fill it, or leave it out.")
        else:
            for rows, encoded in _parallel_map(lambda rows: task.encode(vocabulary, rows, settings.max_length), chunks):
                facts.count(rows, encoded, vocabulary)
                writer.add_texts(rows, None if task.searches else _SHOWN_CHARACTERS)
                writer.add_keys(map(task.identity, rows))
                writer.add_rows(encoded)
            writer.end_rows()
        if source.is_beir:
            for _, document, _ in texts_by_id(source.files[0], ReadContext(source.files[0], settings, Reading())):
                writer.add_document(document)
    nameless = asdict(replace(facts, name=""))  # A copy of the file under another name shares this shard.
    meta = {"format": PREPARED_FORMAT, "dtype": dtype, "tokens": writer.tokens, "facts": nameless}
    (folder / "meta.json").write_text(json.dumps(meta))
    seal(folder)


def _chunks(rows: Iterable[Row], progress: Callable[[int], object]) -> Iterator[list[Row]]:
    chunk, size = [], 0
    for count, row in enumerate(rows, 1):
        chunk.append(row)
        size += len(row.text) + len(row.pair or "") + sum(map(len, row.negatives))
        size += 50  # Short rows cost more than their characters.
        if size >= _CHUNK_CHARACTERS:
            yield chunk
            progress(count)
            chunk, size = [], 0
    if chunk:
        yield chunk


def _parallel_map(
    work: Callable[[list[Row]], _Result], chunks: Iterable[list[Row]]
) -> Iterator[tuple[list[Row], _Result]]:
    """Yield each chunk with its result, in order. A few overlap, which keeps the cores busy while Python reads."""
    pending: deque[tuple[list[Row], Future[_Result]]] = deque()
    with ThreadPoolExecutor(_CHUNKS_IN_FLIGHT) as pool:
        for chunk in chunks:
            pending.append((chunk, pool.submit(work, chunk)))
            if len(pending) == _CHUNKS_IN_FLIGHT:
                rows, future = pending.popleft()
                yield rows, future.result()
        for rows, future in pending:
            yield rows, future.result()
