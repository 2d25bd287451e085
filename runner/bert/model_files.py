"""Reads a model's configuration and tokenizer files without importing transformers."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..errors import RankyardError
from .sentence_files import (
    SENTENCE_FILES,
    cross_encoder_activation,
    encoder_folder,
    module_kinds,
    read_object,
    read_prompts,
    sentence_length,
)
from .sentence_files import Reader as Reader
from .tasks import TASKS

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
_ADAPTER = "adapter_config.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
SMALL_FILES = ("config.json", _ADAPTER, *TOKENIZER_FILES, *SENTENCE_FILES)  # All that is read but the weights.
WEIGHT_FILES = (
    ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"),
)
# In a trained model's config.json: {format, task, max_length, model_def, layout}, and what its task adds.
NOTES_KEY = "rankyard"
NOTES_FORMAT = 1
# These count their positions from after the padding's id.
_LATE_POSITIONS = {
    "roberta",
    "roberta-prelayernorm",
    "xlm-roberta",
    "xlm-roberta-xl",
    "camembert",
    "mpnet",
    "longformer",
}
_LATE_POSITIONS |= {"luke", "ibert", "data2vec-text", "xmod", "esm"}


def folder_reader(folder: Path) -> Reader:
    def read(name: str) -> bytes | None:
        path = folder / name
        return path.read_bytes() if path.is_file() else None

    return read


def used_files(names: Collection[str]) -> list[str]:
    """The small files and one kind of weights. A checkpoint also holds the optimiser's state, which is larger."""
    small = [name for name in names if name in SMALL_FILES]
    for patterns in WEIGHT_FILES:
        if weights := [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]:
            return small + weights
    return small


def read_config(read: Reader) -> dict[str, Any]:
    """The model's config.json. It is empty for a folder with only a tokenizer."""
    return read_object(read, "config.json")


def tokenizer_fingerprint(read: Reader) -> str:
    """A hash of all that decides how text is tokenised. It is part of the key of prepared data."""
    hashes = {}
    for name in TOKENIZER_FILES:
        if content := read(name):
            hashes[name] = hashlib.sha256(content).hexdigest()
    # Its limit changes no token, so data that is prepared for one model also serves those trained from it.
    settings = {key: value for key, value in read_object(read, TOKENIZER_CONFIG).items() if key != "model_max_length"}
    hashes[TOKENIZER_CONFIG] = json.dumps(settings, sort_keys=True)
    if not any(name in hashes for name in VOCABULARY_FILES):
        raise RankyardError("The model has no tokenizer.json or vocab.txt. Add them with tokenizer.save_pretrained.")
    # The model's type chooses the tokenizer's class when the files do not name one.
    model_type = read_config(read).get("model_type")
    return hashlib.sha256(json.dumps([hashes, model_type]).encode()).hexdigest()


def task_of(read: Reader) -> str | None:
    """The task that the model was trained for. None if its files do not say, or name a head that no task has."""
    config = read_config(read)
    if task := config.get(NOTES_KEY, {}).get("task"):
        if task not in TASKS:
            raise RankyardError(f"The model has the task {task!r}, from a later release. Upgrade rankyard.")
        return str(task)
    head = head_of(config)
    if head == "SequenceClassification":
        problem_type = config.get("problem_type")
        if problem_type == "multi_label_classification":
            return "multilabel"
        if len(label_names(config)) == 1 and cross_encoder_activation(read):
            return "rerank"
        return "regress" if problem_type == "regression" or len(label_names(config)) == 1 else "classify"
    if "Pooling" in module_kinds(read):  # Older embedding models still name the head that they were pretrained with.
        return "embed"
    return {"MaskedLM": "mlm", "TokenClassification": "tag"}.get(head or "")


def head_of(config: Mapping[str, Any]) -> str | None:
    """What follows "For" in the name of the model's class. It is empty for a bare encoder, and None if unnamed."""
    names = config.get("architectures")
    if not names:
        return None
    found = re.search(r"For([A-Z]\w*)$", names[0])
    return found[1] if found else ""


def require_understood(read: Reader) -> None:
    """Refuse a model with a file or a key that would change its output in its own library, but not here."""
    config, tokenizer = read_config(read), read_object(read, TOKENIZER_CONFIG)
    if read(_ADAPTER) is not None:
        what = f"has an adapter ({_ADAPTER})"
        way_out = "Merge it: `PeftModel.from_pretrained(...).merge_and_unload().save_pretrained(NEW_FOLDER)`."
    elif folder := encoder_folder(read):
        what = f"keeps its encoder in {folder}, as early releases of sentence-transformers did"
        way_out = "Save it again: `SentenceTransformer(MODEL).save(NEW_FOLDER)`."
    elif config.get("auto_map") or tokenizer.get("auto_map"):
        what, way_out = "has code of its own (auto_map)", "Choose another, or run your script with `rankyard run`."
    elif config.get("quantization_config"):
        what, way_out = "is quantised (quantization_config)", "Choose the model that it was made from."
    elif tokenizer.get("truncation_side", "right") != "right":
        what, way_out = "cuts long texts at their start (truncation_side)", "If it need not, remove that key."
    else:
        return
    raise RankyardError(f"The model {what}, which rankyard cannot honour. {way_out}")


def require_known_head(read: Reader) -> None:
    """Before a model is used as it is: refuse one whose own answers would come from a head that no task has."""
    config = read_config(read)
    head, kinds = head_of(config), module_kinds(read)
    if head not in (None, "", "PreTraining") and not task_of(read):
        what = f"is a {config['architectures'][0]}"
    elif head == "SequenceClassification" and len(kinds) > 1:
        what = f"has the modules {', '.join(kinds)}"
    elif head == "SequenceClassification" and any(read_prompts(read)):
        what = "is a cross-encoder with a prompt"
    else:
        return
    raise RankyardError(
        f"The model {what}, and rankyard has no task for that head. Choose another model, or train one of rankyard's "
        f"tasks from its encoder: {', '.join(TASKS)}."
    )


def label_names(config: Mapping[str, Any]) -> list[str]:
    names = config.get("id2label") or {0: "LABEL_0", 1: "LABEL_1"}  # transformers leaves its default out.
    return [str(names[key]) for key in sorted(names, key=int)]


def longest_input(config: Mapping[str, Any]) -> int | None:
    """How many tokens the model has positions for."""
    positions: int | None = config.get("max_position_embeddings")
    if positions and config.get("model_type") in _LATE_POSITIONS:
        return positions - int(config.get("pad_token_id", 1)) - 1
    return positions


def answering_length(read: Reader) -> int:
    """The tokens that a model reads of a row to answer: as in its training here, else as many as its library would."""
    notes = read_config(read).get(NOTES_KEY, {})
    # A mask may lie anywhere in a row, and the models for search keep a length of their own.
    if notes.get("max_length") and notes.get("task") not in ("mlm", "embed", "rerank"):
        return int(notes["max_length"])
    return library_length(read)


def library_length(read: Reader) -> int:
    own = sentence_length(read) or read_object(read, TOKENIZER_CONFIG).get("model_max_length")
    # A tokenizer with no limit of its own says 1e30.
    return min((int(limit) for limit in (own, longest_input(read_config(read))) if limit and limit < 1e9), default=512)


def own_length(read: Reader) -> int | None:
    """The length that is one of an embedder's or a reranker's own settings. None for any other model."""
    return library_length(read) if "Pooling" in module_kinds(read) or task_of(read) == "rerank" else None


def require_length(config: Mapping[str, Any], max_length: int) -> None:
    longest = longest_input(config)
    if longest and max_length > longest:
        raise RankyardError(f"--max-length is {max_length}, but the model has {longest} positions. Lower it.")
