"""Settles where each of a job's inputs is: a path on this machine, or an s3:// address."""

import os
from pathlib import Path

from ..base.memo import once
from ..base.terminal import say
from ..contract.run.layout import WINNER
from ..errors import RankyardError
from ..jobs.hub import fetch_from_hub
from ..jobs.inputs import IN_A_RUN, absolute_input
from ..target import Target
from .find import open_run_or_sweep
from .submitted import NoSuchRun
from .sweep import Sweep


def place_of(name: str, given: str, target: Target) -> tuple[str, str | None]:
    """The input's place, and the folder of any unfinished run or sweep that has yet to write it."""
    given = absolute_input(given, Path.cwd())
    if given.startswith("hf://"):
        return once(("input", given), lambda: fetch_from_hub(name, given)), None
    if in_a_run := IN_A_RUN.fullmatch(given):
        return once(("input", given), lambda: _in_a_run(name, in_a_run[1], in_a_run[2], target))
    return given, None


def _in_a_run(name: str, run_name: str, path: str, target: Target) -> tuple[str, str | None]:
    try:
        maker = open_run_or_sweep(run_name, target)
    except NoSuchRun as error:
        raise RankyardError(f"Input {name} is {run_name}/{path}. {error}") from None
    is_over, folder = maker.status(explain=False).finished, maker.location
    if isinstance(maker, Sweep):
        folder = maker.winner().location if is_over else f"{folder}/{WINNER}"
        path = "" if path == WINNER else path.removeprefix(f"{WINNER}/")
    place = f"{folder}/{path}" if "://" in folder else os.path.normpath(f"{folder}/{path}")
    say(f"Input {name} is {place}.")
    return place, None if is_over else maker.location
