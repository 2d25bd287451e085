"""The page of `rankyard report`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..contract.metrics.rank_times import RankTime
from ..experiments.comparison import Comparison
from ..runs.sweep import SweepStatus
from .charts import MOST_CHARTS, draw, draw_sizes, is_evaluated_once, metric_names
from .classes import shared_classes
from .eval_figures import FIGURES, figure_name, figure_text
from .facts import RunFacts
from .page import write_page
from .scatter import scatters, show_setting
from .usage_charts import draw_usage

MOST_RUNS = 16  # As many as the style sheet can tell apart.
_MOST_RANKS = 32
_ABSENT = "\N{EN DASH}"


@dataclass(frozen=True)
class SweepFacts:
    id: str
    created: float
    status: SweepStatus


def write_report(
    runs: Sequence[RunFacts], path: Path, comparison: Comparison | None = None, sweep: SweepFacts | None = None
) -> None:
    """`comparison` may have more runs than those that are drawn."""
    names = metric_names(runs)
    usage_charts, usage_unit = draw_usage(runs)
    write_page(
        path,
        "report.html",
        runs=runs,
        sweep=sweep,
        comparison=comparison,
        plots=scatters(comparison) if comparison else [],
        series={run.id: f"serie-{index}" for index, run in enumerate(runs)},
        show_setting=show_setting,
        charts=[draw(name, runs) for name in names[:MOST_CHARTS]],
        size_chart=draw_sizes(runs),
        usage_charts=usage_charts,
        usage_unit=usage_unit,
        undrawn=names[MOST_CHARTS:],
        is_evaluated_once=is_evaluated_once(runs),
        figures=_figures(runs),
        eval_figures=_eval_figures(runs),
        shared_classes=shared_classes([run.classes for run in runs]),
        shown_ranks=_shown_ranks,
        command_line=shlex.join,
    )


def _figures(runs: Sequence[RunFacts]) -> dict[str, list[str]]:
    """The headline numbers, for each run. One that no run has is left out."""
    columns: dict[str, tuple[str, list[float | None]]] = {
        "Steps": ("{:,.0f}", [run.steps for run in runs]),
        "Best step": ("{:,}", [run.choice.best_step if run.choice else None for run in runs]),
        "Model's step": ("{:,}", [run.choice.model_step if run.choice else None for run in runs]),
        "Last loss": ("{:.4g}", [run.last_loss for run in runs]),
        "Tokens/s": ("{:,.0f}", [run.tokens_per_second for run in runs]),
    }
    figures = {
        title: [_ABSENT if value is None else style.format(value) for value in values]
        for title, (style, values) in columns.items()
        if any(value is not None for value in values)
    }
    figures["Cost"] = [_cost(run) for run in runs]
    if any(run.saved for run in runs):
        figures["Saved by Spot"] = [f"${run.saved:,.2f}" if run.saved else _ABSENT for run in runs]
    return figures


def _eval_figures(runs: Sequence[RunFacts]) -> dict[str, list[str]]:
    """The same for each run's evaluation."""
    by_run = [run.eval_figures for run in runs]
    return {
        f"Eval {figure_name(name)}": [figure_text(name, each[name]) if name in each else _ABSENT for each in by_run]
        for name in FIGURES
        if any(name in each for each in by_run)
    }


def _cost(run: RunFacts) -> str:
    if not run.is_billed:
        return "none"
    return "unknown" if run.cost is None else f"${run.cost:,.2f}"


def _shown_ranks(run: RunFacts) -> list[RankTime]:
    slowest = sorted(run.ranks, key=lambda rank: -rank.own_work)[:_MOST_RANKS]
    return sorted(slowest, key=lambda rank: rank.rank)
