"""Which of a project's files travel with a run."""

import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from ..base.memo import once
from ..base.units import MIB
from ..contract.run.layout import run_in
from ..contract.storage.archives import archive
from ..contract.storage.key_files import is_key_file
from ..contract.text import show_bytes
from ..errors import RankyardError

LARGEST_SOURCE = 100 * MIB
LARGEST_COPY = 10 * MIB  # Of a run on this machine, which needs it only for `rerun`.
_IGNORE_FILES = (".gitignore", ".rankyardignore")  # The later one has the last word.
_NEVER = (".git", "__pycache__")

Rules = list[tuple[str, GitIgnoreSpec]]


@dataclass
class SourceFiles:
    files: dict[str, Path] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)  # A program may count on one that holds no file yet.
    outside_links: list[str] = field(default_factory=list)
    key_files: list[str] = field(default_factory=list)  # They stay behind, whatever an ignore file says.
    old_artifacts: Counter[str] = field(default_factory=Counter)  # How many files stay behind in each.


def source_files(folder: Path, artifacts: Collection[str] = (), largest: int = LARGEST_SOURCE) -> SourceFiles:
    """A folder among `artifacts` travels empty: what a rehearsal left there would pass for this run's checkpoints."""
    root, found = folder.resolve(), SourceFiles()
    sizes: Counter[str] = Counter()
    pending, total = [(root, _rules_above(root))], 0
    # Well past the limit, the rest would only delay the refusal.
    while pending and not (total > largest and len(sizes) > largest // 2000):
        here, rules = pending.pop()
        rules = rules + _rules_in(here)
        for entry in os.scandir(here):
            path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
            as_git_writes_it = f"{path}/" if is_folder else str(path)
            if entry.name in _NEVER or _is_ignored(as_git_writes_it, rules):
                continue
            name = path.relative_to(root).as_posix()
            if is_key_file(path):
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
                    pending.append((path, rules))
                elif count := sum(len(names) for _, _, names in os.walk(path)):
                    found.old_artifacts[name] = count
            elif entry.is_file():
                found.files[name], sizes[name] = path, entry.stat().st_size
                total += sizes[name]
    if total > largest:
        worst = ", ".join(f"{name} ({show_bytes(size)})" for name, size in sizes.most_common(5))
        raise RankyardError(
            f"The source in {folder} is {show_bytes(total)}, but the most is {show_bytes(largest)}. "
            f"The largest files are {worst}. List data in .rankyardignore, and pass it under inputs."
        )
    return found


def packed_source(folder: Path, artifacts: Collection[str], largest: int = LARGEST_SOURCE) -> tuple[SourceFiles, bytes]:
    def pack() -> tuple[SourceFiles, bytes]:
        found = source_files(folder, artifacts, largest)
        return found, archive(found.files, found.links, found.folders)

    return once(("source", folder, *artifacts), pack)


def _is_not_source(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists() or bool(run_in(folder))


def _rules_in(folder: Path) -> Rules:
    paths = [folder / name for name in _IGNORE_FILES if (folder / name).is_file()]
    rules = []
    for path in paths:
        try:
            patterns = GitIgnoreSpec.from_lines(path.read_text("utf-8-sig").splitlines())
        except ValueError as error:
            raise RankyardError(f"{path} cannot be read: {error}. Save it as UTF-8, with git's patterns.") from None
        rules.append((os.path.join(folder, ""), patterns))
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


def _is_ignored(path: str, rules: Rules) -> bool:
    verdicts = (patterns.check_file(path.removeprefix(base)).include for base, patterns in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)
