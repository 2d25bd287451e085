"""Line charts as inline SVG. Only numbers go in: titles and legends are the page's, which escapes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pygal
from markupsafe import Markup
from pygal.style import Style

from .facts import RunFacts
from .metrics import Curve

_TITLES = {
    "loss": "Training loss",
    "eval/loss": "Evaluation loss",
    "eval/accuracy": "Evaluation accuracy",
    "tokens_per_second": "Tokens per second",
    "learning_rate": "Learning rate",
}
_CONSTANT = {"eval/examples"}
MOST_CHARTS = 24
_STRETCHES = 250
_MOST_DOTS = 30


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup


def metric_names(runs: Sequence[RunFacts]) -> list[str]:
    names = {name: None for run in runs for name in run.metrics.curves if name not in _CONSTANT}
    return [name for name in _TITLES if name in names] + [name for name in names if name not in _TITLES]


def draw(name: str, runs: Sequence[RunFacts]) -> Chart:
    """One metric of every run, on the same axes."""
    curves = [run.metrics.curves.get(name) for run in runs]
    chart = pygal.XY(
        width=520,
        height=290,
        margin=12,
        margin_right=24,
        show_legend=False,
        show_x_guides=False,
        max_scale=6,
        min_scale=3,
        truncate_label=-1,
        xrange=_step_range([curve for curve in curves if curve]),
        value_formatter=short_number,
        x_value_formatter=short_number,
        style=Style(label_font_size=12, major_label_font_size=12),
        js=[],
        css=[],
    )
    for curve in curves:  # Empty ones too, so that a run has the same colour in every chart.
        points = curve.thinned(_STRETCHES) if curve else []
        chart.add("", points, show_dots=len(points) <= _MOST_DOTS, dots_size=3)
    chart.add_xml_filter(_bare)
    return Chart(_TITLES.get(name, name), Markup(chart.render(is_unicode=True, disable_xml_declaration=True)))


def short_number(value: float) -> str:
    for size, suffix in ((1e15, None), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}" if suffix else f"{value:.4g}"
    return f"{value:.4g}"


def _step_range(curves: list[Curve]) -> tuple[float, float]:
    return min(0, *(curve.steps[0] for curve in curves)), max(1, *(curve.steps[-1] for curve in curves))


def _bare(root: Any) -> Any:
    """Drop pygal's script, styles and tooltips. The page has one style sheet for all charts, and runs no script."""
    for parent in list(root.iter()):
        for child in list(parent):
            if child.tag in ("defs", "desc", "title") or "tooltip-overlay" in child.get("class", ""):
                parent.remove(child)
    return root
