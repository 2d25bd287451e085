"""Finds runs by name. This machine remembers where each of its runs went, so later commands need no --stack."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

from ..errors import RankyardError, require_known_format
from ..base.folders import state_folder
from ..contract.stores import FolderStore
from ..backends.record import RunRecord
from ..contract.run_folder import run_in
from .run import NoSuchRun, Run, person
from ..target import Target
from ..base.terminal import say

FORMAT = 1
_STAMP = slice(-22, None)  # An id ends with the time of its submission.


@dataclass(frozen=True)
class _Known:
    id: str
    location: str
    created: float = 0
    stack: str | None = None
    region: str | None = None
    profile: str | None = None
    format: int = FORMAT


def _memory() -> FolderStore:
    return FolderStore(state_folder() / "runs")


def remember(record: RunRecord, location: str, profile: str | None) -> None:
    profile = profile or os.environ.get("AWS_PROFILE")
    known = _Known(record.id, location, record.created, record.stack, record.region, profile)
    _memory().write(f"{record.id}.json", json.dumps(asdict(known)).encode())


def _remembered() -> list[_Known]:
    """Newest first, less the local ones whose folders have gone or now hold another run."""
    found, memory = [], _memory()
    for name in memory.list():
        values = json.loads(memory.read(name) or "")
        require_known_format(str(memory.folder / name), values["format"], FORMAT)
        known = _Known(**values)
        if known.stack or run_in(Path(known.location)) == known.id:
            found.append(known)
    return sorted(found, key=lambda known: -known.created)


def _in_bucket(target: Target, prefix: str = "") -> list[_Known]:
    if not (outputs := target.stack_outputs):
        return []
    request = {"Bucket": outputs.bucket, "Prefix": f"runs/{prefix}", "Delimiter": "/"}
    ids = [
        item["Prefix"].split("/")[1] for item in target.aws.pages("s3", "list_objects_v2", "CommonPrefixes", **request)
    ]
    ids.sort(key=lambda run_id: run_id[_STAMP], reverse=True)
    return [_Known(run_id, f"s3://{outputs.bucket}/runs/{run_id}", region=outputs.region) for run_id in ids]


def _open(known: _Known, target: Target) -> Run:
    if not known.location.startswith("s3://"):
        return Run(known.location)
    return Run(known.location, target.aws_for(known.profile, known.region))


def _openable(candidates: list[_Known], target: Target) -> Iterator[Run]:
    """A run's files, or its whole bucket, may have been deleted."""
    for known in candidates:
        try:
            yield _open(known, target)
        except NoSuchRun:
            continue


def _reachable(candidates: list[_Known], target: Target) -> Iterator[Run]:
    """One account whose credentials have expired must not hide every other run."""
    from ..base.aws import FAILED_CALL

    failed = set()
    for known in candidates:
        if (place := (known.stack, known.region, known.profile)) not in failed:
            try:
                yield from _openable([known], target)
            except FAILED_CALL as error:
                failed.add(place)
                say(f"The runs on stack {known.stack} are left out, as it cannot be reached: {error}")


def _on_stack(target: Target) -> Iterator[Run]:
    outputs = target.stack_outputs
    runs = _openable(_in_bucket(target), target)
    return (run for run in runs if outputs and run.record.stack == f"{outputs.project}/{outputs.stack}")


def list_runs(target: Target | None = None, limit: int = 20) -> list[Run]:
    """The newest: everyone's on the target's stack, or else those that this machine started."""
    target = target or Target()
    runs = _on_stack(target) if target.backend == "batch" else _reachable(_remembered(), target)
    return sorted(islice(runs, limit), key=lambda run: -run.record.created)


def open_run(name: str | Path, target: Target | None = None) -> Run:
    """By id, unique prefix, folder, s3:// address or `last`, which is the caller's own newest."""
    name, target = str(name), target or Target()
    if name.startswith("s3://"):
        return _open(_Known("", name), target)
    remembered = _remembered()
    if target.names_a_stack and (outputs := target.stack_outputs):
        remembered = [known for known in remembered if known.stack == f"{outputs.project}/{outputs.stack}"]
    if name == "last":
        mine = (run for run in _on_stack(target) if person(run.record.submitter) == person(target.aws.caller))
        if last := next(_openable(remembered, target), None) or next(mine, None):
            return last
        raise NoSuchRun("You have no runs yet. Start one, or name the --stack where yours ran.")
    if exact := [known for known in remembered if known.id == name]:
        return _open(exact[0], target)
    if (Path(name) / "run.json").is_file():
        return Run(os.path.abspath(name))
    matches = {known.id: known for known in [*_in_bucket(target, name), *remembered] if known.id.startswith(name)}
    if len(matches) > 1 or not name:
        raise RankyardError(f"{name} could be any of {len(matches)} runs: {', '.join(islice(matches, 5))}. Type more.")
    if not matches:
        hint = "" if target.stack_outputs else " For a run that was started elsewhere, add --stack."
        raise NoSuchRun(f"There is no run {name}. List them with: rankyard jobs.{hint}")
    return _open(next(iter(matches.values())), target)
