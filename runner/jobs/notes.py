"""JSON in this machine's cache, which only saves time. So a note that is damaged, or cannot be kept, is no error."""

import contextlib
import json
from typing import Any

from ..base.folders import cache_folder
from ..contract.storage.files import replacing


def read_note(name: str) -> dict[str, Any] | None:
    try:
        note = json.loads((cache_folder() / name).read_bytes())
    except (OSError, ValueError):
        return None
    return note if isinstance(note, dict) else None


def write_note(name: str, note: dict[str, Any]) -> None:
    with contextlib.suppress(OSError), replacing(cache_folder() / name) as draft:
        draft.write_text(json.dumps(note))
