"""Opens the model: pretrained, from scratch, or from the user's own function."""

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from ...errors import RankyardError
from ..data.rng import derive_seed
from ..model_files import NOTES_FORMAT, NOTES_KEY, folder_reader, label_names, read_config, require_length
from ..settings import Settings


def load_model(folder: Path, settings: Settings, labels: Sequence[str] | None, *, from_scratch: bool = False) -> Any:
    """Load a classifier for `labels`, or with None a masked-LM model. `from_scratch` leaves the weights random.

    The returned model's `untrained` attribute lists the weights that the folder did not supply.
    """
    torch.default_generator.manual_seed(derive_seed(settings.seed, "weights"))
    notes = read_config(folder_reader(folder)).get(NOTES_KEY, {})
    if notes.get("format", NOTES_FORMAT) > NOTES_FORMAT:
        raise RankyardError(f"The model has format {notes['format']}, from a later release. Upgrade rankyard.")
    if settings.model_def:
        model = _from_zoo(settings.model_def)
        if notes.get("model_def") == settings.model_def and not from_scratch:
            _load_trained_weights(model, folder, settings.model_def)
        if labels:
            _name_labels(model.config, labels, settings.model_def)
        model.untrained = []
    else:
        model = _from_folder(folder, labels, from_scratch)
    require_length(model.config.to_dict(), settings.max_length)
    return model


def _from_folder(folder: Path, labels: Sequence[str] | None, from_scratch: bool) -> Any:
    auto_class: Any = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModelForMaskedLM
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if labels:
            _set_labels(config, labels)
            config.problem_type = "single_label_classification"
        if from_scratch:
            model = auto_class.from_config(config, dtype=torch.float32, trust_remote_code=False)
            loading_info = {}
        else:
            model, loading_info = auto_class.from_pretrained(
                folder,
                config=config,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,  # A classifier's head is replaced when the labels change.
                output_loading_info=True,
                trust_remote_code=False,
            )
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise RankyardError(f"The model does not open: {str(error).splitlines()[0]} Check --model.") from None
    mismatched = [name for name, *_ in loading_info.get("mismatched_keys", ())]
    model.untrained = sorted([*loading_info.get("missing_keys", ()), *mismatched])
    in_encoder = [name for name in model.untrained if name.startswith(model.base_model_prefix) and "pooler" not in name]
    if in_encoder:
        raise RankyardError(
            f"The model's weights do not fit its config.json: {in_encoder[0]} is missing or of another size. "
            "Mend the folder, or start from random weights with --from-scratch."
        )
    return model


def _from_zoo(model_def: str) -> Any:
    module_name, _, function_name = model_def.rpartition(".")
    sys.dont_write_bytecode = True  # Leave the user's folder as it is.
    sys.path.insert(0, os.getcwd())  # The zoo is the job's source folder.
    function = getattr(importlib.import_module(module_name), function_name, None)
    if not callable(function):
        raise RankyardError(f"--model-def is {model_def}, but {module_name} has no function {function_name}. Add it.")
    model = function()
    if not isinstance(model, transformers.PreTrainedModel):
        raise RankyardError(
            f"{model_def}() returned a {type(model).__name__}, but it must return a transformers PreTrainedModel."
        )
    return model.float()


def _load_trained_weights(model: Any, folder: Path, model_def: str) -> None:
    try:
        safetensors.torch.load_model(model, folder / "model.safetensors")
    except RuntimeError as error:
        raise RankyardError(
            f"{model_def}() no longer returns the model that was trained. Restore its code, or train again. {error}"
        ) from None


def _name_labels(config: Any, labels: Sequence[str], model_def: str) -> None:
    own = label_names(config.to_dict())
    if set(labels) <= set(own):
        return
    if len(labels) != len(own):
        raise RankyardError(
            f"The data has {len(labels)} labels, but {model_def}() returns a model for {len(own)}. "
            f"Give it num_labels={len(labels)}."
        )
    _set_labels(config, labels)


def _set_labels(config: Any, labels: Sequence[str]) -> None:
    config.id2label = dict(enumerate(labels))
    config.label2id = {name: n for n, name in enumerate(labels)}


def require_vocabulary_fits(model: Any, tokenizer_size: int) -> None:
    size = getattr(model.config, "vocab_size", tokenizer_size)
    if tokenizer_size > size:
        raise RankyardError(
            f"The tokenizer has {tokenizer_size:,} tokens, but the model has room for {size:,}. "
            "Raise its vocab_size, or use its own tokenizer."
        )
