"""The names in a run's folder, which is laid out alike on disk and in S3."""

import contextlib
import json
import re
from fnmatch import fnmatchcase
from pathlib import Path

from ...errors import RankyardError
from ..storage.stores import WORK as WORK

RECORD_NAME = "run.json"
METRICS = "metrics.jsonl"
SUMMARY = "summary.json"
MISTAKES, MOST_MISTAKES = "mistakes.jsonl", 100
BEST_STEP = "best.json"  # In a checkpoint of the trainer's.
PACKAGES = "rankyard-packages.json"
LEDGER = "rankyard-jobs.json"
MEMBERSHIP = "rankyard-members.json"
HEARTBEATS = "rankyard-nodes"
DELIVERIES = "rankyard-notified.json"
STORED_SOURCE = "rankyard-source.tar.gz"  # Of a run on this machine. A stack keeps it among its blobs.
SWEEP = "rankyard-sweep.json"  # A sweep's folder has this in place of a run's record.
WINNER = "winner"
USAGE = "rankyard-usage.json"
TRACEBACKS = "rankyard-tracebacks.json"
OWN_FILES = "rankyard-files.json"  # Only on this machine.
SHELL_EXITS = "rankyard-shells"
INDEXES = "rankyard-index"
EARLIER = "rankyard-earlier"  # Holds what earlier attempts stored, where a later one would have overwritten it unseen.
MODEL = "model/"
# Of `predict`: its Parquet shards; the shards that become one file at the end; and a mark for each that is whole.
PARQUET_SHARDS, TEXT_SHARDS, FINISHED_SHARDS = "predictions/", "predictions.parts/", "predictions.done/"
NEVER_WRITTEN_BY_JOBS = (LEDGER, SWEEP, DELIVERIES)  # In any folder, as IAM's patterns cannot tell how deep one is.
# Nor may jobs write a run's record, whose command `rerun` executes. IAM tells it by the id in its folder's name.
ANY_RECORD = f"*-{'?' * 8}-{'?' * 6}-{'?' * 6}/{RECORD_NAME}"
TIMES_VARIABLE = "RANKYARD_TIMES"  # Names a file in which a rank may keep its own entry of the summary's `ranks`.
STOP_REQUEST = f"{WORK}/cancel"
CONTROL_PLAN = f"{WORK}/control.json"
WAITING = f"{WORK}/waiting.json"  # The ids of what the run waits for, until it starts.
LOCK = f"{WORK}/lock"  # Locked while the run goes on. The main node also touches it, to show that it is alive.
RESERVE = f"{WORK}/reserve"  # Disk space that is given up at the end, so that a full disk still takes the outcome.
LOG_NAME = re.compile(r"logs/attempt-(\d+)/node-(\d+)\.log")
OWN_LABEL = "rankyard"  # Starts the launcher's own lines in a log, where a rank's start with its number.
# One job of an elastic run has a part in several attempts, so this line divides its log.
PLACE_LINE = "This is node {node} in attempt {attempt}."
STEP_LINE = re.compile(r"step ([0-9]{1,12})/([0-9]{1,12})\b(.*)")  # How rank 0 says how far it has come.
_LAUNCHERS_OWN = re.compile(
    r"attempts|logs|logs/attempt-\d+"
    r"|(run\.json|rankyard-(packages|jobs|members|notified|sweep|usage|tracebacks|files)\.json|rankyard-source\.tar\.gz"
    r"|rankyard-(nodes|shells|index|earlier)|attempts/\d+\.json"
    r"|logs/attempt-\d+/node-\d+\.log|\.rankyard)(/.*)?",
    re.DOTALL,
)


def is_launchers_own(name: str) -> bool:
    return bool(_LAUNCHERS_OWN.fullmatch(name))


def stored_name(name: str) -> str:
    """Where a file that the program wrote is kept. One that would take the place of the launcher's own moves aside."""
    moved = f"program/{name}" if is_launchers_own(name) else name
    is_denied = moved.rpartition("/")[2] in NEVER_WRITTEN_BY_JOBS or fnmatchcase(moved, ANY_RECORD)
    return f"{moved}.copy" if is_denied else moved


def log_name(attempt: int, node: int) -> str:
    return f"logs/attempt-{attempt}/node-{node}.log"


def run_in(folder: Path) -> str | None:
    """The id of the run, or the sweep, that a folder holds."""
    for name, key in ((RECORD_NAME, "job"), (SWEEP, "trials")):
        with contextlib.suppress(OSError, ValueError, AttributeError, RecursionError):
            values = json.loads((folder / name).read_bytes())
            if {"format", "id", key} <= values.keys():
                return str(values["id"])
    return None


def require_free(folder: Path, run_id: str | None = None) -> None:
    """A folder takes a run if it is new or empty, or already that run's."""
    if held := run_in(folder):
        if held != run_id:
            raise RankyardError(f"{folder} holds another run, {held}, and is never overwritten. Choose another folder.")
    elif folder.exists() and not (folder.is_dir() and all(path.name[0] == "." for path in folder.iterdir())):
        raise RankyardError(f"{folder} is not an empty folder, and a run could overwrite it. Choose a new one.")
