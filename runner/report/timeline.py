"""A run's time, from its submission to its end."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..contract.run.attempts import Attempt
from ..contract.run.failures import RunState


@dataclass(frozen=True)
class Span:
    attempt: int
    phase: str  # queued, starting, lost, interrupted, or the attempt's state.
    start: float  # Seconds since the run was submitted.
    seconds: float


def sizes(created: float, attempts: Sequence[Attempt]) -> list[tuple[float, int]]:
    """Each change in the number of nodes that train: the seconds since the run was submitted, and the new number."""
    changes = [(0.0, 0)]
    for attempt in attempts:
        if attempt.nodes:
            changes.append((max(attempt.started - created, changes[-1][0]), attempt.nodes))
            changes.append((max((attempt.ended or attempt.updated) - created, changes[-1][0]), 0))
    return changes


def timeline(created: float, attempts: Sequence[Attempt], state: RunState, now: float) -> list[Span]:
    spans: list[Span] = []
    reached = created

    def extend(attempt: int, phase: str, until: float) -> None:
        nonlocal reached
        # The client's clock and the nodes' may disagree.
        spans.append(Span(attempt, phase, reached - created, max(until - reached, 0)))
        reached = max(reached, until)

    for attempt in attempts:
        last_seen = attempt.ended or attempt.updated
        # A main node that was lost, or killed, never recorded its attempt's end.
        is_cut_short = attempt.state == RunState.RUNNING and (attempt is not attempts[-1] or state != RunState.RUNNING)
        extend(attempt.attempt, "queued", attempt.started)
        extend(attempt.attempt, "starting", attempt.launched or last_seen)
        ending = "interrupted" if attempt.failure and attempt.failure.is_interruption else attempt.state
        extend(attempt.attempt, "lost" if is_cut_short else ending, last_seen)
    if state == RunState.QUEUED:
        extend(attempts[-1].attempt + 1 if attempts else 1, "queued", now)
    return spans
