"""Follows a run's evaluations: which step is best so far, and whether to go on. Each checkpoint stores this."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from ...contract.metrics.tasks import LOWER_IS_BETTER
from ...contract.run.layout import BEST_STEP
from ..data.inputs import EvalData
from ..model.saving import write_tensors
from ..settings import Settings
from ..tasks.task import Figures

_WEIGHTS = "best.safetensors"


@dataclass
class BestStep:
    metric: str
    eval_fingerprint: str
    is_kept: bool  # --best: its weights become the model, and its checkpoint is never pruned.
    step: int | None = None
    figures: Figures = field(default_factory=dict)
    mistakes: list[dict[str, Any]] = field(default_factory=list)
    last_evaluated: int = 0
    evaluations_since: int = 0
    before: Figures | None = None  # Those of the model that training started from, if it could answer.

    def __post_init__(self) -> None:
        self.weights: dict[str, Tensor] | None = None  # On rank 0, if they are kept.

    @classmethod
    def start(cls, eval_data: EvalData, settings: Settings, first_step: int) -> "BestStep":
        return cls(eval_data.metric, eval_data.fingerprint, is_kept=bool(settings.best), last_evaluated=first_step - 1)

    @property
    def value(self) -> float | None:
        return self.figures.get(self.metric)

    def note(self, step: int, figures: Figures, mistakes: list[dict[str, Any]]) -> bool:
        """Count an evaluation, and say whether it is the best so far. Of equals, the first is."""
        self.last_evaluated = step
        self.evaluations_since += 1
        self.before = self.before if step else figures
        if self.step is not None and not self.beats(figures[self.metric], self.value):
            return False
        self.step, self.figures, self.mistakes, self.evaluations_since = step, figures, mistakes, 0
        return True

    def beats(self, value: float | None, other: float | None) -> bool:
        """An undefined figure is worse than any other."""
        if value is None or other is None:
            return value is not None
        return value < other if self.metric in LOWER_IS_BETTER else value > other

    def write(self, checkpoint: Path, its_step: int) -> None:
        """The weights go along, so that any one checkpoint is enough to finish the run."""
        (checkpoint / BEST_STEP).write_text(json.dumps(asdict(self)))
        if self.weights and self.step != its_step:
            write_tensors(self.weights, checkpoint / _WEIGHTS)

    def resumed(self, checkpoint: Path, rows: int, *, with_weights: bool) -> "BestStep | None":
        """The checkpoint's own, or None if it has none whose figures and weights serve for this one."""
        if not (checkpoint / BEST_STEP).exists():
            return None
        saved = BestStep(**json.loads((checkpoint / BEST_STEP).read_text()))
        if ":" not in saved.eval_fingerprint and saved.figures.get("examples") == rows:
            saved.eval_fingerprint = self.eval_fingerprint  # Release 0.2 hashed its own format of prepared data.
        if (saved.metric, saved.eval_fingerprint) != (self.metric, self.eval_fingerprint):
            return None
        if self.is_kept and not saved.is_kept:
            return None
        saved.is_kept = self.is_kept
        if saved.is_kept and saved.step is not None and with_weights:
            name = _WEIGHTS if (checkpoint / _WEIGHTS).exists() else "model.safetensors"
            # A copy, since the file is mapped, and its checkpoint will be pruned.
            saved.weights = {key: each.clone() for key, each in safetensors.torch.load_file(checkpoint / name).items()}
        return saved
