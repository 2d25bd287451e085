"""Reads and writes the files that sentence-transformers keeps beside a model. It needs only the standard library."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ..errors import RankyardError

_MODULES, _TRANSFORMER, _LIBRARY = "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"
_POOLING = "1_Pooling/config.json"
# Early releases named the encoder's settings after its family.
_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_TRANSFORMER_FILES = tuple(f"sentence_{family}_config.json" for family in _FAMILIES)
SENTENCE_FILES = (_MODULES, *_TRANSFORMER_FILES, _LIBRARY, _POOLING)
# What the encoder's other settings are, where they are the usual ones.
_USUAL = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")
# Each way to pool, with its key in files from before release 6, in the order in which their vectors are joined.
_MODE_KEYS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}

Reader = Callable[[str], bytes | None]  # From a file's name to its content, or None if the model has no such file.


class Pooling(NamedTuple):
    """How the tokens' vectors become the text's."""

    modes: tuple[str, ...]
    normalize: bool
    library_settings: bytes | None = None  # The prompts and the like, which a model trained from this one keeps.


def read_object(read: Reader, name: str) -> dict[str, Any]:
    """A JSON file of the model's. It is empty if there is no such file."""
    try:
        return dict(json.loads(read(name) or b"{}"))
    except (ValueError, TypeError) as error:
        raise RankyardError(f"The model's {name} is not a JSON object ({error}). Mend it.") from None


def _modules(read: Reader) -> list[tuple[str, str]]:
    """Each one's class and folder. The library's own classes go by their last names."""
    try:
        modules = json.loads(read(_MODULES) or b"[]")
        return [
            (re.sub(r"^sentence_transformers\.(\w+\.)*", "", each["type"]), each.get("path", "")) for each in modules
        ]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise RankyardError(f"The model's {_MODULES} is not a list of modules ({error!r}). Mend it.") from None


def module_kinds(read: Reader) -> list[str]:
    """The classes of the model's modules, such as Transformer and Pooling. Empty for a plain transformers model."""
    return [kind for kind, _ in _modules(read)]


def encoder_folder(read: Reader) -> str:
    return next((path for kind, path in _modules(read) if kind == "Transformer"), "").strip("./")


def _encoder_settings(read: Reader) -> dict[str, Any]:
    return next((found for name in _TRANSFORMER_FILES if (found := read_object(read, name))), {})


def read_pooling(read: Reader) -> Pooling | None:
    """None if the model names none. Raises if its library would do anything more to a text or a vector."""
    kinds = module_kinds(read)
    if kinds in ([], ["Transformer"]):
        return None
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise _unknown(f"the modules {', '.join(kinds)}")
    config, library = read_object(read, _POOLING), read_object(read, _LIBRARY)
    if not config or _modules(read)[1][1] != _POOLING.partition("/")[0]:
        raise RankyardError(f"The model's {_MODULES} names a pooling, but it has no {_POOLING}. Add that.")
    named = config.get("pooling_mode") or [mode for mode, key in _MODE_KEYS.items() if config.get(key)] or "mean"
    modes = (named,) if isinstance(named, str) else tuple(named)
    if unknown := [mode for mode in modes if mode not in _MODE_KEYS]:
        raise _unknown(f"the pooling {unknown[0]!r}")
    if config.get("include_prompt") is False:
        raise _unknown("include_prompt switched off")
    if library.get("truncate_dim"):
        raise _unknown("truncate_dim")
    lowers_itself = read_object(read, "tokenizer_config.json").get("do_lower_case")
    for key, value in _encoder_settings(read).items():
        is_honoured = key == "max_seq_length" or (key == "do_lower_case" and lowers_itself)
        if value and value != _USUAL.get(key) and not is_honoured:
            raise _unknown(f"{key} among its encoder's settings")
    return Pooling(modes, "Normalize" in kinds, read(_LIBRARY))


def read_prompts(read: Reader) -> tuple[str | None, str | None]:
    """The prefixes of a query and of a document. A model that does not tell them apart has its default for both."""
    library = read_object(read, _LIBRARY)
    prompts = library.get("prompts") or {}
    query, document = prompts.get("query"), next(filter(None, map(prompts.get, _DOCUMENT_PROMPTS)), None)
    if not query and not document:
        query = document = prompts.get(library.get("default_prompt_name"))
    return query or None, document or None


def read_similarity(read: Reader) -> str:
    return str(read_object(read, _LIBRARY).get("similarity_fn_name") or "cosine")


def as_trained(pooling: Pooling, query_prefix: str, document_prefix: str) -> Pooling:
    """With the prompts and the similarity that training used."""
    library = json.loads(pooling.library_settings or "{}")
    prompts = {name: text for name, text in (library.get("prompts") or {}).items() if name not in _DOCUMENT_PROMPTS}
    prompts |= {"query": query_prefix, "document": document_prefix}
    library |= {"prompts": prompts, "similarity_fn_name": "cosine"}
    if default := library.get("default_prompt_name"):
        library["default_prompt_name"] = "query" if default == "query" else "document"
    return pooling._replace(library_settings=json.dumps(library, indent=2).encode())


def _unknown(what: str) -> RankyardError:
    return RankyardError(
        f"The model has {what}, which rankyard does not apply, so its vectors would not be those of "
        "sentence-transformers. Choose a model with just an encoder, pooling and normalising."
    )


def pooling_files(pooling: Pooling, width: int, max_length: int) -> dict[str, bytes]:
    """The files of a trained model, in the older form that every release of sentence-transformers opens."""
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    if pooling.normalize:
        modules.append(("2_Normalize", "Normalize"))
    config: dict[str, Any] = {"word_embedding_dimension": width}
    if len(pooling.modes) == 1:
        config |= {key: mode in pooling.modes for mode, key in _MODE_KEYS.items()}
    else:  # Only the newer form keeps the order of several.
        config["pooling_mode"] = pooling.modes
    contents = {
        _MODULES: [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for n, (path, kind) in enumerate(modules)
        ],
        _TRANSFORMER: {"max_seq_length": max_length, "do_lower_case": False},
        _POOLING: config,
    }
    files = {name: json.dumps(content, indent=2).encode() for name, content in contents.items()}
    return files | {_LIBRARY: pooling.library_settings} if pooling.library_settings else files


def sentence_length(read: Reader) -> int | None:
    """The number of tokens at which sentence-transformers cuts this model's texts, if its own file says."""
    return _encoder_settings(read).get("max_seq_length")


def cross_encoder_activation(read: Reader) -> str | None:
    """The class that a reranker's score goes through, such as Identity. Releases name it in three places."""
    config = read_object(read, "config.json")
    path = (
        read_object(read, _LIBRARY).get("activation_fn")
        or (config.get("sentence_transformers") or {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    return path and str(path).rpartition(".")[2]
