"""Opens the model: pretrained, from scratch, or from the user's own function."""

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
import transformers

from ...errors import RankyardError
from ..data.rng import derive_seed
from ..data.vocabulary import Vocabulary
from ..model_files import (
    NOTES_FORMAT,
    NOTES_KEY,
    folder_reader,
    label_names,
    read_config,
    require_known_head,
    require_length,
    task_of,
)
from ..settings import Settings
from ..tasks import HEADS
from ..tasks.registry import make_task
from ..tasks.task import Task
from .config import fit_to_tokenizer, open_config, require_stock_class
from .weights import WeightChanges, renew_last_layer


class NoTrainedHead(RankyardError):
    """The model's answers would be random, as its weights have no head for the task."""


class Loaded(NamedTuple):
    model: Any
    task: Task
    changes: WeightChanges


def load_for_training(folder: Path, task: Task, settings: Settings, from_scratch: Vocabulary | None = None) -> Loaded:
    """Load the encoder, with the task's head for the task's labels.

    `from_scratch` leaves all weights random, in the sizes that suit this vocabulary.
    """
    loaded = _load(folder, task, settings, from_scratch, trains=True)
    if not task.head and getattr(loaded.model, "pooler", None) is not None:
        loaded.model.pooler.requires_grad_(False)  # No output depends on it, so its gradients would never come.
    return loaded


def load_trained(folder: Path, task_name: str | None, settings: Settings) -> Loaded:
    """Load a model to use as it is, for the named task or else its own. Raises if its answers would be random."""
    read = folder_reader(folder)
    own = task_of(read)
    if task_name != "embed" and not settings.model_def:
        require_known_head(read)
    # Older models do not say what they are, so their weights decide.
    names = [name] if (name := task_name or own) else ["mlm", "classify"]
    for name in names:
        model, task, changes = loaded = _load(folder, make_task(name, folder, settings), settings, None, trains=False)
        model.eval()
        if settings.model_def:
            if name != "mlm" or len(names) == 1 or model.get_output_embeddings() is not None:
                return loaded
            continue
        # A tagger's and a classifier's last layers can have the same name and shape.
        has_other_head = task.head.endswith("Classification") and own is not None and HEADS[own] != task.head
        if not changes.new and not has_other_head:
            if task.head:
                require_stock_class(model.config)
                changes.require_whole_head(model)
            return loaded
    what = f"for --task {task_name}" if task_name else "that rankyard knows"
    raise NoTrainedHead(
        f"The model has no trained head {what}, so its answers would be random. Train it first, and give that run as "
        "--model. For the vectors of a bare encoder, use `rankyard predict --task embed`."
    )


def _load(folder: Path, task: Task, settings: Settings, from_scratch: Vocabulary | None, *, trains: bool) -> Loaded:
    torch.default_generator.manual_seed(derive_seed(settings.seed, "weights"))
    notes = read_config(folder_reader(folder)).get(NOTES_KEY, {})
    if notes.get("format", NOTES_FORMAT) > NOTES_FORMAT:
        raise RankyardError(f"The model has format {notes['format']}, from a later release. Upgrade rankyard.")
    if settings.model_def:
        model, changes = _from_zoo(settings.model_def), WeightChanges()
        if notes.get("model_def") == settings.model_def and not from_scratch:
            _load_trained_weights(model, folder, settings.model_def)
        if task.head.endswith("Classification") and (trains or task.known_labels):
            _name_labels(model.config, task.labels, settings.model_def)
        if trains and not (task.problem_type and getattr(model.config, "problem_type", None)):
            task.configure(model.config)
    elif trains:
        model, changes = _to_train(folder, task, from_scratch)
    else:
        model, changes = _pretrained(folder, task, open_config(folder))
    if not task.head:
        task.configure(model.config)
    task.set_labels(label_names(model.config.to_dict()))
    require_length(model.config.to_dict(), settings.max_length)
    return Loaded(model, task, changes)


def _auto_class(task: Task) -> Any:
    return getattr(transformers, f"AutoModelFor{task.head}" if task.head else "AutoModel")


def _to_train(folder: Path, task: Task, from_scratch: Vocabulary | None) -> tuple[Any, WeightChanges]:
    config, has_labels = open_config(folder), task.head.endswith("Classification")
    kept_rows = task.kept_rows() if has_labels and not from_scratch else {}
    if has_labels and not kept_rows:  # Otherwise it first opens with its old labels, whose weights it needs.
        _set_labels(config, task.labels)
    if from_scratch:
        fit_to_tokenizer(config, from_scratch)
        model = _auto_class(task).from_config(config, dtype=torch.float32, trust_remote_code=False)
        changes = WeightChanges(new=["all"])
    else:
        model, changes = _pretrained(folder, task, config)
        if has_labels and not (kept_rows and task.labels == task.known_labels):
            renew_last_layer(model, len(task.labels), kept_rows, changes)
            _set_labels(model.config, task.labels)
            changes.kept_labels = [task.labels[row] for row in kept_rows]
    task.configure(model.config)
    return model, changes


def _pretrained(folder: Path, task: Task, config: Any) -> tuple[Any, WeightChanges]:
    try:
        model, loading_info = _auto_class(task).from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,  # A classifier's head is replaced when the labels change.
            output_loading_info=True,
            trust_remote_code=False,
        )
    except (OSError, ValueError, KeyError, ImportError, safetensors.SafetensorError) as error:
        raise RankyardError(f"The model does not open: {str(error).splitlines()[0]} Check --model.") from None
    return model, WeightChanges.of(model, loading_info)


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


def fit_vocabulary(model: Any, tokenizer_size: int, *, from_zoo: bool) -> str | None:
    """Give the model an embedding for each word that was added to its tokenizer. Returns a notice if it lacked any."""
    size = getattr(model.config, "vocab_size", tokenizer_size)
    if tokenizer_size <= size:
        return None
    if from_zoo:  # Its function must return the same shapes again, for the trained weights to load.
        raise RankyardError(
            f"The tokenizer has {tokenizer_size:,} tokens, but the zoo's model has room for {size:,}. "
            f"Give it vocab_size={tokenizer_size}, or give its own tokenizer as --model."
        )
    model.resize_token_embeddings(tokenizer_size)
    return (
        f"The tokenizer has {tokenizer_size:,} tokens, and the model had {size:,}. "
        "The added ones start near the mean of the others, and only training gives them a meaning."
    )
