"""A run's time and money by its ledger. The controller, the nodes and the client all count this way."""

import math

from .failures import Failure, out_of_money, out_of_time
from .ledger import JobEntry, Ledger
from .timeouts import SAVING_SECONDS


def _node_hours(entry: JobEntry, now: float) -> float:
    running = sum(max((now if stop is None else stop) - start, 0) for start, stop in entry.spans)
    return float(entry.nodes * (running + (entry.boot_seconds if entry.has_booted else 0)) / 3600)


def dollars_spent(ledger: Ledger, now: float) -> float | None:
    """None if a price is unknown."""
    return _total([(entry.price, _node_hours(entry, now)) for entry in ledger.jobs])


def dollars_on_demand(ledger: Ledger, now: float) -> float | None:
    """What the same hours would have cost with no Spot."""
    return _total([(entry.on_demand_price, _node_hours(entry, now)) for entry in ledger.jobs])


def _total(prices_and_hours: list[tuple[float | None, float]]) -> float | None:
    if not any(price is not None for price, _ in prices_and_hours):
        return None
    if any(price is None and hours for price, hours in prices_and_hours):
        return None
    return sum((price or 0) * hours for price, hours in prices_and_hours)


def seconds_run(ledger: Ledger, now: float) -> float:
    """The time in which any of the run's jobs was running."""
    spans = sorted((start, now if stop is None else stop) for entry in ledger.jobs for start, stop in entry.spans)
    total, reached = 0.0, -math.inf
    for start, stop in spans:
        total += max(stop - max(start, reached), 0)
        reached = max(reached, stop)
    return total


def limit_reached(ledger: Ledger, now: float, timeout: int | None, max_cost: float | None) -> Failure | None:
    """The cost limit counts as reached a little early, which leaves the ranks time to save."""
    if max_cost and (dollars_spent(ledger, now + SAVING_SECONDS) or 0) >= max_cost:
        return out_of_money()
    if timeout and seconds_run(ledger, now) >= timeout:
        return out_of_time(timeout)
    return None
