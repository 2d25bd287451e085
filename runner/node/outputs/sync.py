"""Everything that this node stores: in rounds while the ranks run, then a last time, with an account of what is not."""

import errno
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ...contract.job.spec import Spec
from ...contract.run.failures import Failure, FailureKind
from ...contract.run.layout import log_name
from ...contract.storage.files import entry_of, scan
from ...contract.storage.stores import Store, is_transient
from ...contract.system.threads import in_background
from ...contract.text import some_of
from ..cluster.link import Message
from ..context import NodeContext
from ..logs.log import Log
from ..staging.workspace import Workspace
from .left_behind import files_left_behind
from .run_files import RunUploader
from .scan import File, covers
from .uploader import Uploader

_LAST_PAUSES = (0, 1, 5, 20)  # Before each try of the last upload, as multiples of its timeout.
_LOG_SECONDS = 15
_MOST_COMPARED = 2000  # Files whose hashes go to the main node, which looks for names that several nodes used.


def log_copy(context: NodeContext) -> Path:
    """Batch forgets a job's log streams after a week, and its log driver may drop lines, so the run keeps a copy."""
    return context.scratch / "node.log"


class Saver:
    def __init__(
        self,
        spec: Spec,
        context: NodeContext,
        workspace: Workspace,
        store: Store,
        log: Log,
        report: Callable[..., None],
    ) -> None:
        self._spec, self._context, self._workspace, self._log, self._report = spec, context, workspace, log, report
        self.run = RunUploader(spec, context, workspace.files, store, report, self.warn)
        self._log_uploader = Uploader(store, context.scratch)
        self._warned: set[str] = set()
        self._uploading = threading.Lock()
        self._stopping = threading.Event()
        self._launched_ns: int | None = None
        self._error: Exception | None = None  # One that ended a whole round.
        self._seen: object = None
        self._log_sent = self.last_activity = 0.0

    def warn(self, text: str) -> None:
        """Say something now, and again when the run ends."""
        if text not in self._warned:
            self._warned.add(text)
            self._log.say(f"warning: {text}")
            self._report("warning", text=text)

    def start(self) -> None:
        """The ranks are about to start. Until now the folders held only what was being restored."""
        (stamp := self._context.scratch / "launched").touch()
        self._launched_ns = stamp.stat().st_ctime_ns  # By the clock that stamps files, which lags a little.
        in_background(self._repeat, self._look)
        in_background(self._repeat, self._upload)

    def _repeat(self, step: Callable[[], float]) -> None:
        pause = 0.1
        while not self._stopping.wait(pause):
            try:
                pause = step()
            except Exception as error:
                self._log.say(f"An upload failed, and will be tried again: {error}")
                pause = 15

    def _look(self) -> float:
        """Kept apart from uploading, so that a checkpoint is held however long an upload takes."""
        began = time.monotonic()
        seen = self.run.look().files, scan(self._workspace.inputs.prepared_folder).files
        is_sending = any(uploader.sending for uploader in (self.run.uploader, *self._workspace.inputs.uploaders))
        if seen != self._seen or is_sending:
            self._seen, self.last_activity = seen, time.monotonic()
        return min(0.1 + 10 * (time.monotonic() - began), 5)  # Looking through many files is not free.

    def _upload(self) -> float:
        began, known = time.monotonic(), set(self.run.errors)
        with self._uploading:
            if self._stopping.is_set():
                return 0
            self.run.upload()
            for uploader in self._workspace.inputs.uploaders:
                uploader.upload()
            if began > self._log_sent + max(_LOG_SECONDS, self._log_megabytes()):
                self._log_sent = began
                self.upload_log()
        errors = self.run.errors
        if new := errors.keys() - known:
            self._log.say(
                f"{some_of(sorted(new))} could not be stored, and will be tried again: {_reason(errors[min(new)])}"
            )
        return 5 if errors else min(0.5 + 4 * (time.monotonic() - began), 2)

    def _log_megabytes(self) -> float:
        return sum(entry.size for entry in self._log_uploader.sent.values()) / 2**20

    def upload_log(self, *, at_rest: bool = False) -> None:
        """If this fails, the lines are still in CloudWatch, and the result stands."""
        if (path := log_copy(self._context)).exists():
            name = log_name(self._context.attempt, self._context.node)
            self._log_uploader.send({name: File(path, entry_of(path.stat()))}, at_rest=at_rest)

    def stop(self) -> None:
        self._stopping.set()

    def upload_last(self, *, succeeded: bool) -> None:
        """Store all that is left, once the ranks have stopped."""
        if self._launched_ns is None:
            return
        with self._uploading:
            for pause in _LAST_PAUSES:
                time.sleep(pause * self._spec.timeouts.upload_retry)
                try:
                    self._error = None
                    self.run.upload_last(succeeded=succeeded)
                    for uploader in self._workspace.inputs.uploaders:
                        uploader.upload()
                except Exception as error:
                    self._error = error
                errors = [self._error, *self._missing(succeeded).values()]
                if not any(_may_pass(error) for error in errors):
                    return

    def _missing(self, succeeded: bool) -> dict[str, Exception | None]:
        missing = self.run.missing(succeeded=succeeded)
        for uploader in self._workspace.inputs.uploaders:
            error = next(iter(list(uploader.errors.values())), None)
            missing |= {f"the prepared data of {name}": error for name in uploader.missing()}
        return missing

    def failure(self, *, succeeded: bool, out_of_time: bool) -> Failure | None:
        """What is not stored, if anything, after the last upload or once there is no more time for it."""
        missing = self._missing(succeeded) if self._launched_ns is not None else {}
        if not missing and not self._error:
            return None
        node = self._context.node
        error = next((error for error in missing.values() if error), self._error)
        kind, why = FailureKind.UPLOAD, "There was no more time to upload." if out_of_time else f"{_reason(error)}."
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            kind, why = FailureKind.DISK, "The disk is full."
        if not self._spec.on_batch:
            why += " They are still in .rankyard/scratch in the run's folder, or in the source folder."
        return Failure(kind, f"Node {node} could not store {some_of(sorted(missing)) or 'its files'}. {why}", node)

    def account(self) -> Message:
        """What the main node needs for the run's closing warnings."""
        if self._launched_ns is None:
            return {}
        spec, workspace = self._spec, self._workspace
        for warning in (*self.run.closing_warnings(), *self._log.losses()):
            self.warn(warning)
        hashes = dict(self.run.uploader.hashes)
        names = list(self.run.uploader.sent)
        left_behind = {}
        if workspace.keeps_source and not spec.built_in:
            shared = os.environ.get("RANKYARD_SHARED_DIR")
            kept = [self._context.scratch, *workspace.files.inputs, *([Path(shared)] if shared else [])]
            left_behind = files_left_behind(workspace.source_dir, spec.artifacts, spec.command, kept, self._launched_ns)
        return {
            "left_behind": left_behind,
            "artifacts": [each for each in spec.artifacts if any(covers(each, name) for name in names)],
            "hashes": {name: hashes[name][:16] for name in sorted(hashes, key=len)[:_MOST_COMPARED]},
        }


def _may_pass(error: Exception | None) -> bool:
    """A run's folder on this machine may be on a network disk, which has passing faults as S3 has."""
    return is_transient(error) or (isinstance(error, OSError) and error.errno in (errno.EIO, errno.ESTALE))


def _reason(error: Exception | None) -> str:
    if isinstance(error, UnicodeError):
        return "S3 takes only names in UTF-8, so rename it"
    return f"{type(error).__name__}: {error}".rstrip(".") if error else "The store could not be reached"
