"""Remembers what the check of the data found, under the hash of all that it could depend on."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from importlib import metadata
from typing import Any

from ..bert.settings import OPTIONS, Settings
from ..bundle import own_code_digest
from ..jobs.hashes import hash_files
from ..jobs.notes import read_note, write_note

_LIBRARIES = ("numpy", "openpyxl", "pyarrow", "tokenizers", "transformers")


def settings_to_check(settings: Settings) -> Settings:
    """With defaults for those that decide nothing about the data. As the check is given these, it cannot use others."""
    defaults: dict[str, Any] = {
        name: getattr(Settings, name) for name, each in OPTIONS.items() if not each.affects_check
    }
    return replace(settings, batch_size=min(settings.batch_size, 2), **defaults)  # Embedding refuses a batch of one.


class CheckNotes:
    """The notes about one request: its whole answer, and each source's facts, which outlast a change to another."""

    def __init__(self, request: Mapping[str, Any], model_files: Mapping[str, bytes]) -> None:
        """`request` is that of `bert.data.check`."""
        model = {name: hashlib.sha256(content).hexdigest() for name, content in model_files.items()}
        how = {key: value for key, value in request.items() if key not in ("inputs", "model")}
        self._how = _name([how, model, own_code_digest(), [_version(name) for name in _LIBRARIES]])
        self._inputs = request["inputs"]
        self._contents = self._hash_sources()
        passed_over = {role: given["passed_over"] for role, given in self._inputs.items()}
        self._whole = _name([self._how, self._contents, passed_over])

    def answer(self) -> dict[str, Any] | None:
        return read_note(self._whole)

    def known_facts(self) -> dict[str, dict[str, Any]]:
        """By input and source."""
        return {
            role: {source: facts for source in sources if (facts := read_note(self._of_source(role, source)))}
            for role, sources in self._contents.items()
        }

    def keep(self, answer: dict[str, Any], new_facts: Mapping[str, Mapping[str, Any]]) -> None:
        if self._hash_sources() != self._contents:  # A file changed while it was read.
            return
        for role, sources in new_facts.items():
            for source, facts in sources.items():
                write_note(self._of_source(role, source), facts)
        write_note(self._whole, answer)

    def _of_source(self, role: str, source: str) -> str:
        return _name([self._how, role, source, self._contents[role][source]])

    def _hash_sources(self) -> dict[str, dict[str, dict[str, str]]]:
        """Each file's hash, by input, source and name."""
        contents = {}
        for role, given in self._inputs.items():
            sources = given["sources"]
            hashes = hash_files({name: path for files in sources.values() for name, path in files.items()})
            contents[role] = {source: {name: hashes[name] for name in files} for source, files in sources.items()}
        return contents


def _name(key: object) -> str:
    return f"checks/{hashlib.sha256(json.dumps(key).encode()).hexdigest()}"


def _version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None
