"""The set-up that training, evaluating and predicting share."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..errors import RankyardError
from .data.datasets import Dataset, PackedDataset, SentenceDataset
from .data.shards import Shard
from .data.vocabulary import Vocabulary
from .hardware import choose_dtype
from .model.forward import ForwardPass
from .model.loading import load_model, require_vocabulary_fits
from .model.selection import select_forward
from .model_files import folder_reader, is_classifier, label_names, read_config
from .settings import Settings
from .world import World

SUMMARY_FORMAT = 1


class Session:
    """One rank's tokenizer, model and run folder. `model_folder` is a checkpoint to load instead of the input model."""

    def __init__(self, settings: Settings, world: World, model_folder: Path | None = None) -> None:
        self.settings, self.world = settings, world
        self.folder = Path(os.environ["RANKYARD_RUN_DIR"])
        self.folder.mkdir(parents=True, exist_ok=True)
        self.model_folder = model_folder or Path(os.environ["RANKYARD_INPUT_MODEL"])
        self.vocabulary = Vocabulary(Path(os.environ["RANKYARD_INPUT_MODEL"]))
        config = read_config(folder_reader(self.model_folder))
        self.known_labels = label_names(config) if is_classifier(config) else []

    def open_model(self, labels: Sequence[str] | None, *, from_scratch: bool = False) -> Any:
        model = load_model(self.model_folder, self.settings, labels, from_scratch=from_scratch)
        require_vocabulary_fits(model, self.vocabulary.size)
        self.world.broadcast_model(model.to(self.world.device))
        return model

    def open_trained_model(self) -> Any:
        """Open the model to evaluate or predict with. Raises if its head for the task would be random."""
        task = self.settings.task
        model = self.open_model(None if task == "mlm" else self.known_labels)
        lacks_classifier = task == "classify" and not self.known_labels and not self.settings.model_def
        if model.untrained or lacks_classifier:
            raise RankyardError(
                "The model has no trained head for this task, so its answers would be random. "
                "Train it first, and give that run as --model."
            )
        return model

    def dtype(self, *, training: bool) -> torch.dtype:
        return choose_dtype(self.settings.precision, self.world.device, training=training)

    def forward_pass(self, model: Any, *, is_masked_lm: bool, training: bool = False) -> ForwardPass:
        from_zoo = bool(self.settings.model_def)
        return select_forward(model, self.dtype(training=training), is_masked_lm=is_masked_lm, from_zoo=from_zoo)

    def dataset(self, shards: Sequence[Shard], model: Any) -> Dataset:
        settings = self.settings
        if settings.task == "mlm":
            return PackedDataset(shards, self.vocabulary, settings.max_length, settings.mask_probability)
        return SentenceDataset(shards, self.vocabulary, settings.max_length, label_names(model.config.to_dict()))

    @property
    def micro_batch_size(self) -> int:
        """The rows in a pass when evaluating or predicting: as many as in training, so that they fit in memory too."""
        return self.settings.largest_micro_batch(self.world.size)

    def write_summary(self, **summary: Any) -> None:
        if self.world.rank == 0:
            unfinished = self.folder / "summary.json.tmp"
            content = {"format": SUMMARY_FORMAT, "world_size": self.world.size, **summary}
            unfinished.write_text(json.dumps(content, indent=2) + "\n")
            unfinished.rename(self.folder / "summary.json")
