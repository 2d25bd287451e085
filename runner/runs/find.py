"""Finds runs and sweeps by name."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from ..base.terminal import say
from ..contract.control.retention import RUN_ID
from ..errors import RankyardError
from ..target import Target
from .remembered import ListedRun, holds_a_record, remembered
from .run import Run
from .submitted import NoSuchRun, person
from .sweep import Sweep

if TYPE_CHECKING:
    from ..base.aws import Aws

_STAMP = slice(-22, None)  # An id ends with the time of its submission.


def _in_bucket(target: Target, prefix: str = "") -> list[ListedRun]:
    if not (outputs := target.stack_outputs):
        return []
    request = {"Bucket": outputs.bucket, "Prefix": f"runs/{prefix}", "Delimiter": "/"}
    ids = [
        item["Prefix"].split("/")[1] for item in target.aws.pages("s3", "list_objects_v2", "CommonPrefixes", **request)
    ]
    ids.sort(key=lambda run_id: run_id[_STAMP], reverse=True)
    return [
        ListedRun(id=run_id, location=f"s3://{outputs.bucket}/runs/{run_id}", region=outputs.region) for run_id in ids
    ]


def open_listed(listed: ListedRun, target: Target) -> Run:
    return Run(listed.location, _aws_for(listed, target))


def _aws_for(listed: ListedRun, target: Target) -> "Aws | None":
    return target.aws_for(listed.profile, listed.region) if listed.location.startswith("s3://") else None


def _open_either(listed: ListedRun, target: Target) -> Run | Sweep:
    try:
        return open_listed(listed, target)
    except NoSuchRun as no_run:
        try:
            return Sweep(listed.location, _aws_for(listed, target))
        except NoSuchRun:
            raise no_run from None


def sweep_of(trial: Run, target: Target) -> Sweep | None:
    """None if it is no trial, or has been parted from its sweep."""
    if not trial.record.sweep:
        return None
    folder = trial.location.rpartition("/")[0]
    with contextlib.suppress(NoSuchRun):
        if folder.startswith("s3://"):
            return Sweep(f"{folder}/{trial.record.sweep}", target.aws_for(trial.profile, trial.record.region))
        return Sweep(folder)
    return None


def _openable(candidates: list[ListedRun], target: Target) -> Iterator[Run]:
    """Open each run, and pass over those whose files, or whole bucket, have been deleted."""
    for listed in candidates:
        try:
            yield open_listed(listed, target)
        except NoSuchRun:
            continue


def _readable(candidates: list[ListedRun], target: Target) -> Iterator[Run]:
    """Like `_openable`, but a run that is damaged, or from a later release, is named and passed over."""
    for listed in candidates:
        try:
            yield from _openable([listed], target)
        except (RankyardError, OSError) as error:
            say(f"Run {listed.id} is passed over: {error}")


def _on_stack(target: Target) -> Iterator[Run]:
    outputs = target.stack_outputs
    runs = _readable(_in_bucket(target), target)
    return (run for run in runs if outputs and run.record.stack == f"{outputs.project}/{outputs.stack}")


def _remembered_for(target: Target) -> list[ListedRun]:
    if target.names_a_stack and (outputs := target.stack_outputs):
        return [listed for listed in remembered() if listed.stack == f"{outputs.project}/{outputs.stack}"]
    return remembered()


def _own_runs(target: Target) -> Iterator[Run]:
    """Newest first: those that this machine started, then the user's others on the stack."""
    own = _remembered_for(target)
    yield from _openable(own, target)
    seen = {listed.id for listed in own}
    for run in _on_stack(target):
        has_an_id = re.fullmatch(RUN_ID, run.location.rpartition("/")[2])  # In any other folder, a job could write it.
        if has_an_id and run.id not in seen and person(run.record.submitter) == person(target.aws.caller):
            yield run


def last_run_with(what: str, has_it: Callable[[Run], bool], target: Target, *, by_sweep: bool = False) -> Run:
    """The user's newest run that has something, such as "a model". It says which that is, or which sweep's trial."""
    newer: list[Run] = []
    for run in _own_runs(target):
        if has_it(run):
            named = f"sweep {run.record.sweep}" if run.record.sweep and by_sweep else f"run {run.id}"
            say(f"`last` is {named}, your newest with {what}.")
            if run.record.sweep and by_sweep:
                newer = [each for each in newer if each.record.sweep != run.record.sweep]
            if newer:
                names = [f"{each.id} ({each.status(explain=False).state})" for each in newer[:5]]
                say(f"It passes over {len(newer)} newer run(s): {', '.join(names)}.")
            return run
        newer.append(run)
    raise NoSuchRun(f"None of your runs has {what}. List them with `rankyard jobs`, or name the --stack where it ran.")


def open_run(name: str | Path, target: Target | None = None) -> Run:
    """Find a run.

    Args:
        name: Its id, a unique prefix of that, its folder, its s3:// address, or `last` for your own newest.
        target: The stack to look in, for a run that this machine did not start.

    Raises:
        RankyardError: No run has that name, or several have.
    """
    if isinstance(found := open_run_or_sweep(str(name), target or Target()), Sweep):
        raise RankyardError(
            f"{found.id} is a sweep, and this takes one run. Name one of its trials: rankyard status {found.id}"
        )
    return found


def open_sweep(name: str | Path, target: Target | None = None) -> Sweep:
    """Find a sweep.

    Args:
        name: Its id, a unique prefix of that, its folder, its s3:// address, or `last` if it is your own newest.
        target: The stack to look in, for a sweep that this machine did not start.

    Raises:
        RankyardError: No sweep has that name, or several have.
    """
    if isinstance(found := open_run_or_sweep(str(name), target or Target()), Run):
        raise RankyardError(f"{found.id} is a run, and no sweep. Open it with open_run.")
    return found


def open_run_or_sweep(name: str, target: Target) -> Run | Sweep:
    """Here `last` is the whole sweep, if the newest run is a trial."""
    found = _find(name, target)
    return sweep_of(found, target) or found if name == "last" and isinstance(found, Run) else found


def _find(name: str, target: Target) -> Run | Sweep:
    if name.startswith("s3://"):
        return _open_either(ListedRun(id="", location=name), target)
    if name == "last":
        if last := next(_own_runs(target), None):
            return last
        raise NoSuchRun("You have no runs yet. Start one, or name the --stack where yours ran.")
    own = _remembered_for(target)
    if exact := [listed for listed in own if listed.id == name]:
        return _open_either(exact[0], target)
    if holds_a_record(name):
        return _open_either(ListedRun(id="", location=os.path.abspath(name)), target)
    matches = {listed.id: listed for listed in [*_in_bucket(target, name), *own] if listed.id.startswith(name)}
    if len(matches) > 1 or not name:
        raise RankyardError(f"{name} could be any of {len(matches)} runs: {', '.join(islice(matches, 5))}. Type more.")
    if not matches:
        hint = "" if target.stack_outputs else " For a run that was started elsewhere, add --stack."
        raise NoSuchRun(f"There is no run {name}. List them with: rankyard jobs.{hint}")
    return _open_either(next(iter(matches.values())), target)
