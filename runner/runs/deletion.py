"""Deletes a run or a sweep, or only its checkpoints, unless something still needs them."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..base.terminal import say
from ..contract.control.retention import Use, blobs_of_run, delete_files, spare_checkpoint_files
from ..contract.run.failures import RunState
from ..contract.run.layout import DELIVERIES, SWEEP, WINNER, WORK, run_in
from ..contract.run.own_files import OwnFiles
from ..contract.storage.stores import FolderStore, S3Store, Store
from ..contract.system.threads import in_parallel
from ..contract.text import some_of
from ..errors import RankyardError
from .needed import Doomed, uses_as_winner, uses_later, uses_now
from .remembered import forget
from .run import Run
from .submitted import Submitted


@dataclass(frozen=True)
class Deletion:
    """What is deleted.

    Attributes:
        runs: The ids of the runs that it is of. A sweep's are its trials.
        files: How many files.
        size: Their bytes together.
        unrecorded: The paths of those that may be the user's, as the run left no record of its own files.
    """

    runs: list[str]
    files: int
    size: int
    unrecorded: list[str] = field(default_factory=list)


def delete_run(
    run: Submitted,
    *,
    only_checkpoints: bool = False,
    force: bool = False,
    confirm: Callable[[Deletion], object] | None = None,
) -> Deletion:
    """Delete a run's own files, or those of a sweep and all its trials. On a stack it needs deleterPolicyArn.

    Args:
        run: The run or the sweep.
        only_checkpoints: Whether to delete only its checkpoints, less those that hold its last weights.
        force: Whether to delete it even if it is another person's, a sweep's winner or a finished run's input; and,
            with no `confirm`, even if some files may be the user's.
        confirm: Called with what would be deleted, if that is anything. It raises to keep it.

    Returns:
        What was deleted.

    Raises:
        RankyardError: It is unfinished, is being served, is needed by a run that is unfinished, or needs `force`.
    """
    runs = run.runs()
    if isinstance(run.store, S3Store) or not run.record.stack:  # A downloaded copy is the user's own.
        run.owner_or_forced("delete", force)
    _require_finished(run, runs)
    doomed = dict(zip(runs, in_parallel(lambda each: _files_of(each, only_checkpoints), runs), strict=True))
    _refuse_if_used(uses_now(run, doomed), doomed, only_checkpoints)
    if not force:
        uses = uses_later(run.store, doomed) + [use for each in runs if each is run for use in uses_as_winner(each)]
        _refuse_if_used(uses, doomed, only_checkpoints, " Add --force to delete it all the same.")
    sizes = [size for files in doomed.values() for size in files.values()]
    deletion = Deletion([each.id for each in runs], len(sizes), sum(sizes), _unrecorded(doomed))
    if deletion.unrecorded and not confirm and not force:
        raise RankyardError(
            f"{run.id} left no record of its own files, so these may be yours: {some_of(deletion.unrecorded)}. "
            "To see them all and be asked, leave out --yes. To delete them unasked, add --force."
        )
    if confirm and (deletion.files or not only_checkpoints):
        confirm(deletion)
        _require_finished(run, runs)  # The answer may have been long in coming.
        _refuse_if_used(uses_now(run, doomed), doomed, only_checkpoints)
    with _explained_if_denied(run.store):
        for each, files in doomed.items():
            if only_checkpoints:
                delete_files(each.store, files)
            else:
                _delete_whole(each, list(files))
        if run not in runs and not only_checkpoints:
            _delete_whole(run, [SWEEP, DELIVERIES, *([WINNER] if Path(run.location, WINNER).is_symlink() else [])])
    return deletion


def _files_of(run: Run, only_checkpoints: bool) -> dict[str, int]:
    """With their sizes."""
    store = run.store
    if isinstance(store, FolderStore):
        own = OwnFiles(store.folder)
        found = _walk(store.folder)
        # With no record any file may be the run's, but for hidden ones: a folder with only those can take a run.
        sizes = {name: size for name, size in found if name in own or not (own.is_recorded or name.startswith("."))}
    else:
        sizes = {name: entry.size for name, entry in store.list().items()}
    if not only_checkpoints:
        return sizes
    succeeded = run.status(explain=False).state == RunState.SUCCEEDED
    return {name: sizes[name] for name in spare_checkpoint_files(store, sizes, succeeded=succeeded)}


def _walk(folder: Path, prefix: str = "") -> Iterator[tuple[str, int]]:
    """Each name with its size. It follows no link, and enters neither the work folder nor another run's."""
    for entry in list(os.scandir(folder)):
        name = prefix + entry.name
        if not entry.is_dir(follow_symlinks=False):
            yield name, entry.stat(follow_symlinks=False).st_size
        elif name != WORK and os.access(entry.path, os.R_OK | os.X_OK) and not run_in(Path(entry.path)):
            yield from _walk(Path(entry.path), f"{name}/")


def _unrecorded(doomed: Doomed) -> list[str]:
    """A folder that is named by the run's id was made for it. Any other is the user's choice."""
    found = []
    for run, names in doomed.items():
        if isinstance(run.store, FolderStore) and (folder := run.store.folder.resolve()).name != run.id:
            own = OwnFiles(folder)
            found += [str(folder / name) for name in sorted(names) if name not in own]
    return found


def _delete_whole(run: Submitted, names: list[str]) -> None:
    """On this machine only these names go. In a bucket the whole folder is the run's."""
    store = run.store
    if isinstance(store, S3Store):
        S3Store(f"s3://{store.bucket}", store.client).delete_many(blobs_of_run(run.id))
        delete_files(store, store.list())
        forget(run.id, run.location)
        return
    forget(run.id, run.location)
    folder = Path(run.location).resolve()
    if (folder / WORK).is_dir():
        shutil.rmtree(folder / WORK)
    delete_files(store, names)
    if left := os.listdir(folder):
        say(f"{folder} stays, as it holds files that {run.id} did not write, or that have changed: {some_of(left)}.")
    else:
        folder.rmdir()


def _require_finished(whole: Submitted, runs: list[Run]) -> None:
    for each in dict.fromkeys([whole, *runs]):
        if not (status := each.status(explain=False)).finished:
            raise RankyardError(
                f"{each.id} is {status.state}, so it is not deleted. Stop it: rankyard cancel {each.id}"
            )


def _refuse_if_used(uses: list[Use], doomed: Doomed, only_checkpoints: bool, way_out: str = "") -> None:
    uses = [use for use in uses if use.of_checkpoints or not only_checkpoints]
    for run, names in doomed.items():
        if names and (users := {use.by for use in uses if use.covers(run.id, run.record.sweep)}):
            verb = "needs" if len(users) == 1 else "need"
            raise RankyardError(f"Run {run.id} is not deleted, as {some_of(sorted(users))} {verb} it.{way_out}")


@contextlib.contextmanager
def _explained_if_denied(store: Store) -> Iterator[None]:
    refusals = store.client.exceptions.ClientError if isinstance(store, S3Store) else ()
    try:
        yield
    except refusals as error:
        if "AccessDenied" not in str(error):
            raise
        raise RankyardError(
            f"{error}. Deleting has a policy of its own. Ask for the stack's deleterPolicyArn to be attached to you."
        ) from None
