"""Folders on the user's machine: where rankyard keeps things, and those that the user names."""

import os
from pathlib import Path

from ..errors import RankyardError
from .terminal import shortened


def cache_folder() -> Path:
    """For what can be worked out again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rankyard")


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "rankyard")


def real_path(what: str, given: Path, relative_to: Path = Path()) -> Path:
    """The path that the user means, with ~ and links resolved. It need not exist."""
    said = f"{what} is {shortened(str(given))}"
    try:
        path = relative_to / given.expanduser()
    except RuntimeError:
        raise RankyardError(f"{said}, but there is no such user. For your own home folder, start with ~/.") from None
    try:
        path.stat()
    except FileNotFoundError:
        pass
    except OSError as error:
        raise RankyardError(f"{said}, but that cannot be reached ({error.strerror}). Check the path.") from None
    return path.resolve()
