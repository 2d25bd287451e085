"""The docker command."""

import json
import shutil
import subprocess
from dataclasses import dataclass

from ..errors import RankyardError

_STDERR = 2


@dataclass(frozen=True)
class LocalImage:
    id: str
    architecture: str
    labels: dict[str, str]
    entrypoint: list[str]
    pinned_names: list[str]  # REPOSITORY@DIGEST, for each repository that it was pushed to or pulled from.


def docker(*arguments: str, stdin: str = "", timeout: float = 120) -> subprocess.CompletedProcess[str]:
    """A short call, with its output captured. No answer in time reads as a failure."""
    command = ["docker", *arguments]
    try:
        return subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace", timeout=timeout)
    except FileNotFoundError:
        return subprocess.CompletedProcess(command, 1, "", "the docker command is not on PATH")
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"no answer within {timeout:g} s")


def docker_with_progress(*arguments: str) -> bool:
    """A long call, which draws Docker's own progress on stderr. Returns whether it succeeded."""
    return subprocess.run(["docker", *arguments], stdin=subprocess.DEVNULL, stdout=_STDERR).returncode == 0


def docker_problem() -> str | None:
    """Why Docker cannot be used, if it cannot."""
    if not shutil.which("docker"):
        return "the docker command is not on PATH"
    answer = docker("version", "--format={{.Server.Version}}", timeout=20)
    return (answer.stderr.strip().rstrip(".") or "its engine does not answer") if answer.returncode else None


def require_docker(purpose: str) -> None:
    if problem := docker_problem():
        raise RankyardError(f"{purpose} needs Docker, but {problem}. Install or start Docker, then try again.")


def local_image(name: str) -> LocalImage | None:
    answer = docker("image", "inspect", "--", name, timeout=20)
    if answer.returncode:
        return None
    found = json.loads(answer.stdout)[0]
    config = found.get("Config") or {}
    labels, entrypoint = config.get("Labels") or {}, config.get("Entrypoint") or []
    return LocalImage(found["Id"], found["Architecture"], labels, entrypoint, found.get("RepoDigests") or [])


def local_tags(repository: str) -> list[str]:
    return docker("image", "ls", "--format={{.Tag}}", repository).stdout.split()
