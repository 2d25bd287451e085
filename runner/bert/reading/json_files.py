"""Reads JSON objects, one on each line or all in one array."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

from ...errors import RankyardError
from .context import MAX_CHARACTERS, TOO_LONG, BadRow, ReadContext, shown, take_sample
from .names import TEXTS
from .table import Record, Table, record_size

_SAMPLE_ROWS = 200
_CHUNK_CHARACTERS = 2**18
_SPACE = re.compile(r"\s*")
_SHAPE = "Write one object for each row, on its own line or in an array, as pandas does with orient='records'."

_Item = tuple[int, Any]


def read_json(context: ReadContext) -> Table:
    start = next((piece.strip() for piece in context.lines(1000) if piece.strip()), "")
    if start == "{":
        raise RankyardError(f"{context.file.name} holds a JSON object that is spread over lines. {_SHAPE}")
    if start.startswith("["):
        context.reading.format, context.reading.unit = "json", "row"
    objects = _objects(context, _array_items(context) if start.startswith("[") else _line_items(context))
    sample = take_sample(objects, _SAMPLE_ROWS, lambda item: record_size((0, list(item[1].values()))))
    if len(sample) == 1 and _is_whole_table(sample[0][1]):
        raise RankyardError(f"{context.file.name} holds one JSON object, with the rows inside it. {_SHAPE}")
    names = list(dict.fromkeys(key for _, value in sample for key in value))

    def records() -> Iterator[Record]:
        seen = set(names)
        for number, value in chain(sample, objects):
            if not seen.issuperset(value) and len(seen) < len(names) + 10:
                for key in [key for key in value if key not in seen][:10]:
                    context.notice(f"The key {shown(key)} is not read, as none of the first rows has it.")
                    seen.add(key)
            yield number, list(map(value.get, names))

    return Table(names, records())


def _is_whole_table(value: dict[str, Any]) -> bool:
    has_rows = any(isinstance(cell, list) and cell and isinstance(cell[0], dict | list) for cell in value.values())
    has_text = any(key in TEXTS or (isinstance(cell, str) and " " in cell) for key, cell in value.items())
    return all(isinstance(cell, dict) for cell in value.values()) or (has_rows and not has_text)


def _objects(context: ReadContext, items: Iterator[_Item]) -> Iterator[_Item]:
    for number, value in items:
        if not isinstance(value, dict):
            problem = 'this is not a JSON object. Write one like {"text": "..."} for each row.'
            context.reject(number, BadRow("not a JSON object", problem))
        elif value:
            yield number, value


def _line_items(context: ReadContext) -> Iterator[_Item]:
    for number, line in enumerate(context.lines(), 1):
        if line.isspace():
            continue
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = f"this is not JSON ({_cause(error)}). Write one object on each line."
            context.reject(number, BadRow("not JSON", problem))


def _cause(error: Exception) -> str:
    return str(getattr(error, "msg", "it is too large"))


def _array_items(context: ReadContext) -> Iterator[_Item]:
    number = 1
    with context.file.open_text(context.settings.encoding) as file:
        stream = _JsonStream(file)
        try:
            stream.take("[")
            while stream.peek() != "]":
                yield number, stream.value()
                number += 1
                if stream.peek() != "]":
                    stream.take(",")
            stream.take("]")
            if stream.peek():
                raise json.JSONDecodeError("More follows the end of the array", "", 0)
        except OverflowError:
            raise context.error_at(number, f"this is not JSON, or {TOO_LONG}") from None
        except (json.JSONDecodeError, RecursionError) as error:
            raise context.error_at(number, f"this is not JSON ({_cause(error)}). {_SHAPE}") from None


class _JsonStream:
    """Hands out JSON values one by one, holding little more than the next of them."""

    def __init__(self, file: TextIO) -> None:
        self.file, self.position = file, 0
        self.text = file.read(_CHUNK_CHARACTERS).removeprefix("\ufeff")
        self.decoder = json.JSONDecoder()

    def peek(self) -> str:
        """The next character that is no space, or "" at the end."""
        while True:
            space = _SPACE.match(self.text, self.position)
            self.position = space.end() if space else self.position
            if self.position < len(self.text) or not self._read_more():
                return self.text[self.position : self.position + 1]

    def take(self, character: str) -> None:
        if self.peek() != character:
            raise json.JSONDecodeError(f"Expecting {character!r}", "", 0)
        self.position += 1

    def value(self) -> Any:
        while True:
            try:
                value, self.position = self.decoder.raw_decode(self.text, self.position)
                return value
            except ValueError as error:
                if not self._read_more():
                    raise json.JSONDecodeError(_cause(error), "", 0) from None

    def _read_more(self) -> bool:
        held = len(self.text) - self.position
        if held > MAX_CHARACTERS:
            raise OverflowError
        more = self.file.read(min(max(held, _CHUNK_CHARACTERS), MAX_CHARACTERS + 1 - held))
        self.text, self.position = self.text[self.position :] + more, 0
        return bool(more)
