"""The folder in which a node works. Its path is the same on each attempt, as programs write paths into their files."""

import contextlib
import fcntl
import itertools
import os
import shutil
import tempfile
from pathlib import Path

from ...contract.job.spec import Spec


def claim_place(spec: Spec, scratch: str | None, node: int) -> Path:
    """An empty folder of this node's own. On Batch, `scratch` is the instance's NVMe, if it has any."""
    if not spec.on_batch:
        place = Path(str(scratch), f"node-{node}")
        if place.exists():  # It moves first, as not all that a program leaves can be deleted.
            shutil.rmtree(place.replace(tempfile.mkdtemp(dir=scratch)), ignore_errors=True)
        place.mkdir()
        return place
    place = Path(tempfile.gettempdir(), "rankyard")
    if spec.has_scratch_disk:
        place.symlink_to(folder_on(Path(str(scratch))))
    else:
        place.mkdir()
    return place


def folder_on(disk: Path) -> Path:
    """NVMe outlives its jobs, so it is emptied first, unless another job is using it, as on a large Spot instance."""
    lock = os.open(disk, os.O_RDONLY)  # Held for as long as this process lives.
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for path in disk.iterdir():
            with contextlib.suppress(PermissionError):  # The last job ran as another user.
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink()
    fcntl.flock(lock, fcntl.LOCK_SH)
    for number in itertools.count():
        with contextlib.suppress(FileExistsError):
            (folder := disk / f"job-{number}").mkdir()
            break
    return folder


def empty_folder(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(exist_ok=True)
    return path
