"""Puts the run's plain files back as they were last stored, before a retry, a resize or a resumed run."""

import hashlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...contract.job.patterns import is_excluded
from ...contract.job.spec import Spec
from ...contract.run import checkpoints
from ...contract.run.checkpoint_formats import TRAINER_RESULTS
from ...contract.run.checkpoints import Checkpoint
from ...contract.run.index import Index, StoredFile, index_names, read_index
from ...contract.run.layout import METRICS, MODEL, SUMMARY
from ...contract.run.own_files import put_own_file
from ...contract.storage.files import DISPLACED_SUFFIX, make_room, path_within, sha256_of
from ...contract.storage.stores import ReadOnlyStore, Store
from ...contract.system.threads import in_parallel
from ...contract.text import show_bytes, some_of
from ..context import NodeContext
from ..outputs.scan import RunFiles
from ..outputs.stored_files import RESUMED, Stored
from .leftovers import Leftovers


class FileRestorer:
    def __init__(
        self,
        spec: Spec,
        context: NodeContext,
        files: RunFiles,
        store: Store,
        leftovers: Leftovers,
        say: Callable[[str], None],
    ) -> None:
        self._spec, self._context, self._files, self._store = spec, context, files, store
        self._leftovers, self._say = leftovers, say
        self.index = Index()  # The run's files as the attempt begins.
        self.restored: dict[Path, Stored] = {}
        self.lost: list[str] = []

    def begin_attempt(self, earlier: ReadOnlyStore | None, checkpoint: tuple[Checkpoint, ReadOnlyStore] | None) -> None:
        """On the main node: restore, and start the attempt's index. `earlier` is the run that this one resumes."""
        if self._context.attempt == 1 and not earlier:
            return
        if (own := read_index(self._store)) or not earlier:
            self.index = own or Index()
        elif self._spec.restores_files:
            self._inherit(earlier, checkpoint and checkpoint[0])
        for name in self.index.duplicates():
            del self.index.files[name]
        if checkpoint:
            self._trim_metrics(*checkpoint)
        self._restore(checkpoint and checkpoint[0])
        for name in self.lost:
            self.index.files.pop(name, None)
        self.index.save(self._store, self._context.attempt)
        self._store.delete_many(index_names(self._store)[1])

    def follow(self, checkpoint: Checkpoint | None) -> None:
        """On another node, once the main node has begun the attempt."""
        if self._context.attempt > 1 or self._spec.resume:
            self.index = read_index(self._store) or Index()
            self._restore(checkpoint)

    def _inherit(self, earlier: ReadOnlyStore, checkpoint: Checkpoint | None) -> None:
        """Copy the resumed run's files into this one, so that it stands alone. Its results do not pass for ours."""
        found = read_index(earlier) or Index()
        files = self._restorable(found, earlier, checkpoint)
        names = [name for name in files if name != SUMMARY and name.rpartition("/")[2] != TRAINER_RESULTS]
        names = sorted(set(names) - set(found.duplicates()))
        self._leftovers.require_room(sum(files[name].size for name in names if self._is_wanted(files[name])))

        def copy(name: str) -> None:
            spare = self._context.scratch / "inherited" / hashlib.sha256(os.fsencode(name)).hexdigest()
            earlier.get(name, spare)
            new_name, file = RESUMED + name if name.startswith(MODEL) else name, files[name]
            put_own_file(self._store, new_name, spare, digest := sha256_of(spare))
            self.index.files[new_name] = replace(file, attempt=0, sha256=digest, size=spare.stat().st_size)
            if file.copy_of or not self._is_wanted(file):
                spare.unlink()
            else:
                self._leftovers.add(file.path, file.in_source, spare)

        in_parallel(copy, names)

    def _trim_metrics(self, checkpoint: Checkpoint, store: ReadOnlyStore) -> None:
        """The steps after the checkpoint will be done again."""
        listed = self.index.files.get(METRICS)
        if (listed and listed.in_source) or (metrics := store.read(METRICS)) is None:
            return
        (path := self._files.run_dir / METRICS).write_bytes(checkpoints.trimmed(metrics, checkpoint.step))
        put_own_file(self._store, METRICS, path, digest := sha256_of(path))
        self.index.files[METRICS] = record = StoredFile(
            METRICS, False, digest, path.stat().st_size, time.time(), 0o644, 0, 0
        )
        self.restored[path] = Stored(METRICS, record)

    def _restorable(self, index: Index, store: ReadOnlyStore, checkpoint: Checkpoint | None) -> dict[str, StoredFile]:
        """Not the other checkpoints, of which a program might take a half for its newest."""
        spec, withheld = self._spec, checkpoints.with_manifests(store, index.files)
        if checkpoint and checkpoint.path.endswith("/"):
            for path, names in checkpoints.by_checkpoint(index.files).items():
                if path.endswith("/") and checkpoints.parent_of(path) == checkpoints.parent_of(checkpoint.path):
                    withheld.update(names)
        mounts = tuple(f"{path}/" for path in spec.mounts)
        files = {
            name: file
            for name, file in index.files.items()
            if not (name in withheld or os.path.isabs(file.path) or is_excluded(spec.exclude, file.path))
            and not (file.in_source and f"{file.path}/".startswith(mounts))
        }
        there = store.list() if files else {}
        self.lost += [name for name in files if name not in there and name + DISPLACED_SUFFIX not in there]
        return {name: file for name, file in files.items() if name in there or name + DISPLACED_SUFFIX in there}

    def _restore(self, checkpoint: Checkpoint | None) -> None:
        if not self._spec.restores_files:
            return
        files, chosen = self._restorable(self.index, self._store, checkpoint), dict[Path, Stored]()
        # Of several versions the last wins: the resumed run's model, the owner's file, this node's own copy.
        for name in sorted(files, key=lambda name: (not name.startswith(RESUMED), bool(files[name].copy_of))):
            file = files[name]
            path = path_within(self._files.root(file.in_source), file.path)
            is_own = not file.copy_of or file.node == self._context.node
            if is_own and self._is_wanted(file) and path not in self.restored:
                chosen[path] = Stored(name, file)
        if not chosen:
            return
        size, names = sum(each.record.size for each in chosen.values()), sorted(each.name for each in chosen.values())
        self._say(f"Bringing back {len(chosen):,} file(s) ({show_bytes(size)}): {some_of(names)}.")
        self._fetch({path: each for path, each in chosen.items() if not each.record.link})
        self._fetch({path: each for path, each in chosen.items() if each.record.link and not self._link(path, each)})

    def _is_wanted(self, file: StoredFile) -> bool:
        """Any other stays in the store, as part of the run."""
        limits = self._spec.restored_on.items()
        return all(self._context.node < nodes for folder, nodes in limits if file.path.startswith(folder))

    def _link(self, path: Path, stored: Stored) -> bool:
        """Make the link that led to a file, if its target is back. Otherwise the file takes its place."""
        name, target = stored.record.link or ("", "")
        link = path_within(self._files.root(stored.record.in_source), name)
        if not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
            if not path.is_file():
                link.unlink()
        if is_back := link.is_symlink():
            self.restored[path] = stored
        return is_back

    def _fetch(self, wanted: dict[Path, Stored]) -> None:
        paths = {path: make_room(self._files.root(it.record.in_source), it.record.path) for path, it in wanted.items()}
        here = {
            path
            for path, it in wanted.items()
            if self._leftovers.take(it.record.path, it.record.in_source, paths[path])
        }
        self._leftovers.require_room(sum(it.record.size for path, it in wanted.items() if path not in here))

        def fetch(wanted_at: Path) -> None:
            path, name, file = paths[wanted_at], wanted[wanted_at].name, wanted[wanted_at].record
            if wanted_at not in here or sha256_of(path) != file.sha256:
                self._store.get(name, path)
                if (digest := sha256_of(path)) != file.sha256:  # Its node was lost before it listed this version.
                    file = replace(file, sha256=digest, size=path.stat().st_size)
            path.chmod(file.mode & 0o777 | 0o400)
            os.utime(path, (file.mtime, file.mtime))
            self.restored[path] = Stored(name, file)

        in_parallel(fetch, wanted)
