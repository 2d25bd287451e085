"""The job's requirements: installed by the main node, and packed into an archive that every other node unpacks.

Any job may write in the bucket, so nothing there says what to execute. The other nodes get the archive's hash from the
main node itself, and the cache is only ever a folder of the machine's own.
"""

import hashlib
import importlib.metadata
import json
import os
import re
import tarfile
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ...contract.job.requirements import RequirementsFile, read_requirements, without_credentials
from ...contract.job.spec import Spec
from ...contract.job.variables import expand, names_in
from ...contract.records import DamagedRecord, decode
from ...contract.run.layout import PACKAGES, WORK
from ...contract.storage.files import scan, sha256_of
from ...contract.storage.stores import FolderStore, ReadOnlyStore, Store
from ...errors import RankyardError
from ..logs.log import Log
from ..logs.redaction import passwords_in
from . import pip
from .place import empty_folder
from .venv import Environment

FORMAT = 1
_FOR_OTHER_NODES = f"{WORK}/packages.tar.gz"  # In the run's folder.
_PIN = re.compile(r"\w[\w.-]*==[\w.!+-]+")
_VARIABLE = re.compile(r"\$\{(\w+)\}")  # As pip expands it.


@dataclass(frozen=True)
class Resolution:
    """What pip made of a requirements file."""

    key: str  # A hash of all that pip was given.
    resolved: str  # When, in UTC.
    python: str
    installed: dict[str, str]  # Versions by name.
    commits: dict[str, str]  # Of those that came from a repository.
    image: dict[str, str]  # The versions that were there already.
    sha256: str  # Of the archive, and its name in the cache.
    source: str  # Where the source folder was, as an editable package names it.
    pins: list[str] = field(default_factory=list)  # NAME==VERSION, for those that came from an index.
    format: int = FORMAT

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), indent=1, sort_keys=True).encode()

    @classmethod
    def from_json(cls, content: bytes | None) -> "Resolution | None":
        """None if it is missing or damaged, as pip can then resolve the file again."""
        try:
            found = decode(cls, content, "The record of the packages")
        except DamagedRecord:
            return None
        return replace(found, pins=[pin for pin in found.pins if _PIN.fullmatch(pin)])  # No option, and no address.


class Packages:
    def __init__(self, spec: Spec, scratch: Path, source: Path, staged: dict[str, str], log: Log) -> None:
        """`scratch` is the node's own folder. `staged` are the variables of the secrets and the inputs."""
        assert spec.requirements and spec.prepared_store
        self._spec, self._name, self._scratch, self._source, self._log = spec, spec.requirements, scratch, source, log
        self._requirements = read_requirements(source, self._name)
        variables = {**os.environ, **staged}
        for name, value in spec.environment.items():
            is_known = all(each in staged for each in names_in(value))  # One such as $(RANK) has no value yet.
            variables[name] = (expand(value, staged) or "") if is_known else value
        settings = [value for name, value in variables.items() if name.startswith("PIP_")]
        text = _VARIABLE.sub(lambda used: variables.get(used[1], ""), "\n".join(self._requirements.texts.values()))
        log.add_secrets(passwords_in("\n".join([text, *settings])))
        self._environment = Environment(empty_folder(scratch / "environment"), variables)
        self._archive = scratch / "packages.tar.gz"
        # A project in the source folder may change with any edit, and a copy for each would fill the machine's cache.
        self._has_projects = any(
            (source / each.path).is_dir() for each in self._requirements.local if not each.is_links
        )
        kept = scratch if spec.min_nodes else None
        if not spec.prepared_store.startswith("s3://"):
            kept = Path(spec.store, WORK) if self._has_projects else Path(spec.prepared_store)
        self._cache = FolderStore(kept / "packages") if kept else None

    def resolve(self, run: Store) -> Resolution:
        """On the main node: take what this machine has, or else install. A retry gets the versions that its run had."""
        key = self._key()
        earlier = Resolution.from_json(run.read(PACKAGES))
        pins = earlier.pins if earlier and earlier.key == key else []
        if resolution := self._cached(key, pins):
            self._unpack(resolution)
            self._log.say(
                f"Using {self._name} as it was resolved at {resolution.resolved}. Any edit to it resolves it again."
            )
        else:
            self._log.say(f"Installing {self._name}.")
            resolution = self._install(key, pins)
            self._keep(resolution)
        if self._spec.nodes > 1:
            run.put(_FOR_OTHER_NODES, self._archive, resolution.sha256)
        self._archive.unlink()
        run.write(PACKAGES, resolution.to_json())
        self._log.say(_summary(resolution))
        return resolution

    def copy(self, resolution: Resolution, run: Store) -> None:
        """On the other nodes: take what the main node has."""
        if not (self._cache and self._fetch(self._cache, f"{resolution.sha256}.tar.gz", resolution)):
            if not self._fetch(run, _FOR_OTHER_NODES, resolution):
                raise RankyardError(f"The packages in {run.address} are gone or damaged. Submit the job again.")
            self._keep(resolution)
        self._unpack(resolution)
        self._archive.unlink()

    def _cached(self, key: str, pins: list[str]) -> Resolution | None:
        """The cached resolution, if there is one. Its archive has then been fetched."""
        if not self._cache or not (found := Resolution.from_json(self._cache.read(f"{key}.json"))):
            return None
        is_wanted = found.key == key and set(pins) <= set(found.pins)
        return found if is_wanted and self._fetch(self._cache, f"{found.sha256}.tar.gz", found) else None

    def _keep(self, resolution: Resolution) -> None:
        if self._cache:
            self._cache.put(f"{resolution.sha256}.tar.gz", self._archive, resolution.sha256)
            self._cache.write(f"{resolution.key}.json", resolution.to_json())

    def activate(self) -> dict[str, str]:
        return self._environment.activate()

    def _key(self) -> str:
        spec, image, texts = self._spec, self._environment.image, self._requirements.texts
        used = set(_VARIABLE.findall("\n".join(texts.values())))
        # As the job writes them: a secret's value may be renewed, and an input's path differs from node to node.
        written = spec.environment | spec.secrets
        settings = {
            name: written.get(name, value)
            for name, value in self._environment.variables.items()
            if name in used or name.startswith("PIP_")
        }
        links = self._environment.variables.get("PIP_FIND_LINKS", "").split()
        given = {
            "files": {name: without_credentials(text) for name, text in texts.items()},
            "settings": {name: without_credentials(value) for name, value in settings.items()},
            "wheels": _local_files(self._requirements, self._source),
            "links": [_sizes(Path(folder)) for folder in links if os.path.isabs(folder)],
            "source": spec.source.sha256 if spec.source and self._has_projects else None,
            "image": [image.python, image.platform, image.packages],
            "format": FORMAT,
        }
        return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()

    def _install(self, key: str, pins: list[str]) -> Resolution:
        environment = self._environment
        # Building an editable project leaves files in its folder, which each node's copy of the source needs too.
        folders = [environment.folder, self._source]
        before = _paths_below(folders)
        pip.install(self._name, self._requirements, pins, environment, self._source, self._log)
        installed, commits, pins = _versions(environment.site)
        for origin in environment.site.glob("*.dist-info/direct_url.json"):
            origin.unlink()  # Its address may hold a token.
        with tarfile.open(self._archive, "w:gz", compresslevel=1) as archive:
            for path in sorted(_paths_below(folders) - before):
                archive.add(path, path.relative_to(self._scratch).as_posix(), recursive=False)
        return Resolution(
            key=key,
            resolved=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            python=environment.image.python,
            installed=installed,
            commits=commits,
            image=environment.image.packages,
            sha256=sha256_of(self._archive),
            source=str(self._source.resolve()),
            pins=pins,
        )

    def _fetch(self, store: ReadOnlyStore, name: str, resolution: Resolution) -> bool:
        """Fetch the archive, and say whether it is the one that was expected."""
        if (file := store.open(name)) is None:
            return False
        file.close()
        store.get(name, self._archive)
        return sha256_of(self._archive) == resolution.sha256

    def _unpack(self, resolution: Resolution) -> None:
        with tarfile.open(self._archive) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(self._scratch)
        there, here = os.fsencode(resolution.source), os.fsencode(self._source.resolve())
        if self._has_projects and there != here:
            for pattern in ("*.pth", "*.egg-link", "*editable*.py"):
                for path in self._environment.site.glob(pattern):
                    path.write_bytes(path.read_bytes().replace(there, here))


def _paths_below(folders: list[Path]) -> set[Path]:
    walks = (found for folder in folders for found in os.walk(folder))
    return {Path(parent, name) for parent, inner, names in walks for name in inner + names}


def _sizes(folder: Path) -> dict[str, int]:
    """The sizes of the packages in a folder. One outside the source may be too large to hash at every start."""
    found = scan(folder, lambda name, _: name.endswith((".whl", ".tar.gz", ".zip")))
    return {name: entry.size for name, entry in found.files.items()}


def _local_files(requirements: RequirementsFile, source: Path) -> dict[str, str | int]:
    found: dict[str, str | int] = {}
    for each in requirements.local:
        path = source / each.path
        if path.is_file():
            found[each.path] = sha256_of(path)
        elif each.is_links:
            for name, size in _sizes(path).items():
                found[f"{each.path}/{name}"] = size if os.path.isabs(each.path) else sha256_of(path / name)
    return found


def _versions(site: Path) -> tuple[dict[str, str], dict[str, str], list[str]]:
    versions, commits, pins = {}, {}, []
    for package in importlib.metadata.distributions(path=[str(site)]):
        name = package.metadata["Name"].lower()
        versions[name] = package.version
        if not (origin := package.read_text("direct_url.json")):
            pins.append(f"{name}=={package.version}")
        elif repository := json.loads(origin).get("vcs_info"):
            commits[name] = repository["commit_id"]
    return versions, commits, sorted(pins)


def _summary(resolution: Resolution) -> str:
    if not resolution.installed:
        return "Every package was there already."
    added = [
        f"{name} {version}" + (f" (in place of {resolution.image[name]})" if name in resolution.image else "")
        for name, version in sorted(resolution.installed.items())
    ]
    return f"Packages for this run: {', '.join(added)}."
