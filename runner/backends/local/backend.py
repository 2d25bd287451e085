"""What the local and docker backends share: a run whose folder, scheduler and nodes are on this machine."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...base.memo import once
from ...contract.control.notifications import TOPIC, WEBHOOK, WEBHOOK_VARIABLE
from ...contract.control.plan import PlannedPool
from ...contract.control.sweeps import SweepRecord
from ...contract.job.spec import Blob
from ...contract.records import dump
from ...contract.run.layout import (
    CONTROL_PLAN,
    DELIVERIES,
    HEARTBEATS,
    LEDGER,
    MEMBERSHIP,
    RECORD_NAME,
    STOP_REQUEST,
    STORED_SOURCE,
    WAITING,
    WORK,
    require_free,
)
from ...contract.run.record import RunRecord
from ...contract.storage.listings import WILDCARD
from ...contract.storage.stores import FolderStore, Store
from ...errors import RankyardError
from ...jobs.hashes import CONTENT_DIGEST, content_digest
from ...jobs.job import BuiltInJob, Job
from ...target import Target
from ..backend import Backend
from ..plan import Plan, control_for, link_notices
from ..shell import ShellRequest, ShellResult
from ..submission import Submission
from . import scheduler
from . import sweep as local_sweep
from .locks import take_lock
from .shell import open_shell_here
from .watcher import FolderWatcher

if TYPE_CHECKING:
    from ...base.aws import Aws


LONGEST_JOIN_SECONDS = 60  # Here no node waits for an instance, and all start at once.
_ROOM_TO_GROW = 8  # The nodes that `resize` may ask for, if the range was smaller and the GPUs allow.
_schedulers: list[subprocess.Popen[bytes]] = []  # Kept so that their stdin stays open while this process lives.


class MachineBackend(Backend):
    is_billed = False
    stops_with_client = True
    poll_seconds = 0.2

    @abstractmethod
    def prepare(self, submission: Submission, work: Path) -> None:
        """Put what the nodes need into the run's work folder."""

    @abstractmethod
    def environment(self, target: Target) -> dict[str, str]:
        """Variables for the scheduler, and so for the commands that start the nodes."""

    def submit(self, submission: Submission, plan: Plan, on_recorded: Callable[[], None]) -> None:
        environment = self.environment(submission.target)
        # An input is read in place, so this is all that lets `rerun` tell whether it has changed.
        for name, found in submission.local_inputs.items():
            with contextlib.suppress(OSError):  # The program may not need the file that cannot be read.
                plan.record.digests[CONTENT_DIGEST + name] = once(
                    ("content", name, submission.job.all_inputs[name]), partial(content_digest, found)
                )
        work, lock = _claim_folder(plan, submission)
        on_recorded()
        self.prepare(submission, work)
        _start(scheduler.__name__, work, lock, environment, submission.attached)

    def recipients(self, notify: Sequence[str], target: Target) -> list[str]:
        return _recipients(notify)

    def sweep_location(self, target: Target, sweep_id: str, folder: Path) -> str:
        return str(folder)

    def trials_at_once(self, job: Job, asked: int | None, trials: int) -> int:
        return min(asked or 1, trials)

    def start_sweep(self, sweep: SweepRecord, store: Store, *, attached: bool) -> None:
        lock = take_lock(Path(store.address))
        store.write(SweepRecord.NAME, dump(sweep))
        _start(local_sweep.__name__, Path(store.address, WORK), lock, {}, attached)

    def watch(self, store: Store, record: RunRecord, aws: "Aws | None") -> FolderWatcher:
        if not isinstance(store, FolderStore):
            raise RankyardError(
                f"{store.address} is a copy of a local run. Copy it to this machine, and name its folder."
            )
        return FolderWatcher(store, record)

    def continues_in_place(self, record: RunRecord) -> bool:
        return record.stack is None

    def open_shell(self, store: Store, record: RunRecord, aws: "Aws | None", request: ShellRequest) -> ShellResult:
        return open_shell_here(store, request)


def source_in(submission: Submission, folder: str) -> dict[str, Any]:
    """The spec's fields for a source that is stored in the run's folder, as the nodes see that."""
    if not (source := submission.source):
        return {}
    return {"source": Blob(f"{folder}/{STORED_SOURCE}", source.sha256), "left_out": source.left_out}


def require_secrets(job: Job) -> None:
    if missing := [name for name in job.secrets if name not in os.environ]:
        raise RankyardError(f"On this machine secrets come from the environment. Set {', '.join(missing)} there.")


def _recipients(notify: Sequence[str]) -> list[str]:
    if not set(notify) - {TOPIC}:
        return []
    if not os.environ.get(WEBHOOK_VARIABLE, "").strip().startswith(("https://", "http://")):
        raise RankyardError(f"On this machine a webhook's address comes from ${WEBHOOK_VARIABLE}. Set it to that URL.")
    return [WEBHOOK]


def visible_gpus() -> list[str]:
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in chosen.split(",") if gpu not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60).stdout
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listed.splitlines()))]


def share_gpus(job: Job, gpus: list[str]) -> tuple[list[list[str]], int, list[str]]:
    """The GPUs of each node that the run may have, a node's ranks, and any notices. NCCL allows one rank on a GPU."""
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
    if job.idle_timeout and each and not shutil.which("nvidia-smi"):
        notices.append("idle_timeout has no effect, as nvidia-smi is not on your PATH to read the GPUs.")
    most = job.nodes
    if job.min_nodes:
        most = len(gpus) // each if each else max(job.nodes, _ROOM_TO_GROW)
    shares = [gpus[node * each : (node + 1) * each] for node in range(most)]
    return shares, job.ranks_per_node or each or 1, notices


def with_scheduling(plan: Plan, submission: Submission) -> Plan:
    """The plan, with what the scheduler must do besides starting the nodes."""
    job, sweep = submission.job, submission.sweep
    around = {"waits_for": submission.waits_for, "sweep": sweep and sweep.location, "notify": _recipients(job.notify)}
    _refuse_awaited_globs(submission)
    # A folder is used in place, with its links as they are. A glob's matches are gathered.
    notices = plan.notices + link_notices(
        {name: each for name, each in submission.local_inputs.items() if each.matches}
    )
    if TOPIC in job.notify:
        notices.append("This machine has no topic, so `notify: topic` does not apply.")
    return _with_control_plan(replace(plan, request=plan.request | around, notices=notices), job)


def _refuse_awaited_globs(submission: Submission) -> None:
    for name, run_id in submission.awaited_inputs.items():
        if WILDCARD.search(submission.job.all_inputs[name].rpartition(run_id)[2]):
            raise RankyardError(
                f"Input {name} is a glob, which on this machine is matched now, before {run_id} has written it. "
                "Name a folder."
            )


def _with_control_plan(plan: Plan, job: Job) -> Plan:
    if not plan.spec.min_nodes:
        return plan
    timeouts, stop_request = plan.spec.timeouts, str(Path(plan.location, STOP_REQUEST))
    spec = replace(plan.spec, gather_seconds=timeouts.gather_here)
    frozen = timeouts.frozen_here / 2  # The controller waits as long again before it believes that.
    control = control_for(job, spec, PlannedPool(""), store=plan.location, stop_request=stop_request, frozen=frozen)
    record = replace(plan.record, max_nodes=len(plan.request["nodes"]))
    return replace(plan, spec=spec, record=record, control=control)


def _claim_folder(plan: Plan, submission: Submission) -> tuple[Path, int]:
    """Write the run's record and spec. Returns its work folder, and the lock that is held for as long as it runs."""
    folder = Path(plan.location)
    require_free(folder, plan.record.id)
    work, lock, store = folder / WORK, take_lock(folder), FolderStore(folder)
    # A run may continue in its own folder.
    for earlier in (STOP_REQUEST, LEDGER, MEMBERSHIP, DELIVERIES, STORED_SOURCE, WAITING):
        (folder / earlier).unlink(missing_ok=True)
    if waits_for := [submission.sweep.id] if submission.sweep else list(submission.waits_for):
        store.write(WAITING, json.dumps(waits_for).encode())
    store.write(RECORD_NAME, plan.record.to_json())
    store.write(f"{WORK}/spec.json", plan.spec.to_json())
    store.write(f"{WORK}/request.json", json.dumps(plan.request).encode())
    store.write(f"{WORK}/key", os.urandom(32))
    if submission.source:
        store.write(STORED_SOURCE, submission.source.content)
    shutil.rmtree(folder / HEARTBEATS, ignore_errors=True)
    if plan.control:
        store.write(CONTROL_PLAN, dump(plan.control))
        store.write(LEDGER, dump(plan.control.new_ledger(time.time())))
    (work / "scratch").mkdir(exist_ok=True)
    return work, lock


def _start(module: str, work: Path, lock: int, environment: dict[str, str], attached: bool) -> None:
    """An attached run stops when this process ends, however it ends, as that closes the scheduler's stdin."""
    command = [sys.executable, "-m", module, str(work.parent), str(lock)]
    if attached:
        command.append("--watch-stdin")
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
    _schedulers.append(process)
    os.close(lock)
