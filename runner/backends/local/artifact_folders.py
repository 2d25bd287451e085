"""On a stack, an artifact that is a folder starts empty. On this machine all runs share it.

That matters, as many scripts continue from the newest checkpoint that they find in their output folder.
"""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from ...contract.run.checkpoints import by_checkpoint
from ...contract.run.layout import run_in
from ...contract.text import some_of
from ...errors import RankyardError
from ..submission import Submission

_UNSTORED = "unstored"


def old_checkpoint_notices(submission: Submission) -> list[str]:
    """A sweep is refused, as all its trials might go on from the same checkpoint, and be ranked all the same."""
    source, resume = submission.job.source, submission.resume
    if not source:
        return []
    names = (path.relative_to(source).as_posix() for path in _paths(source, submission.job.artifacts))
    old = [path.rstrip("/") for path in by_checkpoint(names) if not (resume and Path(resume.location, path).exists())]
    if not old:
        return []
    text = (
        f"The source folder already holds {some_of(sorted(old))}. A script that looks for its newest checkpoint would "
        "continue from there, which on a stack it would not. To start afresh, move or delete the old checkpoints."
    )
    if submission.sweep:
        raise RankyardError(text)
    return [f"warning: {text}"]


@contextlib.contextmanager
def cleared_afterwards(source: Path, artifacts: Collection[str], run_folder: Path) -> Iterator[None]:
    """Take out of the folders what a trial added. A file of which its run has no equal copy is moved there."""
    before, places = _paths(source, artifacts), {name: (source / name).resolve() for name in artifacts}
    yield
    # One that the trial made a link may lead to files that were there before.
    unmoved = [name for name, place in places.items() if (source / name).resolve() == place]
    for path in sorted(_paths(source, unmoved) - before, reverse=True):  # A folder comes after what it holds.
        name = path.relative_to(source)
        with contextlib.suppress(OSError):  # What cannot be moved stays.
            if path.is_symlink():
                path.unlink()
            elif path.is_dir():
                path.rmdir()
            elif (run_folder / name).is_file() and filecmp.cmp(path, run_folder / name, shallow=False):
                path.unlink()
            else:
                (place := run_folder / _UNSTORED / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, place)


def _paths(source: Path, artifacts: Collection[str]) -> set[Path]:
    """The artifacts that are folders, and all below them but runs. No link within them is followed."""
    found = {source / name for name in artifacts if name != "." and (source / name).is_dir()}
    for top in list(found):
        for parent, folders, files in os.walk(top):
            folders[:] = [name for name in folders if not run_in(Path(parent, name))]
            found.update(Path(parent, name) for name in (*folders, *files))
    return found
