"""What every command starts from: the ranks, the tokenizer and the run's folder."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..errors import RankyardError
from .data.datasets import Dataset, PackedText, Sentences
from .data.shards import Shard
from .data.vocabulary import Vocabulary
from .hardware import choose_dtype
from .model.choosing import make_network
from .model.loading import load_model, require_vocabulary_fits
from .model.network import Network
from .model_files import folder_reader, is_classifier, label_names, read_config
from .settings import Settings
from .world import World

SUMMARY_FORMAT = 1


class Session:
    def __init__(self, settings: Settings, world: World, model_folder: Path | None = None) -> None:
        self.settings, self.world = settings, world
        self.folder = Path(os.environ["RANKYARD_RUN_DIR"])
        self.folder.mkdir(parents=True, exist_ok=True)
        self.model_folder = model_folder or Path(os.environ["RANKYARD_INPUT_MODEL"])
        self.vocabulary = Vocabulary(Path(os.environ["RANKYARD_INPUT_MODEL"]))
        config = read_config(folder_reader(self.model_folder))
        self.known_labels = label_names(config) if is_classifier(config) else []

    def open_model(self, labels: Sequence[str] | None, *, fresh: bool = False) -> Any:
        model = load_model(self.model_folder, self.settings, labels, fresh=fresh)
        require_vocabulary_fits(model, self.vocabulary.size)
        self.world.copy_from_first(model.to(self.world.device))
        return model

    def open_trained_model(self) -> Any:
        model = self.open_model(self.known_labels if self.settings.task != "mlm" else None)
        if model.untrained or (self.settings.task == "classify" and not (self.known_labels or self.settings.model_def)):
            raise RankyardError(
                "The model has no trained head for this task, so its answers would be random. "
                "Train it first, and give that run as --model."
            )
        return model

    def dtype(self, *, training: bool) -> torch.dtype:
        return choose_dtype(self.settings.precision, self.world.device, training=training)

    def network(self, model: Any, *, is_masked_lm: bool, training: bool = False) -> Network:
        own = bool(self.settings.model_def)
        return make_network(model, self.dtype(training=training), is_masked_lm=is_masked_lm, is_users_own=own)

    def dataset(self, shards: Sequence[Shard], model: Any) -> Dataset:
        settings = self.settings
        if settings.task == "mlm":
            return PackedText(shards, self.vocabulary, settings.max_length, settings.mask_probability)
        return Sentences(shards, self.vocabulary, settings.max_length, label_names(model.config.to_dict()))

    @property
    def rows_per_pass(self) -> int:
        """For evaluating and predicting: as many as in training, so that they fit the same memory."""
        share = -(-self.settings.batch_size // self.world.size)
        return min(share, self.settings.micro_batch_size or share)

    def write_summary(self, **summary: Any) -> None:
        if self.world.rank == 0:
            unfinished = self.folder / "summary.json.tmp"
            whole = {"format": SUMMARY_FORMAT, "world_size": self.world.size, **summary}
            unfinished.write_text(json.dumps(whole, indent=2) + "\n")
            unfinished.rename(self.folder / "summary.json")
