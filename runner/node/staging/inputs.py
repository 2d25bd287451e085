"""Puts a job's inputs on this node. What is in the folder already, from an earlier attempt, is not fetched again."""

import json
import shutil
from pathlib import Path

from ...contract.data.prepared import Recipe, is_intact
from ...contract.job.spec import MOUNT, Input, Spec, input_folder
from ...contract.job.variables import variable_for
from ...contract.storage.files import path_within, replacing, scan
from ...contract.storage.listings import Listing, already_prepared, is_training_state, open_input, share_of
from ...contract.storage.stores import S3Store
from ...contract.storage.transfers import prefer_crt
from ...contract.system.threads import in_parallel
from ...contract.text import show_bytes
from ...errors import RankyardError
from ..inspect.system_stats import Meters
from ..logs.log import Log
from ..outputs.uploader import PreparedUploader

_SLOW_COPY_BYTES = 1 << 30


class StagedInputs:
    def __init__(self, spec: Spec, node: int, folder: Path, log: Log) -> None:
        self._spec, self._node, self._folder, self._log = spec, node, folder, log
        self.prepared_folder = folder / "prepared"
        self.paths: list[Path] = []
        self._mounts: dict[str, Path] = {}
        self.variables: dict[str, str] = {}
        self.uploaders: list[PreparedUploader] = []

    def fetch(self) -> None:
        prefer_crt(Meters(self._folder).total_memory() or 0, self._log.say)  # For a checkpoint too, which comes later.
        for name, given in self._spec.inputs.items():
            path = self._download(name, given) if given.address.startswith("s3://") else Path(given.address)
            if name.startswith(MOUNT):
                self._mounts[name] = path = path if path.is_relative_to(self._folder) else self._copy(name, path)
            else:
                self.variables[variable_for("INPUT", name)] = str(path)
            self.paths.append(path.resolve())

    def mount_in(self, source: Path) -> None:
        for name, path in self._mounts.items():
            (link := source / name).parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)  # From the last attempt, in a folder that `exclude` names.
            link.symlink_to(path)

    def _copy(self, name: str, original: Path) -> Path:
        """A program takes a mount for part of its working folder, so what it writes there must not reach the user's."""
        copy = self._folder / "inputs" / input_folder(name)
        if original.is_dir():
            files = {copy / file: original / file for file in scan(original).files}
            copy.mkdir(parents=True, exist_ok=True)
        else:
            files = {(copy := copy / original.name): original}
        missing = [path for path in files if not path.exists()]
        size, free = sum(files[path].stat().st_size for path in missing), shutil.disk_usage(self._folder).free
        in_place = "One of the job's `inputs` is read in place."
        if size > free:
            raise RankyardError(f"A copy of the mount {name} needs {show_bytes(size)}, and will not fit. {in_place}")
        if size >= _SLOW_COPY_BYTES:
            self._log.say(f"Copying the mount {name} ({show_bytes(size)}). {in_place}")

        def copy_one(path: Path) -> None:
            with replacing(path) as draft:
                shutil.copy2(files[path], draft)

        in_parallel(copy_one, missing)
        return copy

    def _download(self, name: str, given: Input) -> Path:
        store, listing = open_input(given)
        folder = self._folder / "inputs" / input_folder(name)
        folder.mkdir(parents=True, exist_ok=True)
        if given.recipe:
            wanted = self._fetch_prepared(name, Recipe.from_json(given.recipe), listing)
        else:
            wanted = [file for file in listing.files if not (given.is_model and is_training_state(file))]
        if missing := [file for file in wanted if not path_within(folder, file).is_file()]:
            size = sum(listing.files[file].size for file in missing)
            self._log.say(f"Fetching input {name} ({len(missing)} of {len(listing.files)} files, {size / 1e6:.1f} MB).")
        in_parallel(lambda file: store.get(file, path_within(folder, file)), missing)
        return folder / next(iter(listing.files)) if listing.single else folder

    def _fetch_prepared(self, name: str, recipe: Recipe, listing: Listing) -> list[str]:
        """Choose the files, fetch what earlier runs prepared of them, and return those that are left to prepare."""
        choice = listing.choose(recipe)
        sources = choice.sources
        if not sources:
            raise RankyardError(f"Input {name} has no data files. Name a file, or a prefix or glob with some in it.")
        cache, stored_in = S3Store(str(self._spec.prepared_store)), listing.prepared_folders(choice, recipe)
        folder = self.prepared_folder / name
        folder.mkdir(parents=True, exist_ok=True)
        self.variables[variable_for("PREPARED", name)] = str(folder)
        ready = already_prepared(stored_in, cache)
        if ready:
            self._log.say(f"Input {name}: {len(ready)} of {len(sources)} files are already prepared.")
        if self._spec.only_prepares:
            mine = share_of(listing.source_sizes(choice), self._node, self._spec.nodes) - ready.keys()
            sources, ready = {source: files for source, files in sources.items() if source in mine}, {}
        absent = _not_intact(folder, list(ready))
        paths = {
            f"{stored_in[source]}/{source}/{file}": path_within(folder, f"{source}/{file}")
            for source in absent
            for file in ready[source]
        }
        in_parallel(lambda key: cache.get(key, paths[key]), paths)
        for source in _not_intact(folder, absent):
            self._log.say(f"The prepared copy of {source} is damaged, so it is prepared again.")
            shutil.rmtree(folder / source)
            del ready[source]
        if self._node == 0 or self._spec.only_prepares:  # Otherwise all prepare the same, and one copy is enough.
            uploader = PreparedUploader(folder, cache, stored_in)
            uploader.skip(ready)
            self.uploaders.append(uploader)
        chosen = self._folder / f"files-of-{name}.json"
        chosen.write_text(json.dumps({"single": listing.single, "sources": sources, "passed_over": choice.passed_over}))
        self.variables[variable_for("CHOICE", name)] = str(chosen)
        return [file for source, files in sources.items() if source not in ready for file in files]


def _not_intact(folder: Path, sources: list[str]) -> list[str]:
    are_intact = in_parallel(lambda source: is_intact(path_within(folder, source)), sources)
    return [source for source, intact in zip(sources, are_intact, strict=True) if not intact]
