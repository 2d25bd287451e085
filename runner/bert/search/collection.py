"""What is searched: queries, documents, and which of these answer which."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ...errors import RankyardError
from ..data.datasets import RowDataset
from ..data.holdout import Subset


@dataclass
class Query:
    text: str
    grades: dict[int, int] = field(default_factory=dict)  # By the document's number. 0 is a known wrong answer.
    itself: int | None = None  # A document that is the query, and so no answer to it.

    @property
    def answers(self) -> list[int]:
        return [document for document, grade in self.grades.items() if grade]


@dataclass(frozen=True)
class Collection:
    queries: list[Query]  # Each has an answer.
    size: int  # The number of documents.
    document: Callable[[int], str]  # Reads one from the disk.

    @classmethod
    def of(cls, rows: Subset) -> "Collection":
        dataset = rows.whole
        assert isinstance(dataset, RowDataset)
        numbers = rows.rows_in_whole(np.arange(len(rows))).tolist()
        queries, size, document = (_with_corpus if _has_corpus(rows) else _from_pairs)(dataset, numbers)
        if not (answered := [query for query in queries if query.answers]):
            raise RankyardError("No query has a relevant document, so there is nothing to look for. Check the labels.")
        return cls(answered, size, document)

    @classmethod
    def to_rerank(cls, rows: Subset) -> "Collection":
        """The queries that bring their own candidates. If those are all equally good, any order is perfect."""
        whole = cls.of(rows)
        queries = [query for query in whole.queries if len(set(query.grades.values())) > 1]
        if not queries or _has_corpus(rows):
            raise RankyardError(
                "The rows to evaluate on do not give a query both right and wrong documents to rerank. Name the "
                "embedder that finds them, as in --retriever sentence-transformers/all-MiniLM-L6-v2."
            )
        return replace(whole, queries=queries)


def _has_corpus(rows: Subset) -> bool:
    return isinstance(rows.whole, RowDataset) and any(shard.corpus for shard in rows.whole.shards)


_Parts = tuple[list[Query], int, Callable[[int], str]]


def _with_corpus(dataset: RowDataset, rows: list[int]) -> _Parts:
    shard, *others = dataset.shards
    if others or not (corpus := shard.corpus):
        raise RankyardError("A BEIR folder is searched by itself. Give one, with one of its splits.")
    queries: dict[str, Query] = {}
    for row in map(dataset.text, rows):
        assert row.judged and row.grade is not None
        key, document = row.judged
        queries.setdefault(key, Query(row.text, {}, shard.facts.reading.own_documents.get(key))).grades[document] = (
            row.grade
        )
    return list(queries.values()), len(corpus), lambda number: json.loads(corpus[number])


def _from_pairs(dataset: RowDataset, rows: list[int]) -> _Parts:
    """A query or a document that comes again is the same one."""
    queries: dict[str, Query] = {}
    numbers: dict[bytes, int] = {}
    places: list[tuple[int, int]] = []  # Each document's row, and its place among that row's.
    for n in rows:
        row = dataset.text(n)
        grades = queries.setdefault(row.text, Query(row.text)).grades
        for place, text in enumerate((row.pair or "", *row.negatives)):
            if (number := numbers.setdefault(_key(text), len(places))) == len(places):
                places.append((n, place))
            grades[number] = max(grades.get(number, 0), 0 if place else row.grade or 0)
    for query in queries.values():
        query.itself = numbers.get(_key(query.text))

    def document(number: int) -> str:
        row = dataset.text(places[number][0])
        return (row.pair or "", *row.negatives)[places[number][1]]

    return list(queries.values()), len(places), document


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=12).digest()
