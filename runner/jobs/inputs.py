"""The files that an input on this machine stands for."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path

from ..base.terminal import say, shortened
from ..contract.control.retention import RUN_ID
from ..contract.storage.key_files import is_key_file
from ..contract.storage.listings import WILDCARD
from ..errors import RankyardError

_NEVER = (".git", ".rankyard")
_ONLY_KEYS = "but key files never travel. Name what the job needs under secrets."
IN_A_RUN = re.compile(rf"({RUN_ID}|last)/(.*)")
_say_once = cache(say)


def _searched(folder: Path) -> list[Path]:
    """A glob passes over a folder that is closed to the user, such as lost+found."""
    try:
        return list(folder.iterdir())
    except PermissionError:
        _say_once(f"You may not list {folder}, so no file in it is matched.")
        return []


@dataclass
class _Found:
    files: set[Path] = field(default_factory=set)
    bad_links: dict[Path, str] = field(default_factory=dict)  # With what is wrong.
    key_files: set[Path] = field(default_factory=set)
    _real_folder: Callable[[str], str] = field(default_factory=lambda: cache(os.path.realpath))

    def _admits(self, path: Path) -> bool:
        """A key file is noted, and stays behind. A link on the way to it does not hide it."""
        folder, name = os.path.split(path)
        if is_key := is_key_file(os.path.join(self._real_folder(folder), name)):
            self.key_files.add(path)
        return not is_key

    def add(self, path: Path) -> None:
        if os.path.isfile(path):
            if self._admits(path):
                self.files.add(path)
        elif os.path.islink(path) and not os.path.exists(path):
            self.bad_links[path] = "a link that leads nowhere"

    def walk(self, folder: Path, *, for_glob: bool, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
        """A folder and those below it. Links are followed, as a local run would follow them, but never in a circle."""
        if (real := folder.resolve()) in above:
            self.bad_links[folder] = "a link to a folder that holds it"
            return
        yield folder
        for path in _searched(folder) if for_glob else folder.iterdir():
            is_passed_over = path.name in _NEVER or (for_glob and path.name.startswith("."))
            if os.path.isdir(path) and not is_passed_over and self._admits(path):
                yield from self.walk(path, for_glob=for_glob, above=above | {real})

    def match(self, path: Path, pattern: Sequence[str]) -> None:
        """As `glob` does, whose ** goes round a circle of links, and with two of them never ends."""
        if not pattern:
            self.add(path)
        elif not os.path.isdir(path):
            return
        elif pattern[0] == "**":
            for folder in self.walk(path, for_glob=True):
                self.match(folder, pattern[1:] or ["*"])
        elif not WILDCARD.search(pattern[0]):
            self.match(path / pattern[0], pattern[1:])
        else:
            for child in _searched(path):
                is_match = fnmatchcase(child.name, pattern[0]) and (pattern[0][0] == "." or child.name[0] != ".")
                if is_match and (len(pattern) == 1 or not os.path.isdir(child) or self._admits(child)):
                    self.match(child, pattern[1:])


@dataclass(frozen=True)
class LocalInput:
    path: Path  # The file or folder; for a glob, the folder that its matches are named from.
    matches: _Found | None = None

    @property
    def single(self) -> bool:
        return self.path.is_file()

    @cached_property
    def _found(self) -> _Found:
        found = self.matches or _Found()
        if not self.matches and not self.single:
            for folder in found.walk(self.path, for_glob=False):
                for path in folder.iterdir():
                    found.add(path)
        return found

    def files(self) -> dict[str, Path]:
        if self.single:
            return {self.path.name: self.path}
        depth = len(self.path.parts)  # With thousands of files, `relative_to` would be much of a submission's time.
        return {"/".join(path.parts[depth:]): path for path in sorted(self._found.files, key=lambda path: path.parts)}

    def bad_links(self) -> dict[str, str]:
        """The links that `files` leaves out, by name, each with what it is."""
        return {path.relative_to(self.path).as_posix(): what for path, what in sorted(self._found.bad_links.items())}

    def key_files(self) -> list[str]:
        """The names of the key files that `files` leaves out."""
        return [path.relative_to(self.path).as_posix() for path in self._found.key_files]


def absolute_input(given: str, folder: Path) -> str:
    """An input with any path made absolute. RUN/PATH stays as it is, unless the folder has something of that name."""
    in_a_run = IN_A_RUN.fullmatch(given)
    if not given or "://" in given or (in_a_run and not os.path.lexists(folder / in_a_run[1])):
        return given
    return os.path.abspath(folder / os.path.expanduser(given))


def local_input(name: str, given: str) -> LocalInput:
    said = f"Input {name} is {shortened(given) or 'empty'}"
    if "://" in given:
        raise RankyardError(
            f"{said}, but an input is a path, RUN/PATH, or an s3:// or hf:// address. Download it first."
        )
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if given and os.path.exists(path):
        if path.is_file() and (is_key_file(path) or is_key_file(path.resolve())):
            raise RankyardError(f"{said}, {_ONLY_KEYS}")
        return LocalInput(path)
    # A folder that exists is meant literally, even with [ ] in its name.
    base = next(parent for parent in path.parents if os.path.exists(parent))
    steps = path.relative_to(base).parts
    plain = list(takewhile(lambda step: not WILDCARD.search(step), steps))
    if steps and os.path.islink(base / steps[0]):
        raise RankyardError(f"{said}, but {base / steps[0]} is a link that leads nowhere. Mend the link.")
    if not os.access(base, os.X_OK) and base.is_dir():
        raise RankyardError(f"{said}, but you may not open {base}. Check its permissions.")
    base, pattern, matches = base.joinpath(*plain), steps[len(plain) :], _Found()
    if pattern:
        matches.match(base, pattern)
    if matches.key_files and not matches.files:
        raise RankyardError(f"{said}, {_ONLY_KEYS}")
    if not matches.files:
        fault = "no file matches it" if pattern else "there is no such file or folder"
        raise RankyardError(f"{said}, but {fault}. Check the path.")
    return LocalInput(base, matches)
