"""An instance's NVMe outlives its jobs. Their files would fill it, and the next job could take them for its own."""

import contextlib
import fcntl
import os
import shutil
from pathlib import Path

from ...contract.job.spec import Spec


def claim_scratch_disk(spec: Spec) -> None:
    """Empty the instance's scratch disk, and hold it for as long as this process lives."""
    if spec.has_scratch_disk:
        empty_and_lock(Path(os.environ["RANKYARD_SCRATCH"]))


def empty_and_lock(folder: Path) -> int:
    """Empty it, unless another job is using it, as on a large Spot instance. Returns the lock that marks it as used."""
    lock = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for path in folder.iterdir():
            with contextlib.suppress(PermissionError):  # The last job ran as another user.
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink()
    fcntl.flock(lock, fcntl.LOCK_SH)
    return lock
