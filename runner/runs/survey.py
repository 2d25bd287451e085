"""Filters runs, and adds them up."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from ..base.clock import aws_time
from ..contract.control.run_index import RunSummary
from ..contract.run.failures import RunState
from ..contract.system.threads import in_parallel
from ..errors import RankyardError, did_you_mean
from ..target import Target
from .run import Run
from .submitted import person
from .summaries import SummaryReader


@dataclass(frozen=True)
class Total:
    """What some runs add up to.

    Attributes:
        runs: How many they are.
        cost: The dollars that they have spent, as far as is known.
        unpriced: How many of them are billed at a price that is unknown.
    """

    runs: int
    cost: float
    unpriced: int


@dataclass(frozen=True)
class Survey:
    """The runs that match some filters.

    Attributes:
        runs: The newest of them, newest first.
        total: All of them together, however many are listed.
        by_person: The same for each submitter's name.
        by_pool: The same for each pool, as STACK POOL. A run that moved counts for the pool that it ended in.
        open: Returns the `Run` with a given id.
    """

    runs: list[RunSummary]
    total: Total
    by_person: dict[str, Total]
    by_pool: dict[str, Total]
    open: Callable[[str], Run] = field(repr=False, compare=False)


def short_name(submitter: str) -> str:
    return person(submitter).rpartition("/")[2]


def place_of(run: RunSummary) -> str:
    return f"{run.stack} {run.pool}" if run.stack else run.backend


def survey_runs(
    target: Target | None = None,
    limit: int = 20,
    *,
    name: str | None = None,
    states: Collection[str] = (),
    by: str | None = None,
    since: float | None = None,
    older_than: float | None = None,
) -> Survey:
    """List runs with their metrics and costs, and add up all that match. One that cannot be read is named on stderr.

    Args:
        target: With a stack, everyone's runs on it are listed. Otherwise those that this machine started are.
        limit: The most runs to list. The totals are not limited.
        name: Only those whose id, or whose sweep's id, starts so. It may hold *.
        states: Only those in one of these states.
        by: Only this person's: `me`, or a name as `rankyard jobs` shows it. It may hold *.
        since: Only those submitted within this many seconds.
        older_than: Only those submitted longer ago than this many seconds.

    Raises:
        RankyardError: A state is unknown, or there are runs but none can be read.
    """
    for state in set(states) - set(RunState):
        raise RankyardError(f"There is no state {state}. {did_you_mean(state, RunState)}")
    reader = SummaryReader(target or Target())
    if not (everything := reader.read()) and reader.unread:
        raise RankyardError("The state of no run could be read. The lines above say why.")
    people = list(map(short_name, reader.own_identities())) if by == "me" else [by or "*"]
    found = [
        run
        for run in everything
        if (not name or any(fnmatchcase(each or "", f"{name}*") for each in (run.id, run.sweep)))
        and (not states or run.state in states)
        and (not by or any(fnmatchcase(short_name(run.submitter).lower(), each.lower()) for each in people))
        and (since is None or _age(run) <= since)
        and (older_than is None or _age(run) > older_than)
    ]
    by_person, by_pool = _totals(found, lambda run: short_name(run.submitter)), _totals(found, place_of)
    return Survey(in_parallel(reader.with_metric, found[:limit]), _total(found), by_person, by_pool, reader.open)


def list_runs(target: Target | None = None, limit: int = 20) -> list[Run]:
    """Return the newest runs, newest first. One that cannot be read is named on stderr, and passed over.

    Args:
        target: With a stack, everyone's runs on it are listed. Otherwise those that this machine started are.
        limit: The most runs to return.
    """
    reader = SummaryReader(target or Target())
    return in_parallel(reader.open, [run.id for run in reader.read()[:limit]])


def _age(run: RunSummary) -> float:
    return (aws_time() if run.stack else time.time()) - run.created


def _total(runs: list[RunSummary]) -> Total:
    return Total(len(runs), sum(run.cost or 0 for run in runs), sum(bool(r.stack) and r.cost is None for r in runs))


def _totals(runs: list[RunSummary], key: Callable[[RunSummary], str]) -> dict[str, Total]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    totals = {name: _total(group) for name, group in groups.items()}
    return dict(sorted(totals.items(), key=lambda item: (-item[1].cost, -item[1].runs, item[0])))
