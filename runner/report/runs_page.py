"""The page of `rankyard report`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from .charts import MOST_CHARTS, draw, metric_names
from .facts import RunFacts
from .page import write_page
from .ranks import RankTime

MOST_RUNS = 16  # As many as the style sheet can tell apart.
_MOST_RANKS = 32


def write_report(runs: Sequence[RunFacts], path: Path) -> None:
    names = metric_names(runs)
    write_page(
        path,
        "report.html",
        runs=runs,
        charts=[draw(name, runs) for name in names[:MOST_CHARTS]],
        undrawn=names[MOST_CHARTS:],
        figures=_figures(runs),
        shown_ranks=_shown_ranks,
        command_line=shlex.join,
    )


def _figures(runs: Sequence[RunFacts]) -> dict[str, list[str]]:
    """The headline numbers, for each run. One that no run has is left out."""
    columns = {
        "Steps": ("{:,.0f}", [run.steps for run in runs]),
        "Last loss": ("{:.4g}", [run.last("loss") for run in runs]),
        "Eval loss": ("{:.4g}", [run.last("eval/loss") for run in runs]),
        "Eval accuracy": ("{:.1%}", [run.last("eval/accuracy") for run in runs]),
        "Tokens/s": ("{:,.0f}", [run.tokens_per_second for run in runs]),
    }
    figures = {
        title: ["\N{EN DASH}" if value is None else style.format(value) for value in values]
        for title, (style, values) in columns.items()
        if any(value is not None for value in values)
    }
    return figures | {"Cost": [_cost(run) for run in runs]}


def _cost(run: RunFacts) -> str:
    if not run.is_billed:
        return "none"
    return "unknown" if run.cost is None else f"${run.cost:,.2f}"


def _shown_ranks(run: RunFacts) -> list[RankTime]:
    slowest = sorted(run.ranks, key=lambda rank: -rank.own_work)[:_MOST_RANKS]
    return sorted(slowest, key=lambda rank: rank.rank)
