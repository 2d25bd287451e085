"""Reads a long text in overlapping windows, so that none of it is dropped."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from ..reading.report import Row
from ..words import find_words
from .encoding import EncodedRow, Place, Tokens
from .vocabulary import Vocabulary

MAX_CHARACTERS = 2**20  # All of a text's tokens are held at once.
TOO_LONG = f"has over {MAX_CHARACTERS:,} characters to read in windows. Divide it."


def in_windows(vocabulary: Vocabulary, ids: list[int], max_length: int) -> tuple[list[Tokens], range]:
    """The windows, and the token at which each starts."""
    room = max_length - vocabulary.single.special_count
    overlap = room // 4
    # As in transformers, the last window is short. Many models are weak at late positions, having seen few.
    starts = range(0, max(len(ids) - overlap, 1), room - overlap)
    return [Tokens(vocabulary.single.fill(ids[start : start + room])) for start in starts], starts


def encode_to_tag(
    vocabulary: Vocabulary, rows: Sequence[Row], max_length: int, *, tokenizer_words: bool
) -> list[EncodedRow]:
    """The model tags each word at its first token.

    The file's own words may each be several of those, as U.S. is. All then have places with the file's word's number.
    """
    texts = [row.text if len(row.text) <= MAX_CHARACTERS else "" for row in rows]
    found = [None if tokenizer_words else find_words(text) for text in texts]
    spaced = [
        text if spans is None else " ".join(text[start:end] for start, end in spans)
        for text, spans in zip(texts, found, strict=True)
    ]
    encodings = vocabulary.backend.encode_batch(spaced, add_special_tokens=False)
    return [
        _with_places(
            vocabulary,
            each,
            _tokenizer_words(each, row.text) if spans is None else _our_words(each, spans),
            row,
            max_length,
        )
        for row, each, spans in zip(rows, encodings, found, strict=True)
    ]


def _with_places(
    vocabulary: Vocabulary, encoding: Any, words: list[tuple[int, int, int]], row: Row, max_length: int
) -> EncodedRow:
    sequences, starts = in_windows(vocabulary, encoding.ids, max_length)
    room, text_start = max_length - vocabulary.single.special_count, vocabulary.single.text_start
    # A token is read from the window in which it is furthest from an edge.
    handovers = [(start + room + next_start) // 2 for start, next_start in pairwise(starts)]
    word_starts = list(accumulate((len(word) + 1 for word in row.words[:-1]), initial=0))
    places: list[Place] = []
    for token, start, _ in words:
        window = bisect_right(handovers, token)
        word = bisect_right(word_starts, start) - 1 if row.words else len(places)
        places.append(Place(window, text_start + token - starts[window], word))
    spans = [(start, end) for _, start, end in words]
    return EncodedRow(sequences, places=places, spans=spans, token_count=len(encoding))


def _our_words(encoding: Any, spans: list[tuple[int, int]]) -> list[tuple[int, int, int]]:
    """`encoding` is of the words with a space between each two. A token that holds only that space starts the next."""
    ends = list(accumulate(end - start + 1 for start, end in spans))  # Each with its space.
    first_tokens: dict[int, int] = {}
    for token, (start, _) in enumerate(encoding.offsets):
        first_tokens.setdefault(min(bisect_right(ends, start + 1), len(spans) - 1), token)
    return [(token, *spans[word]) for word, token in first_tokens.items()]


def _tokenizer_words(encoding: Any, text: str) -> list[tuple[int, int, int]]:
    """Each word's first token, and where the word starts and ends in the text, without any space around it."""
    words: list[list[int]] = []
    current = None
    for token, (word, (start, end)) in enumerate(zip(encoding.word_ids, encoding.offsets, strict=True)):
        if word is not None and word == current:
            words[-1][2] = end
        else:
            words.append([token, start, end])
        current = word
    found = []
    for token, start, end in words:
        written = text[start:end]
        if stripped := written.strip():
            start += written.index(stripped)
            found.append((token, start, start + len(stripped)))
    return found
