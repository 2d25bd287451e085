"""A run or a sweep on this machine goes on for as long as some process holds the lock in its folder."""

import fcntl
import os
from pathlib import Path

from ...contract.run.layout import LOCK, WORK
from ...errors import RankyardError


def take_lock(folder: Path) -> int:
    (folder / WORK).mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(folder / LOCK, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise RankyardError(f"Another run is using {folder}. Choose another folder.") from None
    return lock


def is_locked(folder: Path) -> bool:
    try:
        with (folder / LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
