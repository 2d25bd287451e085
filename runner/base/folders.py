"""Where rankyard keeps things on the user's machine."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """For what can be worked out again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rankyard")


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "rankyard")
