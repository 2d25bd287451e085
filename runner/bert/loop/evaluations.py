"""The evaluations during training: when they are due, which step they choose, and when they end the run."""

import math
import threading
from typing import Any

from ..data.inputs import EvalData
from ..evaluate import Evaluation, Evaluator, format_figure, format_figures, single_figures
from ..model.forward import ForwardPass
from ..model.saving import snapshot
from ..session import Session
from .best import BestStep
from .loader import BatchLoader
from .metrics import MetricsLogger


class Evaluations:
    def __init__(self, session: Session, forward: ForwardPass, data: EvalData, loader: BatchLoader) -> None:
        self._forward, self._evaluator = forward, Evaluator(session, forward, data)
        self._settings, self._world, self._total_steps = session.settings, session.world, loader.total_steps
        self._interval = self._settings.eval_every
        self._latest: Evaluation | None = None
        self.best = BestStep.start(data, self._settings, 0 if session.starts_trained else 1)
        is_choosing = self._settings.best or self._settings.patience
        if is_choosing and not self._interval:
            # An epoch of a large corpus is too long to wait.
            self._interval = min(loader.steps_per_epoch, math.ceil(self._total_steps / 3))
            self._world.log(f"evaluating every {self._interval:,} steps, as --eval-every is not given")
        if self._settings.patience and not self._settings.best:
            self._world.log(
                f"--patience watches {data.metric}. To watch another, or to keep its best step, give --best."
            )
        if session.checkpoint:
            resumed = self.best.resumed(session.checkpoint, len(data.rows), with_weights=self._world.rank == 0)
            if is_choosing and not resumed:
                self._world.log("The best step is chosen from here on, as the earlier ones were not measured this way.")
            self.best = resumed or self.best

    def is_due(self, step: int) -> bool:
        is_scheduled = step in (0, self._total_steps) or (self._interval and step % self._interval == 0)
        return bool(is_scheduled) and step > self.best.last_evaluated

    @property
    def is_out_of_patience(self) -> bool:
        return self.best.evaluations_since >= (self._settings.patience or math.inf)

    def run(self, step: int, metrics: MetricsLogger, stopping: threading.Event) -> bool:
        """Evaluate the model as it is after this step. Returns False if a signal cut that short."""
        best, self._latest = self.best, self._evaluator.run(stopping)
        if not self._latest:
            return False
        if step > best.last_evaluated:
            metrics.write_evaluation(step, single_figures(self._latest.figures))
            if best.note(step, *self._latest) and best.is_kept and self._world.rank == 0:
                best.weights = snapshot(self._forward.model.state_dict())
        self._world.log(
            f"{f'after step {step}' if step else 'before training'}: {format_figures(self._latest.figures)}"
        )
        return True

    def of_model(self, last_step: int, metrics: MetricsLogger, stopping: threading.Event) -> Evaluation | None:
        """The evaluation of the step that becomes the model. None if a signal came first."""
        best = self.best
        if best.last_evaluated < last_step or not (self._latest or best.is_kept):
            self.run(last_step, metrics, stopping)
            if not self._latest:
                return None
        return Evaluation(best.figures, best.mistakes) if best.is_kept else self._latest

    def conclude(self, last_step: int, of_model: Evaluation) -> dict[str, Any]:
        """Say how the choice fell, and return that for the summary."""
        best, log = self.best, self._world.log
        stopped_early = last_step < self._total_steps
        if stopped_early:
            log(f"stopped early: {best.metric} did not improve in {best.evaluations_since} evaluation(s)")
        its_figure = f"{best.metric} {format_figure(best.value)}"
        if best.is_kept:
            log(f"model/ is step {best.step}, which has the best {its_figure}")
        elif best.beats(best.value, of_model.figures[best.metric]):
            better = (
                f"Step {best.step} was better than the last" if best.step else "The model was better before training"
            )
            log(f"{better}, with {its_figure}. To keep it: --best {best.metric}")
        is_model = best.is_kept or best.step == last_step
        chosen = {"step": best.step, "metric": best.metric, "value": best.value, "is_model": is_model}
        before = {"eval_before": single_figures(best.before)} if best.before else {}
        return {"eval": of_model.figures, **before, "best": chosen, "stopped_early": stopped_early}
