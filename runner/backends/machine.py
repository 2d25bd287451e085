"""What the local and docker backends share: a run whose folder, scheduler and nodes are on this machine."""

import contextlib
import fcntl
import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from ..contract.attempts import read_attempts
from ..contract.failures import Failure
from ..contract.run_folder import RECORD_NAME, WORK, require_free
from ..contract.stores import FolderStore
from ..errors import RankyardError
from ..jobs.job import BuiltInJob, Job
from . import scheduler
from .plan import Plan
from .record import RunRecord
from .status import Status
from .stored_logs import StoredLogs

LONGEST_JOIN_SECONDS = 60  # Here no node waits for an instance, and all start at once.
_lifelines: list[object] = []  # Open for as long as this process lives.


def local_user() -> str:
    return f"{getpass.getuser()}@{socket.gethostname()}"


def require_secrets(job: Job) -> None:
    if missing := [name for name in job.secrets if name not in os.environ]:
        raise RankyardError(f"On this machine secrets come from the environment. Set {', '.join(missing)} there.")


def visible_gpus() -> list[str]:
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in chosen.split(",") if gpu not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60).stdout
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listed.splitlines()))]


def share_gpus(job: Job, gpus: list[str]) -> tuple[list[list[str]], int, list[str]]:
    """Each node's GPUs, its number of ranks, and any notices. NCCL cannot put two ranks on one GPU."""
    each, notices = job.resources.gpu, []
    if each is None:
        each = len(gpus) // job.nodes
        if isinstance(job, BuiltInJob) and each < (job.ranks_per_node or 1):
            each = 0
        if gpus and not each:
            notices.append(f"This machine's {len(gpus)} GPU(s) are too few to give each rank one, so none is used.")
    elif each * job.nodes > len(gpus):
        raise RankyardError(
            f"The job needs {each * job.nodes} GPU(s), but this machine has {len(gpus)}. "
            f"Pass --resources gpu={len(gpus) // job.nodes}, or use a stack."
        )
    if job.max_cost:
        notices.append("Nothing is billed on this machine, so max_cost does not apply.")
    return (
        [gpus[node * each : (node + 1) * each] for node in range(job.nodes)],
        job.ranks_per_node or each or 1,
        notices,
    )


def claim(plan: Plan) -> tuple[Path, int]:
    """Make the run's folder ours, and return its work folder and the lock that says that it is running."""
    folder = Path(plan.location)
    require_free(folder, plan.record.id)
    work = folder / WORK
    work.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(work / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise RankyardError(f"Another run is using {folder}. Choose another folder.") from None
    store = FolderStore(folder)
    store.write(RECORD_NAME, plan.record.to_json())
    store.write(f"{WORK}/spec.json", plan.spec.to_json())
    store.write(f"{WORK}/request.json", json.dumps(plan.request).encode())
    store.write(f"{WORK}/key", os.urandom(32))
    (work / "cancel").unlink(missing_ok=True)
    (work / "scratch").mkdir(exist_ok=True)
    return work, lock


def start(work: Path, lock: int, environment: dict[str, str], attached: bool) -> None:
    """An attached run stops when this process ends, however it ends."""
    command = [sys.executable, "-m", scheduler.__name__, str(work.parent), str(lock), *["--watch-stdin"] * attached]
    with (work / "scheduler.log").open("wb") as log:
        process = subprocess.Popen(
            command,
            cwd=work,
            env=os.environ | environment,
            stdin=subprocess.PIPE if attached else subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            start_new_session=True,
        )
    _lifelines.append(process)
    os.close(lock)


class FolderWatcher:
    """A run in a folder: one that runs or ran here, or a copy of one from a stack."""

    def __init__(self, store: FolderStore, record: RunRecord) -> None:
        self._store, self._record, self._work = store, record, store.folder / WORK

    def _is_running(self) -> bool:
        try:
            with (self._work / "lock").open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def status(self) -> Status:
        running = self._is_running()
        attempts = [each for each in read_attempts(self._store) if each.attempt >= self._record.first_attempt]
        if running:
            return Status("running", attempt=attempts[-1].attempt if attempts else self._record.first_attempt)
        if self._record.backend == "batch" and not (attempts and attempts[-1].ended):
            message = f"This copy does not say how the run ended. Ask the stack: rankyard status {self._record.id}"
            return Status.failed(Failure("unknown", message), len(attempts))
        if attempts:
            return Status.after(attempts[-1])
        lines = (self._store.read(f"{WORK}/scheduler.log") or b"").decode(errors="replace").splitlines()
        return Status.failed(Failure("start", "The run ended before any node started.", lines=lines[-20:]), 0)

    def why_queued(self) -> str:
        return ""

    def new_lines(self, node: int | None, attempt: int | None) -> StoredLogs:
        return StoredLogs(self._store, node, attempt)

    def cancel(self, reason: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # It has just ended.
            draft = self._work / "cancel.tmp"
            draft.write_text(reason)
            draft.replace(self._work / "cancel")

    def caller(self) -> str:
        return local_user()
