"""A model that an unfinished run or sweep has yet to make, as far as it can be foreseen from the one it began with."""

import io
import json
from pathlib import Path
from typing import Any, BinaryIO

from ..bert.model_files import NOTES_FORMAT, NOTES_KEY, read_config
from ..bert.settings import Settings
from ..contract.storage.files import Entry
from ..contract.storage.stores import ReadOnlyStore

# What training replaces in the configuration that it starts from.
_OF_THE_HEAD = ("architectures", "id2label", "label2id", "problem_type")


class Forecast(ReadOnlyStore):
    """The starting model's small files, with the notes that training will add."""

    def __init__(self, start: ReadOnlyStore | None, training: Settings | None) -> None:
        self._start = start
        config: dict[str, Any] = read_config(start.read) if start else {}
        config = {key: value for key, value in config.items() if key not in _OF_THE_HEAD}
        if training:
            notes = {name: getattr(training, name) for name in ("task", "max_length", "model_def", "long_texts")}
            config[NOTES_KEY] = {
                "format": NOTES_FORMAT,
                **notes,
                "layout": None,
                "splits_words": not training.tokenizer_words,
            }
        self._config = json.dumps(config).encode()

    def list(self, prefix: str = "") -> dict[str, Entry]:
        return {"model.safetensors": Entry(0, "")}

    def open(self, name: str, start: int = 0) -> BinaryIO | None:
        if name == "config.json":
            return io.BytesIO(self._config[start:])
        return self._start.open(name, start) if self._start else None

    def get(self, name: str, path: Path) -> None:
        path.write_bytes(self.read(name) or b"")
