"""Puts the source, the inputs and a checkpoint on this node before its ranks start."""

import os
from pathlib import Path

from ..contract import checkpoints
from ..contract.archives import unpack
from ..contract.files import path_within
from ..contract.inputs import Listing, already_prepared, open_input, read_blob, share_of
from ..contract.secrets import fetch_secrets
from ..contract.spec import Blob, Input, Spec
from ..contract.stores import ReadOnlyStore, S3Store, Store, open_store
from ..contract.threads import in_parallel
from ..errors import RankyardError
from .log import Log
from .uploads import Uploader


def variable_for(kind: str, name: str) -> str:
    return f"RANKYARD_{kind}_{name.upper().replace('-', '_')}"


class Workspace:
    """This node's working folders, and the variables that lead the ranks to them."""

    def __init__(self, spec: Spec, node: int, scratch: Path, store: Store, log: Log) -> None:
        self._spec, self._node, self._scratch, self._store, self._log = spec, node, scratch, store, log
        self.run_dir = scratch / "run"
        self.source_dir = Path(spec.source) if isinstance(spec.source, str) else scratch / "source"
        self.variables = {"RANKYARD_RUN_DIR": str(self.run_dir)}
        self.prepared: list[Uploader] = []
        for folder in (self.run_dir, self.source_dir):
            folder.mkdir(parents=True, exist_ok=True)

    def fetch(self) -> None:
        secrets = fetch_secrets(self._spec)
        self._log.add_secrets(secrets.values())
        self.variables |= secrets
        if isinstance(source := self._spec.source, Blob):
            unpack(read_blob(source.address), self.source_dir)
        for name, given in self._spec.inputs.items():
            remote = given.address.startswith("s3://")
            self.variables[variable_for("INPUT", name)] = str(self._download(name, given)) if remote else given.address

    def _download(self, name: str, given: Input) -> Path:
        store, listing = open_input(given)
        folder = self._scratch / "inputs" / name
        folder.mkdir(parents=True)
        wanted = self._fetch_prepared(name, given.recipe, listing.data_only()) if given.recipe else set(listing.files)
        if wanted:
            size = sum(listing.files[file].size for file in wanted)
            self._log.say(f"Fetching input {name} ({len(wanted)} of {len(listing.files)} files, {size / 1e6:.1f} MB).")
        in_parallel(lambda file: store.get(file, path_within(folder, file)), wanted)
        return folder / next(iter(listing.files)) if listing.single else folder

    def _fetch_prepared(self, name: str, recipe: str, listing: Listing) -> set[str]:
        """Fetch what earlier runs prepared, and return the files that are left to prepare."""
        cache = S3Store(f"{self._spec.prepared_store}/{listing.prepared_key(recipe)}")
        folder = self._scratch / "prepared" / name
        folder.mkdir(parents=True)
        self.variables[variable_for("PREPARED", name)] = str(folder)
        ready = already_prepared(listing, cache)
        if ready:
            self._log.say(f"Input {name}: {len(ready)} of {len(listing.files)} files are already prepared.")
        uploader = Uploader(folder, cache)
        if self._spec.only_prepares:
            self.prepared.append(uploader)
            return share_of(listing, self._node, self._spec.nodes) - ready.keys()
        shards = [shard for files in ready.values() for shard in files]
        in_parallel(lambda shard: cache.get(shard, path_within(folder, shard)), shards)
        if self._node == 0:  # Every node prepares the same, and one copy is enough.
            uploader.skip_present_files()
            self.prepared.append(uploader)
        return listing.files.keys() - ready.keys()

    def _earlier_run(self) -> ReadOnlyStore | None:
        if (resume := self._spec.resume) is None:
            return None
        return open_input(resume)[0] if resume.listed else open_store(resume.address)

    def choose_checkpoint(self) -> tuple[str, bool] | None:
        """On the main node: restore the newest whole checkpoint. Gives its folder, and whether it is this run's."""
        earlier = self._earlier_run()
        for store in (self._store, earlier) if earlier else (self._store,):
            if checkpoint := checkpoints.restore_newest(store, self.run_dir, self._log.say):
                self._log.say(f"Resuming from checkpoint step-{checkpoint.step}.")
                return checkpoint.folder, store is self._store
        if earlier:
            raise RankyardError("The run to resume has no whole checkpoint. Start it afresh, without --resume.")
        return None

    def use_checkpoint(self, folder: str, own: bool) -> None:
        """Restore the checkpoint that the main node chose. `own` says that it is this run's, not a resumed one's."""
        if self._node != 0:
            store = self._store if own else self._earlier_run()
            assert store
            found = next((each for each in checkpoints.whole_checkpoints(store) if each.folder == folder), None)
            damage = checkpoints.restore(store, found, self.run_dir) if found else "it has gone"
            if damage:
                raise RankyardError(f"{folder} cannot be restored: {damage}. Resume the run again.")
        self.variables["RANKYARD_CHECKPOINT"] = os.fspath(self.run_dir / folder)
