"""Writes a folder that transformers' from_pretrained opens."""

import copy
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ..data.vocabulary import Vocabulary
from ..model_files import NOTES_FORMAT, NOTES_KEY, TOKENIZER_CONFIG, TOKENIZER_FILES, folder_reader
from ..sentence_files import read_object
from ..settings import Settings
from ..tasks.task import Task


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy tensors to the CPU, where training cannot change them. A tied weight is kept only under its first name."""
    names: dict[tuple[int, torch.Size], str] = {}
    for name, tensor in tensors.items():
        names.setdefault((tensor.data_ptr(), tensor.shape), name)
    return {
        name: tensors[name].detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name in names.values()
    }


def write_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    safetensors.torch.save_file(tensors, path, {"format": "pt"})
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors makes its files private, whatever the umask.


class ModelWriter:
    """Writes weights together with the model's configuration and tokenizer, which it collects once."""

    def __init__(
        self, model: Any, task: Task, vocabulary: Vocabulary, settings: Settings, layout: dict[str, Any]
    ) -> None:
        """`layout` says how the training data was read."""
        self.config = copy.deepcopy(model.config)
        self.config.architectures = [type(model).__name__]
        self.config.dtype = torch.float32
        notes = {"task": settings.task, "max_length": settings.max_length, "model_def": settings.model_def}
        setattr(self.config, NOTES_KEY, {"format": NOTES_FORMAT, **notes, "layout": layout, **task.notes()})
        self.extra_files = task.extra_files()
        # A user's model may be of another type than the tokenizer's, whose class must then be spelled out.
        self.tokenizer = vocabulary.tokenizer if settings.model_def else None
        # Otherwise its files stay as they came, so that data prepared for one model serves those trained from it.
        read, self.length = folder_reader(vocabulary.folder), task.answering_length
        self.tokenizer_files = {name: content for name in TOKENIZER_FILES if (content := read(name)) is not None}

    def write(self, weights: dict[str, Tensor], folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self.config.to_json_file(folder / "config.json")
        write_tensors(weights, folder / "model.safetensors")
        if self.tokenizer is not None:
            self.tokenizer.save_pretrained(folder)
        else:
            for name, content in self.tokenizer_files.items():
                (folder / name).write_bytes(content)
        # So that transformers cuts a long text where rankyard does.
        settings = read_object(folder_reader(folder), TOKENIZER_CONFIG) | {"model_max_length": self.length}
        (folder / TOKENIZER_CONFIG).write_text(json.dumps(settings, indent=2))
        for name, content in self.extra_files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
