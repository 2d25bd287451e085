"""Reads a model's configuration and tokenizer files without importing transformers."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..errors import RankyardError

TOKENIZER_FILES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "sentencepiece.bpe.model",
    "spiece.model",
    "spm.model",
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
VOCABULARY_FILES = TOKENIZER_FILES[:6]  # A tokenizer needs one of these.
NOTES_KEY = "rankyard"  # In a trained model's config.json: {format, task, max_length, model_def}.
NOTES_FORMAT = 1

Reader = Callable[[str], bytes | None]  # From a file's name to its content, or None if the model has no such file.


def folder_reader(folder: Path) -> Reader:
    def read(name: str) -> bytes | None:
        path = folder / name
        return path.read_bytes() if path.is_file() else None

    return read


def read_config(read: Reader) -> dict[str, Any]:
    """The model's config.json. It is empty for a folder with only a tokenizer."""
    try:
        return dict(json.loads(read("config.json") or b"{}"))
    except (ValueError, TypeError) as error:
        raise RankyardError(f"The model's config.json is not a JSON object ({error}). Mend it.") from None


def tokenizer_fingerprint(read: Reader) -> str:
    """A hash of all that decides how text is tokenised. It is part of the key of prepared data."""
    hashes = {}
    for name in TOKENIZER_FILES:
        if content := read(name):
            hashes[name] = hashlib.sha256(content).hexdigest()
    if not any(name in hashes for name in VOCABULARY_FILES):
        raise RankyardError("The model has no tokenizer.json or vocab.txt. Add them with tokenizer.save_pretrained.")
    # The model's type chooses the tokenizer's class when the files do not name one.
    model_type = read_config(read).get("model_type")
    return hashlib.sha256(json.dumps([hashes, model_type]).encode()).hexdigest()


def is_classifier(config: Mapping[str, Any]) -> bool:
    if task := config.get(NOTES_KEY, {}).get("task"):
        return bool(task == "classify")
    return any(name.endswith("ForSequenceClassification") for name in config.get("architectures") or [])


def label_names(config: Mapping[str, Any]) -> list[str]:
    names = config.get("id2label") or {0: "LABEL_0", 1: "LABEL_1"}  # transformers leaves its default out.
    return [str(names[key]) for key in sorted(names, key=int)]


def longest_input(config: Mapping[str, Any]) -> int | None:
    """How many tokens the model has positions for."""
    positions: int | None = config.get("max_position_embeddings")
    if positions and config.get("model_type") in ("roberta", "xlm-roberta", "camembert"):
        return positions - int(config.get("pad_token_id", 1)) - 1  # These count from after the padding's id.
    return positions


def require_length(config: Mapping[str, Any], max_length: int) -> None:
    longest = longest_input(config)
    if longest and max_length > longest:
        raise RankyardError(f"--max-length is {max_length}, but the model has {longest} positions. Lower it.")
