"""Where a run wastes money: idle GPUs, one slow rank, too many nodes, and a disk that is about to end it."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from ..base.units import show_seconds
from ..contract.metrics.rank_times import RankTime, cheaper_on_one_node, mark_stragglers, usual_work
from ..contract.run.usage import GpuTotals, UsageRecord
from ..contract.text import show_bytes, some_of

_JUDGED_AFTER_SECONDS = 120  # Every program idles while it starts.
_IDLE_NOW_SECONDS = 60
_IDLE_SHARE, _LOW_USE_SHARE, _THROTTLED_SHARE = 0.25, 0.25, 0.25
_LEAST_WAIT_SECONDS = 30
_BUSY_PERCENT, _LAG_PERCENT = 60, 25

_Gpus = dict[str, GpuTotals]  # By what to call each.


@dataclass(frozen=True)
class Waste:
    """One way in which a run wastes money.

    Attributes:
        kind: idle_gpus, slow_rank, too_many_nodes or disk.
        message: What was seen and what to do, in sentences.
        dollars: An estimate of what it has cost so far, if one can be made.
    """

    kind: str
    message: str
    dollars: float | None = None


def find_waste(record: UsageRecord, ranks: list[RankTime], cost: float | None, *, is_live: bool) -> list[Waste]:
    """`ranks` are those of the run's summary, if it has one, and `cost` is the whole run's."""
    gpus = {f"GPU {gpu.index} of node {node.node}": gpu for node in record.nodes for gpu in node.gpus}
    gpus = {name: gpu for name, gpu in gpus.items() if gpu.seconds >= _JUDGED_AFTER_SECONDS}
    price = cost / record.totals.node_seconds if cost and record.totals.node_seconds else None  # Of a node's second.
    ranks, whole_price = ranks or _times_so_far(record), price and price * len(record.nodes)
    slow = (
        _slow_rank(ranks, whole_price) or _lagging_gpu(gpus) or _too_many_nodes(ranks, len(record.nodes), whole_price)
    )
    found = [_idle_gpus(record, gpus, price, is_live), slow, _throttled_gpus(gpus), *_disks(record, is_live)]
    return [each for each in found if each]


def _costing(dollars: float | None) -> str:
    return f", which cost about ${dollars:,.2f}" if dollars and dollars >= 0.01 else ""


def _idle_gpus(record: UsageRecord, gpus: _Gpus, price: float | None, is_live: bool) -> Waste | None:
    totals, each_node, sentences = record.totals, max(record.gpus_per_node, 1), []
    dollars = price and price * totals.idle_gpu_seconds / each_node
    if is_live and record.idle_seconds >= _IDLE_NOW_SECONDS:
        sentences.append(
            f"No GPU has done anything for {show_seconds(record.idle_seconds)}. See why with --tracebacks."
        )
    unused = [name for name, gpu in gpus.items() if not gpu.busy_seconds]
    if totals.gpu_seconds >= _JUDGED_AFTER_SECONDS * each_node * max(len(record.nodes), 1):
        idle, use = totals.idle_gpu_seconds / totals.gpu_seconds, totals.busy_gpu_seconds / totals.gpu_seconds
        if idle >= _IDLE_SHARE or use < _LOW_USE_SHARE or unused:
            sentences.append(
                f"The GPUs were idle for {idle:.0%} of the time that the ranks ran{_costing(dollars)}. "
                f"Their mean use was {use:.0%}."
            )
            if len(unused) == len(gpus) > 0:
                sentences.append("None was seen at work. Check that the program uses them, or run it without GPUs.")
            elif unused:
                sentences.append(f"Never used: {some_of(unused)}. Start a rank for each GPU, or ask for fewer.")
            else:
                sentences.append("Load data faster, do the CPU's work in a job of its own, or ask for fewer GPUs.")
    return Waste("idle_gpus", " ".join(sentences), dollars) if sentences else None


def _times_so_far(record: UsageRecord) -> list[RankTime]:
    """The ranks reported at different moments, so each is scaled to the earliest."""
    reported = [rank for node in record.nodes for rank in node.sample.rank_times if rank.total > 0]
    shortest, ranks = min((rank.total for rank in reported), default=0), []
    for rank in reported:
        parts = (rank.data_seconds, rank.compute_seconds, rank.communication_seconds, rank.optimizer_seconds)
        data, compute, communication, optimizer = (part * shortest / rank.total for part in parts)
        ranks.append(RankTime(rank.rank, data, compute, communication, optimizer_seconds=optimizer))
    mark_stragglers(ranks)
    return ranks


def _slow_rank(ranks: list[RankTime], price: float | None) -> Waste | None:
    """`price` is that of a second of the whole run."""
    slow, usual = sorted((rank for rank in ranks if rank.straggler), key=lambda rank: -rank.own_work), usual_work(ranks)
    if not slow or (wait := slow[0].own_work - usual) < _LEAST_WAIT_SECONDS:
        return None
    dollars = price and price * wait
    is_data = slow[0].data_seconds - statistics.median_low(rank.data_seconds for rank in ranks) > wait / 2
    cause = (
        "waiting for data. Look at its node's disk and CPU" if is_data else "computing. Look at its GPU and its rows"
    )
    others = f" Also slow: {some_of([f'rank {rank.rank}' for rank in slow[1:]])}." if slow[1:] else ""
    message = (
        f"Rank {slow[0].rank} kept the others waiting for {show_seconds(wait)} of {show_seconds(slow[0].total)}"
        f"{_costing(dollars)}. It spent that mostly {cause}.{others}"
    )
    return Waste("slow_rank", message, dollars)


def _too_many_nodes(ranks: list[RankTime], nodes: int, price: float | None) -> Waste | None:
    if not (one := cheaper_on_one_node(ranks, nodes)):
        return None
    if (lost := max(rank.total for rank in ranks) * (1 - one.cost)) < _LEAST_WAIT_SECONDS:
        return None
    dollars = price and price * lost
    message = (
        f"The {nodes} nodes spent {1 - one.cost:.0%} of their time waiting for each other or repeating each other's "
        f"work{_costing(dollars)}. One node would take about {one.time:.1f} times as long, for {one.cost:.0%} of the "
        "cost. Use fewer nodes, or a larger batch."
    )
    return Waste("too_many_nodes", message, dollars)


def _lagging_gpu(gpus: _Gpus) -> Waste | None:
    """A GPU that waits for others in NCCL reads as busy, so the one that they wait for is the one that does not."""
    uses = {name: use for name, gpu in gpus.items() if (use := gpu.mean_use)}
    if not uses or (usual := statistics.median_high(uses.values())) < _BUSY_PERCENT:
        return None
    name = min(uses, key=uses.__getitem__)
    if uses[name] > usual - _LAG_PERCENT:
        return None
    message = (
        f"{name} was {uses[name]:.0f}% busy, against {usual:.0f}% for the others. A GPU that waits for another reads "
        "as busy, so its rank is probably the slow one. Look at how that rank gets its data."
    )
    return Waste("slow_rank", message)


def _throttled_gpus(gpus: _Gpus) -> Waste | None:
    if not (names := [name for name, gpu in gpus.items() if gpu.throttled_seconds >= gpu.seconds * _THROTTLED_SHARE]):
        return None
    message = f"Heat or the power supply slowed {some_of(names)}, and all ranks go at the pace of the slowest."
    return Waste("slow_rank", f"{message} Cool that machine, or continue on another with --resume.")


def _disks(record: UsageRecord, is_live: bool) -> Iterator[Waste]:
    """Only the fullest is described, as nodes mostly fill alike."""
    left = next((node.sample.progress.seconds_left for node in record.nodes if node.sample.progress), None)

    def fills_before_the_end(full_in: float | None) -> bool:
        return is_live and (left is None or left > (full_in or 0))

    nodes = [
        node
        for node in record.nodes
        if node.sample.is_disk_low or (node.sample.is_disk_filling and fills_before_the_end(node.sample.disk_full_in))
    ]
    if nodes:
        fullest = min(nodes, key=lambda node: node.sample.disk_free or 0)
        free, full_in = show_bytes(fullest.sample.disk_free or 0), fullest.sample.disk_full_in
        pace = f", and at this pace is full in {show_seconds(full_in)}" if is_live and full_in is not None else ""
        others = f" {len(nodes) - 1} more node(s) are short too." if nodes[1:] else ""
        message = (
            f"The disk of node {fullest.node} {'has' if is_live else 'had'} only {free} free{pace}.{others} A full "
            "disk ends a run. Keep fewer checkpoints, free some space, or raise the pool's rootVolumeGiB."
        )
        yield Waste("disk", message)
