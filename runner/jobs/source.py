"""Which of a project's files travel with a run."""

import functools
import hashlib
import os
import posixpath
import shutil
import subprocess
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from ..base.memo import once
from ..base.units import MIB
from ..contract.job.left_out import mount_advice, named_in
from ..contract.run.layout import run_in
from ..contract.storage.archives import archive
from ..contract.storage.key_files import is_key_file
from ..contract.text import show_bytes, some_of
from ..errors import RankyardError
from .job import Job

LARGEST_SOURCE = 100 * MIB
_GITS, _OURS = ".gitignore", ".rankyardignore"  # Ours has the last word.
_NEVER = (".git", "__pycache__")
_MOST_LEFT_OUT = 500  # That the nodes are told of.

Rules = list[tuple[str, str, GitIgnoreSpec]]  # Each ignore file's folder, name and patterns.


@dataclass
class SourceFiles:
    files: dict[str, Path] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)  # A program may count on one that holds no file yet.
    ignored: list[str] = field(default_factory=list)
    outside_links: list[str] = field(default_factory=list)
    key_files: list[str] = field(default_factory=list)  # They stay behind, whatever an ignore file says.
    old_artifacts: Counter[str] = field(default_factory=Counter)  # How many files stay behind in each.


@dataclass(frozen=True)
class PackedSource:
    content: bytes
    left_out: list[str]  # What a mount could bring instead.
    notices: list[str]

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def source_files(folder: Path, artifacts: Collection[str] = (), mounts: Collection[str] = ()) -> SourceFiles:
    """A folder among `artifacts` travels empty: what an earlier run left there would pass for this run's."""
    root, found = folder.resolve(), SourceFiles()
    sizes: Counter[str] = Counter()
    tracked = functools.cache(lambda: _tracked(root))
    pending, total = [(root, "", _rules_above(root), False)], 0
    # Well past the limit, the rest would only delay the refusal.
    while pending and not (total > LARGEST_SOURCE and len(sizes) > LARGEST_SOURCE // 2000):
        here, prefix, rules, is_in_ignored = pending.pop()
        rules = rules + _rules_in(here)
        for entry in os.scandir(here):
            name, path, is_folder = prefix + entry.name, Path(entry.path), entry.is_dir(follow_symlinks=False)
            if entry.name in _NEVER or name in mounts:
                continue
            if not is_folder and (inner := [each for each in mounts if each.startswith(f"{name}/")]):
                raise RankyardError(f"The mount {inner[0]} is below {name}, which is no plain folder. Mount {name}.")
            as_git_writes_it = f"{path}/" if is_folder else str(path)
            is_ignored = is_in_ignored or _is_ignored(as_git_writes_it, rules)
            if is_ignored and is_folder and name in artifacts:
                found.folders.append(name)
            elif is_ignored and (name not in tracked() or _is_ignored(as_git_writes_it, rules, only=_OURS)):
                if not (is_key_file(path) or (is_folder and _is_not_source(path))):
                    found.ignored.append(name)
            elif is_key_file(path):
                found.key_files.append(name)
            elif entry.is_symlink():
                target = Path(os.path.realpath(path))
                if target.is_relative_to(root):
                    found.links[name] = os.path.relpath(target, here)
                else:
                    found.outside_links.append(name)
            elif is_folder and not _is_not_source(path):
                found.folders.append(name)
                if name not in artifacts:
                    pending.append((path, f"{name}/", rules, is_ignored))
                elif count := sum(len(names) for _, _, names in os.walk(path)):
                    found.old_artifacts[name] = count
            elif entry.is_file():
                found.files[name], sizes[name] = path, entry.stat().st_size
                total += sizes[name]
    if total > LARGEST_SOURCE:
        worst = ", ".join(f"{name} ({show_bytes(size)})" for name, size in sizes.most_common(5))
        raise RankyardError(
            f"The source in {folder} is {show_bytes(total)}, but the most is {show_bytes(LARGEST_SOURCE)}. "
            f"The largest files are {worst}. List what the job does not need in .rankyardignore. "
            f"{mount_advice(sizes.most_common(1)[0][0]).replace('reads it', 'reads the largest')}"
        )
    return found


def packed_source(job: Job) -> PackedSource | None:
    if not (folder := job.source):
        return None

    def pack() -> tuple[SourceFiles, bytes]:
        found = source_files(folder, job.artifacts, job.mounts)
        return found, archive(found.files, found.links, found.folders)

    found, content = once(("source", folder, *job.artifacts, "", *job.mounts), pack)
    # A program that reads one such file in a folder most likely reads those beside it too.
    left_out = [*found.ignored, *found.outside_links]
    beside = Counter(map(posixpath.dirname, left_out))
    places = {name: parent if (parent := posixpath.dirname(name)) and beside[parent] > 1 else name for name in left_out}
    notices = [f"{link} is a link out of the source folder, so it stays behind." for link in found.outside_links]
    notices += key_notices("the source", found.key_files)
    notices += [
        f"{name} is an artifact, so its {count:,} file(s) stay behind. If the job needs them, pass an input."
        for name, count in found.old_artifacts.items()
    ]
    if named := named_in("\n".join(job.command), sorted(left_out)):
        notices.append(f"The command names {named}, which does not travel with the run. {mount_advice(places[named])}")
    shallow_first = sorted(set(places.values()), key=lambda name: (name.count("/"), name))
    return PackedSource(content, shallow_first[:_MOST_LEFT_OUT], notices)


def key_notices(where: str, names: list[str]) -> list[str]:
    if not names:
        return []
    return [f"Key files in {where} stay behind: {some_of(sorted(names))}. Name what the job needs under secrets."]


def _tracked(root: Path) -> set[str]:
    """The files that git tracks below a folder, and the folders above them."""
    command = ["git", "-c", "core.fsmonitor=", "ls-files", "-z", "--recurse-submodules"]
    listed = subprocess.run(command, cwd=root, capture_output=True).stdout if shutil.which("git") else b""
    names = set(os.fsdecode(listed).split("\0"))
    folders = {posixpath.dirname(name) for name in names}
    return names | folders | {str(parent) for folder in folders for parent in Path(folder).parents}


def _is_not_source(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists() or bool(run_in(folder))


def _rules_in(folder: Path) -> Rules:
    paths = [folder / name for name in (_GITS, _OURS) if (folder / name).is_file()]
    rules = []
    for path in paths:
        try:
            patterns = GitIgnoreSpec.from_lines(path.read_text("utf-8-sig").splitlines())
        except ValueError as error:
            raise RankyardError(f"{path} cannot be read: {error}. Save it as UTF-8, with git's patterns.") from None
        rules.append((os.path.join(folder, ""), path.name, patterns))
    return rules


def _rules_above(root: Path) -> Rules:
    """The ignore rules of the repository around the folder, unless they ignore the folder itself, and so all of it."""
    if (root / ".git").exists():
        return []
    rules: Rules = []
    for folder in root.parents:
        rules = _rules_in(folder) + rules
        if (folder / ".git").exists():
            return [] if _is_ignored(f"{root}/", rules) else rules
    return []


def _is_ignored(path: str, rules: Rules, only: str | None = None) -> bool:
    chosen = [(base, patterns) for base, name, patterns in reversed(rules) if only in (None, name)]
    verdicts = (patterns.check_file(path.removeprefix(base)).include for base, patterns in chosen)
    return next((verdict for verdict in verdicts if verdict is not None), False)
