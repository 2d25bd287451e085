"""Keeps the run's folder up to date with this node: checkpoints as soon as they are finished, the rest now and then."""

import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...contract.job.spec import Spec
from ...contract.job.variables import CHECKPOINT, names_in
from ...contract.run import checkpoint_formats, checkpoints
from ...contract.run.checkpoints import Checkpoint
from ...contract.storage.files import DISPLACED_SUFFIX, mtime_of, sha256_of
from ...contract.storage.stores import Store
from ...contract.text import some_of
from ..context import NodeContext
from .checkpoint_queue import CheckpointQueue, Part
from .outside import OUTSIDE, files_outside
from .owners import Owners
from .plain_files import PlainFiles, goes_first, is_small
from .scan import File, RunFiles, Written
from .stored_files import StoredFiles
from .uploader import CheckpointUploader


class RunUploader:
    def __init__(
        self,
        spec: Spec,
        context: NodeContext,
        files: RunFiles,
        store: Store,
        report: Callable[..., None],
        say: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        """`report` sends the main node a message. `warn` tells the user something, once, and again at the end."""
        self._spec, self._context, self._files, self._store = spec, context, files, store
        self._report, self._warn = report, warn
        self.uploader = CheckpointUploader(store, context.scratch)
        self.held = CheckpointQueue(files, context.scratch, is_main_node=context.node == 0, warn=warn)
        self.owners, self._stored = Owners(context, files, store, report), StoredFiles(context, files, store, say)
        self.plain = PlainFiles(spec, context, store, self._stored, self.owners, self._plain_files, warn)
        self._next_round, self._sending_large = 0.0, threading.Lock()
        self._outside: dict[str, File] = {}
        self._in_mounts: dict[str, File] = {}
        self._committed: dict[str, int] = {}  # The step of each checkpoint whose manifest is stored.
        self._manifest_errors: dict[str, Exception] = {}
        self._restored: dict[str, int] = {}
        self._restored_at = 0.0

    def note_restored(self, restored: list[Checkpoint], *, is_stored: bool) -> None:
        """Unless they are stored in this run already, they are sent again, so that the run stands alone."""
        self._restored_at = time.time()
        for checkpoint in restored:
            self._restored[checkpoint.path] = checkpoint.step
            names = [checkpoint.folder + name for name in checkpoint.hashes]
            if is_stored:
                here = self._files.look().files
                files = {name: here[name] for name in names if name in here}
                self.uploader.sent |= {name: file.entry for name, file in files.items()}
                self.held.skip(checkpoint.path, files)
                self._committed[checkpoint.path] = checkpoint.step

    def look(self, *, final: bool = False) -> Written:
        """See what has been written, and hold any new checkpoint."""
        written, new, given_up = self.held.hold(final=final)
        for part in new:
            marks = [name for name in part.names if _tells_wholeness(name)]
            self._report("held", path=part.path, step=part.step, marks=marks, nodes=self._nodes_of(part))
            self._warn_if_started_again(part)
        for path in given_up:
            self._report("given_up", path=path)
        return written

    def _nodes_of(self, part: Part) -> int:
        """How many nodes wrote it. One from an earlier run is here in full, whatever that run's shape was."""
        return 1 if part.path in self._restored else self._spec.nodes

    def _warn_if_started_again(self, part: Part) -> None:
        given = max(self._restored.values(), default=None)
        is_new = all(mtime_of(file.entry) > self._restored_at for file in part.files.values())
        is_trainers = checkpoints.kind_of(part.path) == "trainer"
        if given is not None and is_new and (part.step < given or (part.step == given and is_trainers)):
            flag = "--resume_from_checkpoint=$(RANKYARD_CHECKPOINT)" if is_trainers else "$RANKYARD_CHECKPOINT"
            is_passed = any(CHECKPOINT in names_in(word) for word in self._spec.command)
            remedy = (
                "It gets the checkpoint in its command, so see that it loads it" if is_passed else f"Have it use {flag}"
            )
            self._warn(
                f"The program was given its checkpoint of step {given}, but seems to have started again from the "
                f"beginning. {remedy}."
            )

    def upload(self) -> None:
        """While the ranks run: any checkpoints, and when it is time a round of the plain files that go first."""
        self._send_checkpoints(final=False)
        if time.monotonic() >= self._next_round:
            self.plain.send(goes_first)
            self.plain.follow_deletions()
            self._next_round = time.monotonic() + self.plain.interval
        files = self.look().files
        for name in self.uploader.errors.keys() - files.keys():
            self.uploader.errors.forget(name)
        self._prune(files)

    def upload_large(self) -> None:
        """On a thread of its own, so that they hold up nothing: the large files that the job does not name."""
        changed = self.plain.changed()
        large = [name for name, file in changed.items() if not goes_first(name, file)]
        for name in sorted(large, key=lambda name: changed[name].changed_at):
            with self._sending_large:
                if not self.plain.is_over:
                    self.plain.send(partial(_is_named, name))

    def upload_last(self, *, succeeded: bool, ended_well: bool) -> None:
        """One round once the ranks have stopped. Time may be short, so what matters most goes first."""
        self.plain.note_end(ended_well=ended_well)
        self._send_checkpoints(final=True)
        files = self._files.look().files
        self.uploader.send(self._in_checkpoints(files, succeeded), at_rest=True)
        self.plain.send(goes_first)
        self._in_mounts = self._files.written_in_mounts(self.owners.launched)
        if self._spec.in_container:
            self._outside = files_outside(self.owners.launched, self._spec.exclude)
        with self._sending_large:
            self.plain.send(lambda *_: True)
        try:
            self.plain.follow_deletions(succeeded=succeeded)
            self._prune(files)
        except Exception as error:
            self._warn(f"Files that the program deleted are still stored, as deleting them failed: {error}")

    def _in_checkpoints(self, files: dict[str, File], succeeded: bool = True) -> dict[str, File]:
        """A program that failed may have been writing over a checkpoint, whose stored copy is the better one."""
        groups, paths = checkpoints.by_checkpoint(files), self.held.paths | set(self._committed if succeeded else ())
        return {name: files[name] for path in paths for name in groups.get(path, [])}

    def _plain_files(self) -> dict[str, File]:
        files = self._files.look().files
        inside = self._in_checkpoints(files)
        return self._outside | self._in_mounts | {name: file for name, file in files.items() if name not in inside}

    def _send_checkpoints(self, *, final: bool) -> None:
        self.look(final=final)
        tried: set[str] = set()
        for _ in self.held.paths:  # No more than are held now, or the other files might never have their turn.
            if (part := self.held.next_to_send(tried, final=final)) is None:
                return
            tried.add(part.path)
            done = False
            try:
                done = self._is_outdated(part) or self._commit(part, final=final)
                self._manifest_errors.pop(part.path, None)
            except Exception as error:
                self._manifest_errors[part.path] = error
            self.held.release(part, done=done)
            # Also after a failure, so that the other nodes do not wait for this checkpoint for ever.
            self._report("sent", path=part.path)

    def _is_outdated(self, part: Part) -> bool:
        return not self.held.is_present(part.path) and (checkpoints.newest_step(self._store) or 0) > part.step

    def _commit(self, part: Part, *, final: bool) -> bool:
        """Send a part, and then this node's manifest, which makes it count. Says whether it is done with."""
        is_replacement = checkpoints.kind_of(part.path) == "lightning" and part.path in self._committed
        if is_replacement:  # The file is replaced in one step, and either version must then have its manifest.
            self._write_manifest(part, {name: sha256_of(file.path) for name, file in part.files.items()})
        if not self.uploader.send(part.files, at_rest=True):
            return False
        if rewritten := part.rewritten():  # The next look sees that too, and holds it again.
            for name in rewritten:
                self.uploader.forget(name)
            return True
        if not self._send_earlier_files(final=final):
            return False
        hashes = {name: self.uploader.hashes.get(name) or sha256_of(file.path) for name, file in part.files.items()}
        manifest = self._write_manifest(part, hashes)
        self._committed[part.path] = part.step
        if is_replacement:
            for name in checkpoints.manifests_of(part.path, self._store.list(checkpoints.MANIFESTS)):
                if name != manifest:
                    self._store.delete(name)
        return True

    def _send_earlier_files(self, *, final: bool) -> bool:
        """A resumed program does not write again what it wrote before its checkpoint, so that is stored first.

        Says whether the checkpoint may count now. Of the large files, it waits only for new ones that the job names,
        and at the end, when time may be short, for none.
        """
        known = self._stored.known
        is_clear = self.plain.send(
            lambda name, file: is_small(name, file) or (file.is_named and not final and name not in known)
        )
        return final or is_clear

    def _write_manifest(self, part: Part, hashes: dict[str, str]) -> str:
        name, content = checkpoints.manifest(
            part.path,
            part.step,
            dict(zip(part.names, hashes.values(), strict=True)),
            node=self._context.node,
            nodes=self._nodes_of(part),
            attempt=self._context.attempt,
            in_source=any(file.in_source for file in part.files.values()),
        )
        self._store.write(name, content)
        return name

    def _prune(self, files: dict[str, File]) -> None:
        """Follow the program's deletions, but never past the newest checkpoint that the store has whole."""
        sent = checkpoints.by_checkpoint(self.uploader.sent)
        gone = sent.keys() - checkpoints.by_checkpoint(files).keys() - self.held.paths
        steps = {path: self._committed.get(path, checkpoints.step_in_name(path)) for path in gone}
        deleted = {path: step for path, step in steps.items() if step is not None}
        if not deleted or (newest := checkpoints.newest_step(self._store)) is None:
            return
        deleted = {path: step for path, step in deleted.items() if step < newest}
        stored = self._store.list("checkpoints/") if deleted else {}
        paths = set(deleted)
        if deleted and self._spec.built_in:  # Our trainer keeps its newest few, so what earlier attempts left goes too.
            earlier = checkpoints.by_checkpoint(stored)
            older = {path for path in earlier if (checkpoints.step_in_name(path) or 0) <= max(deleted.values())}
            paths |= older - checkpoints.by_checkpoint(files).keys()
            # Also while the store's newest checkpoint names one that the program has since bettered.
            paths.discard(checkpoints.kept_as_best(self._store, newest) or "")
        for path in paths:
            names = self._store.list(path) if path.endswith("/") else [path]
            for name in dict.fromkeys([*checkpoints.manifests_of(path, stored), *names]):  # The manifests go first.
                self._store.delete(name)
            for name in sent.get(path, []):
                self.uploader.forget(name)
            self._committed.pop(path, None)

    def missing(self, *, succeeded: bool) -> dict[str, Exception | None]:
        """The files that are not stored as they are now, each with its error if it has been tried."""
        unsent = list(self.uploader.changed(self._in_checkpoints(self._files.look().files, succeeded)))
        errors = self.errors
        missing = {name: errors.get(name) for name in [*unsent, *self.plain.unstored()]}
        for path in self.held.paths:
            if self.held.is_present(path) and not any(name.startswith(path) for name in unsent):
                missing[f"the manifest of {path}"] = self._manifest_errors.get(path)
        return missing

    @property
    def errors(self) -> dict[str, Exception]:
        """What has failed so far, and has not succeeded since."""
        return {**self.uploader.errors, **self.plain.errors, **self._manifest_errors}

    @property
    def names(self) -> list[str]:
        """Of the files that this node has stored, or was given back."""
        return [*self.uploader.sent, *self._stored.known]

    def closing_warnings(self) -> list[str]:
        """What was left out on purpose, or had to be renamed."""
        written, warnings = self._files.look(), []
        by_reason: dict[str, list[str]] = {}
        for name, reason in written.left_out.items():
            by_reason.setdefault(reason, []).append(name)
        if written.key_files:
            by_reason["key files never travel"] = written.key_files
        warnings += [f"Not kept, as {reason}: {some_of(sorted(names))}." for reason, names in by_reason.items()]
        if outside := {str(file.path.parent) for file in self._outside.values()}:
            warnings.append(
                f"The program wrote large files outside its workspace, in {some_of(outside)}. They are kept below "
                f"{OUTSIDE}, but only as an attempt ends, and never come back. Have it write in its working folder, "
                "or in $RANKYARD_SCRATCH if they are no results."
            )
        if self._in_mounts:
            warnings.append(
                f"The program wrote below a mount: {some_of(self._in_mounts)}. That is kept, but only as an attempt "
                "ends, and never comes back. Mount only what it reads, or `exclude` what is no result."
            )
        sent = set(self.names)
        if both := sent & {str(parent) for name in sent for parent in Path(name).parents}:
            warnings.append(
                f"Each of these was both a file and a folder: {some_of(both)}. "
                f"On disk, the file's name ends in {DISPLACED_SUFFIX}."
            )
        return warnings


def _is_named(wanted: str, name: str, file: File) -> bool:
    return name == wanted


def _tells_wholeness(name: str) -> bool:
    return bool(
        name == checkpoint_formats.TRAINER_STATE
        or checkpoint_formats.RNG_STATE.fullmatch(name)
        or checkpoints.MARK.fullmatch(name)
    )
