"""Refuses a transformers that is too old. pip sees to that on the user's machine, but nothing does in their image."""

import re
from importlib import metadata

from ..errors import RankyardError

LOWEST_TRANSFORMERS = (5, 3)


def require_transformers() -> None:
    try:
        found = metadata.version("transformers")
    except metadata.PackageNotFoundError:
        found = "none"
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < LOWEST_TRANSFORMERS:
        lowest = ".".join(map(str, LOWEST_TRANSFORMERS))
        raise RankyardError(
            f"This needs transformers {lowest} or later, and found {found}. "
            f"Install 'transformers>={lowest}' in the image, or use the default image."
        )
