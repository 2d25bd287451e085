"""Reads just enough of a Dockerfile to know which files and base images its build uses."""

import contextlib
import json
import posixpath
import re
import string
from dataclasses import dataclass, field
from pathlib import PurePosixPath


@dataclass
class Copy:
    sources: list[str]
    destination: str
    read_later: bool = False  # A later step of the build may read these files, or a variable leads to them.
    is_in_workdir: bool = False  # They go where the image's program runs, as the project's own code does.


@dataclass
class Stage:
    base: str
    name: str
    arguments: set[str] = field(default_factory=set)
    copies: list[Copy] = field(default_factory=list)


def _instructions(text: str) -> list[tuple[str, str]]:
    """Each keyword with the rest of its line, once comments, continuations and here-documents are dealt with."""
    text = re.sub(r"(?m)^[ \t]*#.*\n?", "", text)
    text = re.sub(r"\\[ \t]*\n(?:[ \t]*\n)*", "", text)
    text = re.sub(r"""(?ms)(<<-?["']?(\w+)["']?[^\n]*)\n.*?^\t*\2$""", r"\1", text)
    return [(keyword.upper(), rest) for keyword, rest in re.findall(r"(?m)^[ \t]*(\w+)[ \t]+(.*\S)", text)]


def _split(rest: str) -> tuple[list[str], list[str]]:
    """An instruction's --flags, and its other words."""
    flags = re.match(r"(?:--\S+\s+)*", rest)
    assert flags is not None
    tail = rest[flags.end() :]
    if tail.startswith("["):
        with contextlib.suppress(ValueError):
            return flags[0].split(), [str(word) for word in json.loads(tail)]
    return flags[0].split(), [word.strip("\"'") for word in tail.split()]


def _bind_mounts(flags: list[str]) -> list[Copy]:
    mounts = [
        dict(option.partition("=")[::2] for option in flag.removeprefix("--mount=").split(","))
        for flag in flags
        if flag.startswith("--mount=")
    ]
    bound = [mount for mount in mounts if mount.get("type", "bind") == "bind" and "from" not in mount]
    return [Copy([mount.get("source") or mount.get("src") or "."], "") for mount in bound]


def parse_stages(text: str) -> list[Stage]:
    stages: list[Stage] = []
    defaults: dict[str, str] = {}
    folder, variables = "/", ""
    for keyword, rest in _instructions(text):
        flags, words = _split(rest)
        if not words:
            continue
        if keyword == "FROM":
            if stages:
                for copy in stages[-1].copies:
                    copy.read_later = True
            base = string.Template(words[0]).safe_substitute(defaults)
            stages.append(Stage(base, words[2].lower() if len(words) > 2 else ""))
        elif keyword == "ARG":
            named = dict(word.partition("=")[::2] for word in words)
            if stages:
                stages[-1].arguments.update(named)
            else:
                defaults |= {name: value.strip("\"'") for name, value in named.items()}
        elif not stages:
            continue
        elif keyword == "ENV":
            variables += f" {rest}"
        elif keyword == "WORKDIR":
            folder = posixpath.join(folder, words[0])
        elif keyword in ("COPY", "ADD") and not any(flag.startswith("--from=") for flag in flags):
            sources = [word for word in words[:-1] if not re.match(r"<<|git@|\w+://", word)]
            stages[-1].copies.append(Copy(sources, posixpath.normpath(posixpath.join(folder, words[-1]))))
        elif keyword == "RUN":
            stages[-1].copies += _bind_mounts(flags)
            for copy in stages[-1].copies:
                copy.read_later = True
    paths = [PurePosixPath(path) for path in re.findall(r"""(?<=[\s=:"'])/[^\s:"']+""", variables)]
    for copy in stages[-1].copies if stages else ():
        place = PurePosixPath(copy.destination)
        copy.is_in_workdir = folder != "/" and place.is_relative_to(posixpath.normpath(folder))
        copy.read_later |= any(path.is_relative_to(place) for path in paths) and not copy.is_in_workdir
    return stages


def shipped_stages(stages: list[Stage]) -> list[Stage]:
    """The last stage and those that it is built FROM: their layers and history are the image."""
    shipped = stages[-1:]
    for stage in reversed(stages[:-1]):
        if stage.name == shipped[-1].base.lower():
            shipped.append(stage)
    return shipped
