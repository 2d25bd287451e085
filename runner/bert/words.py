"""Finds the words of a text to tag. Training and `predict` both come here, so a model meets words as it learned them.

A word is a run of letters and digits, or any other single sign. Where spaces do not mark words, each character is one.
"""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from itertools import pairwise

import regex

Span = tuple[int, int]
# Korean has spaces, but a name ends before the particle that follows it.
_UNSPACED = "".join(
    rf"\p{{{name}}}" for name in ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")
)
_WORD = regex.compile(rf"(?V1)(?:(?![{_UNSPACED}])[\p{{L}}\p{{N}}][\p{{M}}\p{{Cf}}]*)+|(?!\s)\X")


def find_words(text: str) -> list[Span]:
    return [found.span() for found in _WORD.finditer(text)]


def tagged_words(text: str, entities: Collection[tuple[int, int, str]]) -> tuple[Sequence[str], Sequence[str]]:
    """The words, and their tags for these spans of characters. A span may start or end within a word.

    Raises ValueError, with the reason, for spans that tags cannot express.
    """
    edges = sorted({edge for start, end, _ in entities for edge in (start, end)})
    words = [
        part
        for start, end in find_words(text)
        for part in pairwise([start, *edges[bisect_left(edges, start + 1) : bisect_left(edges, end)], end])
    ]
    starts, tags = [start for start, _ in words], ["O"] * len(words)
    for start, end, kind in sorted(set(entities)):
        within = range(bisect_left(starts, start), bisect_left(starts, end))
        if not within or not 0 <= start < end <= len(text):
            raise ValueError(f"the span {start} to {end} holds no word of the text's {len(text)} characters")
        if any(tags[n] != "O" for n in within):
            raise ValueError(f"the span {start} to {end} overlaps another, but a word has one tag")
        tags[within.start : within.stop] = [f"B-{kind}", *[f"I-{kind}"] * (len(within) - 1)]
    return [text[start:end] for start, end in words], tags
