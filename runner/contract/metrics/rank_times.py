"""Where each rank's time went, and which ranks kept the others waiting."""

import statistics
from dataclasses import dataclass
from typing import Any

_SLOWER_BY = 1.2
_SHARE_OF_THE_RUN = 0.05
_CHEAPER_BY = 0.75  # More nodes nearly always cost a little more.


@dataclass
class RankTime:
    rank: int
    data_seconds: float
    compute_seconds: float
    communication_seconds: float
    straggler: bool = False
    optimizer_seconds: float = 0  # The part of computing that every rank repeats.

    @property
    def own_work(self) -> float:
        return self.data_seconds + self.compute_seconds

    @property
    def total(self) -> float:
        return self.own_work + self.communication_seconds


def rank_times(summary: dict[str, Any]) -> list[RankTime]:
    """Each rank's times from summary.json."""
    entries = summary.get("ranks")
    ranks = [rank_time(entry) for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    mark_stragglers(ranks)
    return ranks


def rank_time(entry: dict[str, Any]) -> RankTime:
    """A program may write anything. What is not a sound number counts as 0."""
    keys = ("rank", "data_seconds", "compute_seconds", "communication_seconds", "optimizer_seconds")
    given = [entry.get(key, 0) for key in keys]
    rank, data, compute, communication, optimizer = (
        float(value) if type(value) in (int, float) and 0 < value < 1e100 else 0.0 for value in given
    )
    return RankTime(int(rank), data, compute, communication, optimizer_seconds=min(optimizer, compute))


@dataclass(frozen=True)
class OneNode:
    """The same steps on one node, as multiples of what they took and cost."""

    time: float
    cost: float


def cheaper_on_one_node(ranks: list[RankTime], nodes: int) -> OneNode | None:
    """This assumes that one node's ranks would do all the work at the same pace, with no waiting."""
    if nodes < 2 or len(ranks) < nodes or not (taken := max(rank.total for rank in ranks)):
        return None
    repeated = statistics.fmean(rank.optimizer_seconds for rank in ranks)
    time = (nodes * (statistics.fmean(rank.own_work for rank in ranks) - repeated) + repeated) / taken
    return OneNode(time, time / nodes) if 0 < time / nodes < _CHEAPER_BY else None


def usual_work(ranks: list[RankTime]) -> float:
    return statistics.median_low(rank.own_work for rank in ranks) if ranks else 0


def mark_stragglers(ranks: list[RankTime]) -> None:
    """A straggler is a rank whose own work is longer, so that the others wait."""
    usual = usual_work(ranks)
    for each in ranks:
        each.straggler = each.own_work > max(usual * _SLOWER_BY, usual + each.total * _SHARE_OF_THE_RUN)
