"""Files of the source folder that did not travel, and the line that would bring them."""

import json
import re
from collections.abc import Iterable


def named_in(text: str, paths: Iterable[str]) -> str | None:
    """The first of these paths in the source folder that the text names, or names something in."""
    for path in paths:
        whole = rf"""(?:^|[\s'"=(:,\u2018]|/source/)(?:\./)?{re.escape(path)}(?:[/\s'":,)\u2019]|\.?$)"""
        if path in text and re.search(whole, text, re.MULTILINE):
            return path
    return None


def mount_advice(path: str) -> str:
    quoted = json.dumps(path, ensure_ascii=False)
    return f"If the program reads it, pass --mount, or add this line to the job file:\n  mounts: {{{quoted}: {quoted}}}"
