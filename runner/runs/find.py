"""Finds runs by name. This machine remembers where each of its runs went, so later commands need no --stack."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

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


@dataclass(frozen=True)
class _ListedRun:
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
    listed = _ListedRun(record.id, location, record.created, record.stack, record.region, profile)
    _list_of_runs().write(f"{record.id}.json", json.dumps(asdict(listed)).encode())


def _remembered() -> list[_ListedRun]:
    """Newest first, less the local ones whose folders have gone or now hold another run."""
    found, folder = [], _list_of_runs()
    for name in folder.list():
        values = json.loads(folder.read(name) or "")
        require_known_format(str(folder.folder / name), values["format"], FORMAT)
        listed = _ListedRun(**values)
        if listed.stack or run_in(Path(listed.location)) == listed.id:
            found.append(listed)
    return sorted(found, key=lambda listed: -listed.created)


def _in_bucket(target: Target, prefix: str = "") -> list[_ListedRun]:
    if not (outputs := target.stack_outputs):
        return []
    request = {"Bucket": outputs.bucket, "Prefix": f"runs/{prefix}", "Delimiter": "/"}
    ids = [
        item["Prefix"].split("/")[1] for item in target.aws.pages("s3", "list_objects_v2", "CommonPrefixes", **request)
    ]
    ids.sort(key=lambda run_id: run_id[_STAMP], reverse=True)
    return [_ListedRun(run_id, f"s3://{outputs.bucket}/runs/{run_id}", region=outputs.region) for run_id in ids]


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


def _reachable(candidates: list[_ListedRun], target: Target) -> Iterator[Run]:
    """Like `_openable`, but a stack that cannot be reached is named and passed over, so that it hides no other run."""
    from ..base.aws import FAILED_CALL

    failed = set()
    for listed in candidates:
        if (place := (listed.stack, listed.region, listed.profile)) not in failed:
            try:
                yield from _openable([listed], target)
            except FAILED_CALL as error:
                failed.add(place)
                say(f"The runs on stack {listed.stack} are left out, as it cannot be reached: {error}")


def _on_stack(target: Target) -> Iterator[Run]:
    outputs = target.stack_outputs
    runs = _openable(_in_bucket(target), target)
    return (run for run in runs if outputs and run.record.stack == f"{outputs.project}/{outputs.stack}")


def list_runs(target: Target | None = None, limit: int = 20) -> list[Run]:
    """Return the newest runs, newest first.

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
        return _open(_ListedRun("", name), target)
    remembered = _remembered()
    if target.names_a_stack and (outputs := target.stack_outputs):
        remembered = [listed for listed in remembered if listed.stack == f"{outputs.project}/{outputs.stack}"]
    if name == "last":
        mine = (run for run in _on_stack(target) if person(run.record.submitter) == person(target.aws.caller))
        if last := next(_openable(remembered, target), None) or next(mine, None):
            return last
        raise NoSuchRun("You have no runs yet. Start one, or name the --stack where yours ran.")
    if exact := [listed for listed in remembered if listed.id == name]:
        return _open(exact[0], target)
    if (Path(name) / RECORD_NAME).is_file():
        return Run(os.path.abspath(name))
    matches = {listed.id: listed for listed in [*_in_bucket(target, name), *remembered] if listed.id.startswith(name)}
    if len(matches) > 1 or not name:
        raise RankyardError(f"{name} could be any of {len(matches)} runs: {', '.join(islice(matches, 5))}. Type more.")
    if not matches:
        hint = "" if target.stack_outputs else " For a run that was started elsewhere, add --stack."
        raise NoSuchRun(f"There is no run {name}. List them with: rankyard jobs.{hint}")
    return _open(next(iter(matches.values())), target)
