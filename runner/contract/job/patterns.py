"""Which files a job's `artifacts` and `exclude` name, and which are no program's results."""

import contextlib
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from ..run.layout import WORK, run_in
from ..storage.listings import matches_glob

# The second half is how Hugging Face's libraries name theirs, wherever they are told to put them.
_CACHE = re.compile(
    r"\.(cache|triton|nv|ipynb_checkpoints)|node_modules|(site|dist)-packages|\.locks|(models|datasets)--.+"
)
_CORE_DUMP = re.compile(r"core(\..*)?")


def covers(pattern: str, name: str) -> bool:
    """Whether a pattern names this file, or a folder above it. A name with [ ] in it is also taken literally."""
    steps, wanted = name.rstrip("/").split("/"), pattern.split("/")
    if pattern == "." or steps[: len(wanted)] == wanted:
        return True
    return any(matches_glob(steps[:count], wanted) for count in range(1, len(steps) + 1))


def may_lead_to(pattern: str, folder: str) -> bool:
    for step, wanted in zip(folder.rstrip("/").split("/"), pattern.split("/"), strict=False):
        if wanted == "**":
            return True
        if step != wanted and not fnmatchcase(step, wanted):
            return False
    return True


def is_excluded(exclude: Iterable[str], name: str) -> bool:
    """As in .gitignore, a pattern with no slash in it counts in every folder."""
    return any(
        covers(pattern.removeprefix("./"), name)
        if "/" in pattern
        else any(step == pattern or fnmatchcase(step, pattern) for step in name.split("/") if step)
        for pattern in exclude
    )


def is_never_output(folder: str) -> bool:
    """Folders that a program does not write its results into: git's, Python's own, and those of runs."""
    if os.path.basename(folder) in (".git", "__pycache__", WORK):
        return True
    is_environment = os.path.exists(f"{folder}/pyvenv.cfg") or os.path.exists(f"{folder}/conda-meta")
    return is_environment or run_in(Path(folder)) is not None


def is_cache(folder: str) -> bool:
    return bool(_CACHE.fullmatch(os.path.basename(folder))) or os.path.exists(f"{folder}/CACHEDIR.TAG")


def is_core_dump(path: str) -> bool:
    if _CORE_DUMP.fullmatch(os.path.basename(path)) and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return (start := file.read(18))[:4] == b"\x7fELF" and start[16:] == b"\x04\x00"
    return False
