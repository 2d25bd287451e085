"""Stored records: dataclasses as JSON. One decoder checks each value against its field's type.

A node has no pydantic. Unknown keys are dropped, so a later release can add some within one format.
"""

import dataclasses
import functools
import json
import math
import random
import time
import types
import typing
from collections.abc import Callable
from enum import Enum
from typing import Annotated, Any, ClassVar, TypeVar

from ..errors import RankyardError, require_known_format
from .storage.stores import ReadOnlyStore, Store

Kind = TypeVar("Kind")
Record = TypeVar("Record", bound="SharedRecord")
Timestamp = Annotated[float, lambda seconds: 0 <= seconds < 1e11]  # Since the epoch.
_Decoder = Callable[[Any], Any]
_LARGEST = 1e100
_LONGEST_PAUSE_SECONDS = 0.5
DEEPEST = 100


class DamagedRecord(RankyardError):
    """A stored file is not the record that it should be."""


class _Mismatch(Exception):
    """A value is not of its field's type."""


class StrEnum(str, Enum):
    """Its members are their values, in JSON, in comparisons and when printed. Python 3.10 has no such class."""

    __str__, __repr__ = str.__str__, str.__repr__


def stored_as(key: str) -> dict[str, str]:
    """The metadata of a field whose key in JSON is not its name."""
    return {"key": key}


@functools.cache
def _keys(kind: Any) -> dict[str, str]:
    return {field.name: field.metadata.get("key", field.name) for field in dataclasses.fields(kind)}


def dump(record: object, indent: int | None = None) -> bytes:
    def values(each: object) -> dict[str, object]:
        return {key: getattr(each, name) for name, key in _keys(typing.cast(Any, type(each))).items()}

    return json.dumps(record, default=values, indent=indent).encode()


def as_values(record: object) -> dict[str, Any]:
    """The record as plain dictionaries and lists."""
    return dict(json.loads(dump(record)))


def decode(kind: type[Kind], content: bytes | str | None, name: str = "A record") -> Kind:
    """Raises DamagedRecord if it is missing or does not fit, and RankyardError if its format is a later release's."""
    try:
        values = json.loads(content or b"")
    except (ValueError, RecursionError):
        raise DamagedRecord(f"{name} is damaged.") from None
    return load(kind, values, name)


def load(kind: type[Kind], values: Any, name: str = "A record") -> Kind:
    """Like `decode`, for JSON that has been parsed."""
    try:
        if newest := getattr(kind, "format", None):
            require_known_format(name, _exactly(int, _exactly(dict, values).get("format")), newest)
        return typing.cast(Kind, _decoder(typing.cast(Any, kind))(values))
    except _Mismatch:
        raise DamagedRecord(f"{name} is damaged.") from None


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise _Mismatch
    return value


def _checked(is_valid: Callable[[Any], bool], value: Any) -> Any:
    if not is_valid(value):
        raise _Mismatch
    return value


@functools.cache
def _decoder(kind: Any) -> _Decoder:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return lambda value: value
    if kind in (int, float):
        return functools.partial(_checked, lambda value: type(value) in (int, kind) and abs(value) < _LARGEST)
    if kind in (str, bool, types.NoneType):
        return functools.partial(_exactly, kind)
    if origin is Annotated:
        inner = _decoder(arguments[0])
        return lambda value: _checked(arguments[1], inner(value))
    if origin in (types.UnionType, typing.Union):
        return functools.partial(_first_that_fits, [_decoder(each) for each in arguments])
    if origin in (list, dict):
        item = _decoder(arguments[-1])
        if origin is list:
            return lambda value: [item(each) for each in _exactly(list, value)]
        return lambda value: {key: item(each) for key, each in _exactly(dict, value).items()}
    if issubclass(kind, StrEnum):
        return functools.partial(_member, kind)
    hints = typing.get_type_hints(kind, include_extras=True)
    if issubclass(kind, tuple):
        return functools.partial(_named_tuple, kind, [_decoder(hint) for hint in hints.values()])
    return _dataclass_decoder(kind, {name: _decoder(hints[name]) for name in _keys(kind)})


def _first_that_fits(decoders: list[_Decoder], value: Any) -> Any:
    for decoder in reversed(decoders[1:]):  # None is written last, and is the quickest to tell.
        try:
            return decoder(value)
        except _Mismatch:
            continue
    return decoders[0](value)


def _member(kind: type[StrEnum], value: Any) -> StrEnum:
    try:
        return kind(_exactly(str, value))
    except ValueError:
        raise _Mismatch from None


def _named_tuple(kind: Any, decoders: list[_Decoder], value: Any) -> Any:
    if len(_exactly(list, value)) != len(decoders):
        raise _Mismatch
    return kind(*(decoder(each) for decoder, each in zip(decoders, value, strict=True)))


def _dataclass_decoder(kind: Any, decoders: dict[str, _Decoder]) -> _Decoder:
    keys, missing = _keys(kind), dataclasses.MISSING
    required = {keys[each.name] for each in dataclasses.fields(kind) if each.default is each.default_factory is missing}

    def decoder(value: Any) -> Any:
        if not required <= _exactly(dict, value).keys():
            raise _Mismatch
        return kind(**{name: decoders[name](value[key]) for name, key in keys.items() if key in value})

    return decoder


class SharedRecord:
    """A record in a run's folder that several machines change at once, and so only by conditional writes."""

    NAME: ClassVar[str]

    @classmethod
    def from_json(cls: type[Record], content: bytes) -> Record:
        try:
            return decode(cls, content, cls.NAME)
        except DamagedRecord:
            raise DamagedRecord(f"The run's {cls.NAME} is damaged. Delete it to read the rest of the run.") from None

    @classmethod
    def read(cls: type[Record], store: ReadOnlyStore) -> Record | None:
        content = store.read(cls.NAME)
        return None if content is None else cls.from_json(content)

    @classmethod
    def require(cls: type[Record], store: ReadOnlyStore) -> Record:
        if (record := cls.read(store)) is None:
            raise cls._deleted()
        return record

    @classmethod
    def _deleted(cls) -> RankyardError:
        return RankyardError(f"The run's {cls.NAME} has been deleted, so it cannot go on. Submit it again.")

    @classmethod
    def update(
        cls: type[Record], store: Store, change: Callable[[Record], object], new: Record | None = None
    ) -> Record:
        """Change the stored record, or `new` if there is none yet.

        `change` is called again whenever another writer came first. A write whose reply was lost looks the same, so
        making a change twice must do no harm.
        """
        tries = 0
        while True:
            content, version = store.read_with_version(cls.NAME)
            if content is None and new is None:
                raise cls._deleted()
            before = content or dump(new)
            record = cls.from_json(before)
            change(record)
            if (after := dump(record)) == before or store.write_if(cls.NAME, after, version):
                return record
            time.sleep(random.uniform(0, min(0.01 * tries**2, _LONGEST_PAUSE_SECONDS)))
            tries += 1


def read_json(content: bytes, name: str) -> tuple[Any, list[str]]:
    """The value, or None if there is none to be had, and a sentence about anything that was left out."""
    not_finite: list[str] = []

    def cleaned(value: Any, keys: tuple[object, ...]) -> Any:
        if len(keys) > DEEPEST:
            raise RecursionError
        if isinstance(value, dict):
            return {key: cleaned(item, (*keys, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [cleaned(item, (*keys, index)) for index, item in enumerate(value)]
        if isinstance(value, float) and not math.isfinite(value):
            not_finite.append(f"{'.'.join(map(str, keys)) or 'the value'} is {value}")
            return None
        return value

    try:
        value = cleaned(json.loads(content), ())
    except RecursionError:
        return None, [f"{name} is nested over {DEEPEST} deep, so it was left out."]
    except ValueError:
        return None, [f"{name} is not JSON, so it was left out."]
    if not_finite:
        return value, [f"{len(not_finite):,} number(s) in {name} are not finite, and count as null: {not_finite[0]}."]
    return value, []
