"""Which step was best, and which became the model."""

from dataclasses import dataclass
from typing import Any

from ..contract.run.layout import SUMMARY
from .eval_figures import figure_name, figure_text, summary_figures
from .forms import Count, Form, Number, in_form


class _Best(Form):
    step: Count
    metric: str
    value: Number | None
    is_model: bool


class _Ending(Form):
    best: _Best
    steps: Count
    stopped_early: bool = False


@dataclass(frozen=True)
class StepChoice:
    best_step: int
    model_step: int
    sentence: str


def read_choice(summary: dict[str, Any], notes: list[str]) -> StepChoice | None:
    if summary.get("best") is None or not (ending := in_form(_Ending, summary, f"best in {SUMMARY}", notes)):
        return None
    best, last = ending.best, ending.steps
    figure = f"{figure_name(best.metric)}, {figure_text(best.metric, best.value)}"
    if best.is_model:
        sentence = f"The model is step {best.step:,} of {last:,}. Of the steps evaluated, it has the best {figure}."
    elif best.value == summary_figures(summary).get(best.metric):
        sentence = f"The model is the last step, {last:,}. Step {best.step:,} already had the same {figure}."
    else:
        sentence = (
            f"The model is the last step, {last:,}, but step {best.step:,} had the best {figure}. "
            f"To keep the best step, train with --best {best.metric}."
        )
    if ending.stopped_early:
        sentence += f" Training stopped early, as {figure_name(best.metric)} no longer improved."
    return StepChoice(best.step, best.step if best.is_model else last, sentence)
