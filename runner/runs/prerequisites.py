"""Settles what `--after` names: which runs a new one has to wait for, and whether it can."""

from collections.abc import Sequence

from ..backends.submission import Prerequisite
from ..contract.control.dependencies import DELETED, stored_outcome
from ..contract.run.failures import RunState
from ..errors import RankyardError
from ..target import Target
from .find import open_run_or_sweep
from .submitted import Submitted


def prerequisites(given: Sequence[Submitted | str], target: Target) -> tuple[Prerequisite, ...]:
    """Those that have succeeded already are left out."""
    if isinstance(given, str):
        raise RankyardError(f"after is {given}, but it takes a list. Write it like after=[run].")
    opened = [open_run_or_sweep(each, target) if isinstance(each, str) else each for each in given]
    found = []
    for earlier in {each.id: each for each in opened}.values():
        status = earlier.status(explain=False)
        if status.finished and status.state != RunState.SUCCEEDED:
            raise RankyardError(
                f"It would wait for {earlier.id} to succeed, but that has ended as {status.state}. {status.reason}"
            )
        if not status.finished:
            _require_in_sight(earlier, target)
            found.append(Prerequisite(earlier.id, earlier.location, earlier.prepares()))
    return tuple(found)


def _require_in_sight(earlier: Submitted, target: Target) -> None:
    """A controller knows only its own stack's runs, and this machine's schedulers only their own."""
    outputs = target.batch_stack
    here = f"{outputs.project}/{outputs.stack}" if outputs else None
    if earlier.record.stack != here:
        why = f"it is on {f'stack {earlier.record.stack}' if earlier.record.stack else 'this machine'}"
    elif here and stored_outcome(earlier.store) == DELETED:
        why = "it has no ledger in which the controller would note its end"
    else:
        return
    raise RankyardError(
        f"A run on {f'stack {here}' if here else 'this machine'} cannot wait for {earlier.id}, as {why}. "
        f"Submit this one once that is over: rankyard wait {earlier.id}"
    )
