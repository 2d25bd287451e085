"""The set-up that training, evaluating and predicting share."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from ..contract.run.layout import MISTAKES, SUMMARY
from ..contract.storage.files import replacing
from .data.account import accounts, describe
from .data.facts import InputFacts
from .data.vocabulary import Vocabulary
from .hardware import choose_dtype
from .model.forward import ForwardPass
from .model.loading import Loaded, fit_vocabulary, load_for_training, load_trained
from .model.selection import select_forward
from .model.weights import WeightChanges
from .predictor import Predictor, open_predictor
from .settings import Settings
from .tasks.task import Task
from .world import World

SUMMARY_FORMAT = 1
_WIDE = 256


class Session:
    """One rank's tokenizer, model and run folder. `checkpoint` is loaded instead of the input model."""

    def __init__(self, settings: Settings, world: World, checkpoint: Path | None = None) -> None:
        self.settings, self.world, self.checkpoint = settings, world, checkpoint
        self.folder = Path(os.environ["RANKYARD_RUN_DIR"])
        self.folder.mkdir(parents=True, exist_ok=True)
        self.model_folder = checkpoint or Path(os.environ["RANKYARD_INPUT_MODEL"])
        self.vocabulary = Vocabulary(Path(os.environ["RANKYARD_INPUT_MODEL"]))
        self.inputs: list[InputFacts] = []
        self.changes = WeightChanges()
        self._is_frozen = False
        self._forward_passes: dict[torch.dtype, ForwardPass] = {}

    def open_for_training(self, task: Task) -> Any:
        from_scratch = self.settings.from_scratch and not self.checkpoint
        loaded = load_for_training(self.model_folder, task, self.settings, self.vocabulary if from_scratch else None)
        return self._placed(loaded)

    def open_trained(self, task_name: str | None) -> tuple[Any, Task]:
        """Open the model to evaluate or predict with. Raises if its head for the task would be random."""
        loaded, self._is_frozen = load_trained(self.model_folder, task_name, self.settings), True
        return self._placed(loaded), loaded.task

    def _placed(self, loaded: Loaded) -> Any:
        model, _, self.changes = loaded
        for line in self.changes.lines():
            self.world.log(line)
        if notice := fit_vocabulary(model, self.vocabulary.size, from_zoo=bool(self.settings.model_def)):
            self.world.log(notice)
        self.world.broadcast_model(model.to(self.world.device))
        return model

    @property
    def starts_trained(self) -> bool:
        """Whether the model that was opened can answer before any step, as it has the task's head."""
        has_weights = not self.settings.model_def and not self.checkpoint
        return has_weights and (not self.changes.new or bool(self.changes.kept_labels))

    def dtype(self, model: Any, *, training: bool) -> torch.dtype:
        # Masked LM's head is as wide as the vocabulary, however narrow the model.
        is_small = getattr(model.config, "hidden_size", _WIDE) < _WIDE and self.settings.task != "mlm"
        return choose_dtype(self.settings.precision, self.world.device, training=training, is_small=is_small)

    def forward_pass(self, model: Any, task: Task, *, training: bool = False) -> ForwardPass:
        """Training and evaluating share one if they can, as its kernels take time to build."""
        if (dtype := self.dtype(model, training=training)) not in self._forward_passes:
            options: dict[str, Any] = {"from_zoo": bool(self.settings.model_def), "kernels": self.settings.kernels}
            self._forward_passes[dtype] = select_forward(model, task, dtype, is_frozen=self._is_frozen, **options)
        return self._forward_passes[dtype]

    def predictor(self, forward: ForwardPass, rows_in_pass: int | None = None) -> Predictor:
        rows = rows_in_pass or self.micro_batch_size
        return Predictor(forward, self.vocabulary, self.settings.max_length, max_sequences=rows)

    def other_predictor(self, role: str, task_name: str, **given: Any) -> Predictor | None:
        """For the input `retriever` or `teacher`, if the job has it."""
        if not (folder := os.environ.get(f"RANKYARD_INPUT_{role.upper()}")):
            return None
        settings, log = self.settings, self.world.log
        given |= {"model_task": task_name, "precision": settings.precision}
        rows = settings.largest_micro_batch(1)
        return open_predictor(
            Path(folder), self.world.device, given, lambda line: log(f"--{role}: {line}"), max_sequences=rows
        )

    @property
    def micro_batch_size(self) -> int:
        """The rows in a pass when evaluating or predicting: as many as in training, so that they fit in memory too."""
        return self.settings.largest_micro_batch(self.world.size)

    def say_what_was_read(self, inputs: list[InputFacts]) -> None:
        """Log it now, and have it in the summary later."""
        self.inputs = inputs
        self.world.log(describe(inputs, self.settings.max_length))

    def summary(self, **facts: Any) -> dict[str, Any]:
        return {"format": SUMMARY_FORMAT, "world_size": self.world.size, **facts, **accounts(self.inputs)}

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._write(SUMMARY, json.dumps(summary, indent=2) + "\n")

    def write_mistakes(self, mistakes: Iterable[dict[str, Any]]) -> None:
        if lines := [json.dumps(mistake, ensure_ascii=False) + "\n" for mistake in mistakes]:
            self._write(MISTAKES, "".join(lines))

    def _write(self, name: str, content: str) -> None:
        if self.world.rank == 0:
            with replacing(self.folder / name) as draft:
                draft.write_text(content, encoding="utf-8", errors="backslashreplace")
