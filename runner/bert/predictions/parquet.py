"""Answers as an Arrow table. Its types depend on the whole input, so that every shard has the same."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
_ENTITY = {"label": _TEXT, "text": _TEXT, "start": _WHOLE, "end": _WHOLE, "score": _REAL}
_TYPES = {
    "file": _TEXT,
    "line": _WHOLE,
    "truncated": pa.bool_(),
    "label": _TEXT,
    "score": _REAL,
    "chosen": pa.list_(_TEXT),
    "labels": pa.list_(pa.struct({"label": _TEXT, "score": _REAL})),
    "masks": pa.list_(pa.list_(pa.struct({"token": _TEXT, "score": _REAL}))),
    "entities": pa.list_(pa.struct(_ENTITY)),
}


def as_table(
    records: Sequence[Mapping[str, Any]], columns: Sequence[str], kept: Mapping[str, Collection[str]], dimensions: int
) -> Any:
    """`kept` has the names of the types that each kept column holds. One that mixes them becomes text."""
    types = _TYPES | {"embedding": pa.list_(pa.float32(), dimensions)} | {name: _type_of(kept[name]) for name in kept}
    arrays = {}
    for name in columns:
        values = [record.get(name) for record in records]
        if name == "embedding":  # Many of Arrow's readers fail on a null among lists of a fixed size.
            values = [value or [0.0] * dimensions for value in values]
        arrays[name] = pa.array(list(map(_as_text, values)) if types[name] == _TEXT else values, types[name])
    return pa.table(arrays)


def _type_of(names: Collection[str]) -> Any:
    plain: dict[tuple[str, ...], Any] = {("int",): _WHOLE, ("float",): _REAL, ("bool",): pa.bool_()}
    return plain.get(tuple(set(names) - {"NoneType"}), _TEXT)


def _as_text(value: Any) -> str | None:
    text = value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
    return text and text.encode(errors="backslashreplace").decode()  # A file's name need not be text.
