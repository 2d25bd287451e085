"""Rows as tokens. Preparing, `predict` and the server all cut texts here, so they agree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...errors import RankyardError
from .vocabulary import Vocabulary

NO_PAIR = -1
_MARGIN_TOKENS = 128  # Cutting a text within a word changes only that word's tokens, which are fewer than this.
_MOST_CHARACTERS_PER_TOKEN = 256


class Tokens(NamedTuple):
    """One input of the model."""

    ids: Any  # A list or an array, with the special tokens.
    first: int = NO_PAIR  # In a pair, how many tokens the first text has.


class Place(NamedTuple):
    """The token at which the model tags a word."""

    sequence: int
    position: int
    word: int


@dataclass
class EncodedRow:
    sequences: list[Tokens]  # One; or the texts of a pair or triplet to embed; or the windows of a long text.
    labels: Sequence[str] = ()
    score: float = math.nan
    teacher: Sequence[float] = ()  # A score for each sequence but the first.
    places: Sequence[Place] = ()
    is_cut: bool = False
    # These three are not stored with prepared data.
    spans: Sequence[tuple[int, int]] = ()  # Where each word to tag lies in the text.
    token_count: int = 0  # Of a text in windows, without what its windows repeat.
    problem: str = ""  # Why the model cannot take this row.


class _Beginning(NamedTuple):
    ids: list[int]
    total: float  # The whole text's number of tokens. It is an estimate if the text was not read to its end.
    is_whole: bool


def encode_texts(
    vocabulary: Vocabulary, texts: Sequence[tuple[str, str | None]], max_length: int
) -> list[tuple[Tokens, bool]]:
    """Encode texts or pairs, and say for each whether it was cut. A pair loses the end of its longer text first."""
    flat = [text for both in texts for text in both if text is not None]
    beginnings = iter(_beginnings(vocabulary, flat, max_length))
    encoded = []
    for _, pair in texts:
        first = next(beginnings)
        if pair is None:
            room = max_length - vocabulary.single.special_count
            is_cut = first.total > room or not first.is_whole
            encoded.append((Tokens(vocabulary.single.fill(first.ids[:room])), is_cut))
        else:
            encoded.append(_encode_pair(vocabulary, first, next(beginnings), max_length))
    return encoded


def _encode_pair(vocabulary: Vocabulary, first: _Beginning, second: _Beginning, max_length: int) -> tuple[Tokens, bool]:
    room = max_length - vocabulary.pair.special_count
    if room < 2:
        raise RankyardError(f"--max-length is {max_length}, which leaves no room for a pair of texts. Raise it.")
    if first.total <= second.total:
        first_ids = first.ids[: room // 2]
        second_ids = second.ids[: room - len(first_ids)]
    else:
        second_ids = second.ids[: room // 2]
        first_ids = first.ids[: room - len(second_ids)]
    is_cut = first.total + second.total > room or not (first.is_whole and second.is_whole)
    return Tokens(vocabulary.pair.fill(first_ids, second_ids), len(first_ids)), is_cut


def _beginnings(vocabulary: Vocabulary, texts: list[str], count: int) -> list[_Beginning]:
    """Each text's first `count` tokens. Only as much of a text is tokenised as they need, however long it is."""
    found: dict[int, _Beginning] = {}
    pending = list(range(len(texts)))
    characters = 6 * (count + _MARGIN_TOKENS)
    while pending:
        is_last_try = characters >= count * _MOST_CHARACTERS_PER_TOKEN
        for n, encoding in zip(pending, vocabulary.tokenize([texts[n][:characters] for n in pending]), strict=True):
            if len(texts[n]) <= characters:
                found[n] = _Beginning(encoding.ids[:count], len(encoding), True)
            elif len(encoding) >= count + _MARGIN_TOKENS or is_last_try:
                found[n] = _Beginning(encoding.ids[:count], len(encoding) * len(texts[n]) / characters, False)
        pending = [n for n in pending if n not in found]
        characters *= 2
    return [found[n] for n in range(len(texts))]
