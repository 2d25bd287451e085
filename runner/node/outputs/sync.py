"""Everything that this node stores: in rounds while the ranks run, then a last time, with an account of what is not."""

import errno
import json
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from ...contract.job.patterns import covers
from ...contract.job.spec import Spec
from ...contract.run.checkpoints import by_checkpoint
from ...contract.run.failures import Failure, FailureKind
from ...contract.run.layout import log_name
from ...contract.storage.files import entry_of, scan
from ...contract.storage.stores import Store
from ...contract.system.threads import in_background
from ...contract.text import show_bytes, some_of
from ..cluster.link import Message
from ..context import NodeContext
from ..logs.log import Log
from ..staging.workspace import Workspace
from .run_files import RunUploader
from .scan import File
from .uploader import Uploader, may_pass

_LAST_PAUSES = (0, 1, 5, 20)  # Before each try of the last upload, as multiples of its timeout.
_LOG_SECONDS = 15
_CLOCK_TICK_SECONDS = 0.01
_MANY_BYTES, _MANY_FILES = 1 << 30, 10_000  # In one file or folder that the job does not name.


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
        self.run = RunUploader(spec, context, workspace.files, store, report, log.say, self.warn)
        self._log_uploader = Uploader(store, context.scratch)
        self._warned: set[str] = set()
        self._announced: set[str] = set()
        self._uploading = threading.Lock()
        self._stopping = threading.Event()
        self._has_started = False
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
        self.run.owners.launched = stamp.stat().st_mtime + _CLOCK_TICK_SECONDS  # The clock that stamps files lags.
        self._has_started = True
        in_background(self._repeat, self._look)
        in_background(self._repeat, self._upload)
        in_background(self._repeat, self._upload_large)

    def note_trouble(self) -> None:
        """A rank has failed, or is about to be stopped, and so may leave half of a file."""
        self.run.plain.trouble_at = min(self.run.plain.trouble_at, time.time())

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
        files, inputs = self.run.look().files, self._workspace.inputs
        # Other files do not show progress. A tracker's heartbeat, for one, goes on when the ranks have hung.
        watched = {name for names in by_checkpoint(files).values() for name in names}
        watched |= {name for name, file in files.items() if file.is_named}
        self._announce({name: file for name, file in files.items() if name not in watched})
        seen = {name: files[name].entry for name in watched}, scan(inputs.prepared_folder).files
        is_sending = any(each.errors.busy for each in (self.run.uploader, *inputs.uploaders))
        if seen != self._seen or is_sending or not watched.isdisjoint(self.run.plain.errors.busy.copy()):
            self._seen, self.last_activity = seen, time.monotonic()
        return min(0.1 + 10 * (time.monotonic() - began), 5)  # Looking through many files is not free.

    def _announce(self, unnamed: dict[str, File]) -> None:
        sizes, counts = Counter[str](), Counter[str]()
        for name, file in unnamed.items():
            sizes[top := name.partition("/")[0]] += file.entry.size
            counts[top] += 1
        for top in counts.keys() - self._announced:
            if sizes[top] >= _MANY_BYTES or counts[top] >= _MANY_FILES:
                self._announced.add(top)
                self._log.say(
                    f"The program has written {show_bytes(sizes[top])} in {counts[top]:,} file(s) at {top}, and all of "
                    "it is kept. If it is no result, pass --exclude, or put this line in the job file:\n"
                    f"  exclude: {json.dumps([*self._spec.exclude, f'./{top}'])}"
                )

    def _upload_large(self) -> float:
        self.run.upload_large()
        return self.run.plain.interval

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

    def upload_last(self, *, succeeded: bool, ended_well: bool) -> None:
        """Store all that is left, once the ranks have stopped. They `ended_well` if this node's all exited with 0."""
        if not self._has_started:
            return
        with self._uploading:
            for pause in _LAST_PAUSES:
                time.sleep(pause * self._spec.timeouts.upload_retry)
                try:
                    self._error = None
                    self.run.upload_last(succeeded=succeeded, ended_well=ended_well)
                    for uploader in self._workspace.inputs.uploaders:
                        uploader.upload()
                except Exception as error:
                    self._error = error
                errors = [self._error, *self._missing(succeeded).values()]
                if not any(may_pass(error) for error in errors):
                    return

    def _missing(self, succeeded: bool) -> dict[str, Exception | None]:
        missing = self.run.missing(succeeded=succeeded)
        for uploader in self._workspace.inputs.uploaders:
            error = next(iter(list(uploader.errors.values())), None)
            missing |= {f"the prepared data of {name}": error for name in uploader.missing()}
        return missing

    def failure(self, *, succeeded: bool, out_of_time: bool) -> Failure | None:
        """What is not stored, if anything, after the last upload or once there is no more time for it."""
        missing = self._missing(succeeded) if self._has_started else {}
        if not missing and not self._error:
            return None
        node = self._context.node
        error = next((error for error in missing.values() if error), self._error)
        kind, why = FailureKind.UPLOAD, "There was no more time to upload." if out_of_time else f"{_reason(error)}."
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            kind, why = FailureKind.DISK, "The disk is full."
        if not self._spec.on_batch:
            why += " They are still below .rankyard/scratch in the run's folder."
        return Failure(kind, f"Node {node} could not store {some_of(sorted(missing)) or 'its files'}. {why}", node)

    def account(self) -> Message:
        """What the main node needs for the run's closing warnings."""
        if not self._has_started:
            return {}
        for warning in (*self.run.closing_warnings(), *self._log.losses()):
            self.warn(warning)
        names = self.run.names
        return {"artifacts": [each for each in self._spec.artifacts if any(covers(each, name) for name in names)]}


def _reason(error: Exception | None) -> str:
    if isinstance(error, UnicodeError):
        return "S3 takes only names in UTF-8, so rename it"
    return f"{type(error).__name__}: {error}".rstrip(".") if error else "The store could not be reached"
