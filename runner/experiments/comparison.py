"""Several runs side by side: the settings in which they differ, and their order by one metric."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..contract.metrics.score import Metric, Ranking, why_not_comparable
from ..contract.run.failures import RunState
from ..contract.system.threads import in_parallel
from ..errors import RankyardError
from ..runs.run import Run
from .settings import compared_settings


@dataclass(frozen=True)
class Entrant:
    id: str
    state: RunState
    cost: float | None
    metric: Metric | None
    settings: dict[str, Any]  # Those in which the runs differ. None is one that this run lacks.
    rank: int | None  # From 1. Only a run that succeeded, with a number for the metric, has one.


@dataclass(frozen=True)
class Comparison:
    entrants: list[Entrant]  # The best first.
    differing: list[str]
    ranking: Ranking | None
    is_guessed: bool

    @property
    def ranked(self) -> list[Entrant]:
        return [each for each in self.entrants if each.rank]

    def as_json(self) -> dict[str, Any]:
        entrants = [vars(each) | {"metric": each.metric and vars(each.metric)} for each in self.entrants]
        return {"rank_by": self.ranking and str(self.ranking), "differing": self.differing, "ranking": entrants}


def compare(runs: Sequence[Run], asked: Ranking | None) -> Comparison:
    """With no ranking, they are ranked by their main metric, if all that have one agree on which that is."""
    statuses = in_parallel(lambda run: run.status(explain=False), runs)
    metrics = in_parallel(lambda run: run.metric(asked.metric if asked else None), runs)
    names = {metric.name for metric in metrics if metric}
    is_own_choice = any(run.record.ranked_by for run in runs)  # Which way is better is then not ours to guess.
    ranking = asked or (Ranking.usual(*names) if len(names) == 1 and not is_own_choice else None)
    if why := why_not_comparable(metrics):
        if asked:
            raise RankyardError(f"--rank-by is {asked}. {why}")
        ranking = None
    values = [
        metric.value if ranking and metric and status.state == RunState.SUCCEEDED else None
        for metric, status in zip(metrics, statuses, strict=True)
    ]
    settings = [compared_settings(run) for run in runs]
    every_name = dict.fromkeys(name for each in settings for name in each)
    differing = [name for name in every_name if any(each.get(name) != settings[0].get(name) for each in settings)]
    order = sorted(range(len(runs)), key=lambda n: ranking.key(values[n]) if ranking else (False, 0))
    entrants = [
        Entrant(
            runs[n].id,
            statuses[n].state,
            statuses[n].cost,
            metrics[n],
            {name: settings[n].get(name) for name in differing},
            None if values[n] is None else place,
        )
        for place, n in enumerate(order, 1)
    ]
    return Comparison(entrants, differing, ranking, is_guessed=bool(ranking and not asked))


def require_metric(comparison: Comparison) -> None:
    if comparison.ranking and not any(each.metric for each in comparison.entrants):
        raise RankyardError(
            f"--rank-by is {comparison.ranking}, but none of these runs has {comparison.ranking.metric}. "
            "`rankyard report --json` lists what they have, under `last` and `eval`."
        )
