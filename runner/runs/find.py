"""Finds runs by name. This machine remembers where each of its runs went, so later commands need no --stack."""

import json
import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from pydantic import BaseModel

from ..backends import backend_named
from ..backends.record import RunRecord
from ..base.folders import state_folder
from ..base.terminal import say
from ..contract.run_folder import RECORD_NAME, run_in
from ..contract.stores import FolderStore
from ..errors import RankyardError, require_known_format
from ..target import Target
from .run import NoSuchRun, Run, person

FORMAT = 1
_STAMP = slice(-22, None)  # An id ends with the time of its submission.


class _ListedRun(BaseModel):
    """An entry in this machine's list of runs."""

    id: str
    location: str
    created: float = 0
    stack: str | None = None
    region: str | None = None
    profile: str | None = None
    format: int = FORMAT


def _list_of_runs() -> FolderStore:
    return FolderStore(state_folder() / "runs")


def remember(record: RunRecord, location: str, profile: str | None) -> None:
    profile = profile or os.environ.get("AWS_PROFILE")
    listed = _ListedRun(
        id=record.id,
        location=location,
        created=record.created,
        stack=record.stack,
        region=record.region,
        profile=profile,
    )
    _list_of_runs().write(f"{record.id}.json", json.dumps(listed.model_dump()).encode())


def is_remembered(run_id: str) -> bool:
    """Whether the run got as far as being recorded, after which its job may have been sent."""
    return os.path.exists(_list_of_runs().folder / f"{run_id}.json")


def _remembered() -> list[_ListedRun]:
    """Newest first, less the local ones whose folders have gone or now hold another run."""
    found, folder = [], _list_of_runs()
    for name in folder.list():
        path = folder.folder / name
        try:
            values = json.loads(path.read_bytes())
            require_known_format(str(path), float(values["format"]), FORMAT)
            listed = _ListedRun.model_validate(values)
        except RankyardError as error:
            say(f"A run is passed over: {error}")
        except (OSError, ValueError, TypeError, LookupError, OverflowError, RecursionError):
            say(f"{path} is passed over, as it cannot be read as an entry in the list of runs. Delete it.")
        else:
            if listed.stack or _is_still_there(listed):
                found.append(listed)
    return sorted(found, key=lambda listed: -listed.created)


def _is_still_there(listed: _ListedRun) -> bool:
    """A run whose record is damaged counts, so that opening it says what is wrong."""
    folder = Path(listed.location)
    return os.path.exists(folder / RECORD_NAME) and run_in(folder) in (listed.id, None)


def _in_bucket(target: Target, prefix: str = "") -> list[_ListedRun]:
    if not (outputs := target.stack_outputs):
        return []
    request = {"Bucket": outputs.bucket, "Prefix": f"runs/{prefix}", "Delimiter": "/"}
    ids = [
        item["Prefix"].split("/")[1] for item in target.aws.pages("s3", "list_objects_v2", "CommonPrefixes", **request)
    ]
    ids.sort(key=lambda run_id: run_id[_STAMP], reverse=True)
    return [
        _ListedRun(id=run_id, location=f"s3://{outputs.bucket}/runs/{run_id}", region=outputs.region) for run_id in ids
    ]


def _open(listed: _ListedRun, target: Target) -> Run:
    if not listed.location.startswith("s3://"):
        return Run(listed.location)
    return Run(listed.location, target.aws_for(listed.profile, listed.region))


def _openable(candidates: list[_ListedRun], target: Target) -> Iterator[Run]:
    """Open each run, and pass over those whose files, or whole bucket, have been deleted."""
    for listed in candidates:
        try:
            yield _open(listed, target)
        except NoSuchRun:
            continue


def _readable(candidates: list[_ListedRun], target: Target) -> Iterator[Run]:
    """Like `_openable`, but a run that is damaged, or from a later release, is named and passed over."""
    for listed in candidates:
        try:
            yield from _openable([listed], target)
        except (RankyardError, OSError) as error:
            say(f"Run {listed.id} is passed over: {error}")


def _reachable(candidates: list[_ListedRun], target: Target) -> Iterator[Run]:
    """Like `_readable`, but so is a stack that cannot be reached, so that it hides no other run."""
    from ..base.aws import FAILED_CALL

    failed = set()
    for listed in candidates:
        if (place := (listed.stack, listed.region, listed.profile)) not in failed:
            try:
                yield from _readable([listed], target)
            except FAILED_CALL as error:
                failed.add(place)
                say(f"The runs on stack {listed.stack} are left out, as it cannot be reached: {error}")


def _on_stack(target: Target) -> Iterator[Run]:
    outputs = target.stack_outputs
    runs = _readable(_in_bucket(target), target)
    return (run for run in runs if outputs and run.record.stack == f"{outputs.project}/{outputs.stack}")


def _remembered_for(target: Target) -> list[_ListedRun]:
    if target.names_a_stack and (outputs := target.stack_outputs):
        return [listed for listed in _remembered() if listed.stack == f"{outputs.project}/{outputs.stack}"]
    return _remembered()


def _own_runs(target: Target) -> Iterator[Run]:
    """Newest first: those that this machine started, then the user's others on the stack."""
    remembered = _remembered_for(target)
    yield from _openable(remembered, target)
    seen = {listed.id for listed in remembered}
    for run in _on_stack(target):
        if run.id not in seen and person(run.record.submitter) == person(target.aws.caller):
            yield run


def last_run_with(what: str, has_it: Callable[[Run], bool], target: Target) -> Run:
    """The user's newest run that has something, such as "a model". It says which that is."""
    newer: list[Run] = []
    for run in _own_runs(target):
        if has_it(run):
            say(f"`last` is run {run.id}, your newest with {what}.")
            if newer:
                names = [f"{each.id} ({each.status(explain=False).state})" for each in newer[:5]]
                say(f"It passes over {len(newer)} newer run(s): {', '.join(names)}.")
            return run
        newer.append(run)
    raise NoSuchRun(f"None of your runs has {what}. List them with `rankyard jobs`, or name the --stack where it ran.")


def list_runs(target: Target | None = None, limit: int = 20) -> list[Run]:
    """Return the newest runs, newest first. One that cannot be read is named on stderr, and passed over.

    Args:
        target: With a stack, everyone's runs on it are listed. Otherwise those that this machine started are.
        limit: The most runs to return.
    """
    target = target or Target()
    runs = _on_stack(target) if backend_named(target.backend).on_stack else _reachable(_remembered(), target)
    return sorted(islice(runs, limit), key=lambda run: -run.record.created)


def open_run(name: str | Path, target: Target | None = None) -> Run:
    """Find a run.

    Args:
        name: Its id, a unique prefix of that, its folder, its s3:// address, or `last` for your own newest.
        target: The stack to look in, for a run that this machine did not start.

    Raises:
        RankyardError: No run has that name, or several have.
    """
    name, target = str(name), target or Target()
    if name.startswith("s3://"):
        return _open(_ListedRun(id="", location=name), target)
    if name == "last":
        if last := next(_own_runs(target), None):
            return last
        raise NoSuchRun("You have no runs yet. Start one, or name the --stack where yours ran.")
    remembered = _remembered_for(target)
    if exact := [listed for listed in remembered if listed.id == name]:
        return _open(exact[0], target)
    if os.path.isfile(Path(name, RECORD_NAME)):
        return Run(os.path.abspath(name))
    matches = {listed.id: listed for listed in [*_in_bucket(target, name), *remembered] if listed.id.startswith(name)}
    if len(matches) > 1 or not name:
        raise RankyardError(f"{name} could be any of {len(matches)} runs: {', '.join(islice(matches, 5))}. Type more.")
    if not matches:
        hint = "" if target.stack_outputs else " For a run that was started elsewhere, add --stack."
        raise NoSuchRun(f"There is no run {name}. List them with: rankyard jobs.{hint}")
    return _open(next(iter(matches.values())), target)
