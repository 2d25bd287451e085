"""Has pip install a requirements file into the run's environment, and says why if it cannot."""

import errno
import os
import re
import subprocess
import tempfile
import time
from collections import deque
from pathlib import Path

from ...contract.job.requirements import RequirementsFile
from ...errors import RankyardError
from ..logs.log import Log
from .venv import Environment

PAUSES = (10, 30)  # Before each further try, while an index does not answer.
_MOST_LINES = 30
_ELSEWHERE = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")  # These would send the packages to another place.
_NO_ANSWER = re.compile(
    r"after connection broken|Max retries exceeded|Read timed out|Connection broken|Could not resolve host"
    r"|\b(5\d\d Server|429 Client) Error"
)
_REFUSED = re.compile(r"\b40[13] Client Error")


def install(
    name: str, requirements: RequirementsFile, pins: list[str], environment: Environment, source: Path, log: Log
) -> None:
    """`pins` only choose among the versions that the file allows."""
    with tempfile.TemporaryDirectory(prefix="rankyard-pip-") as folder:
        pip = _Pip(environment, source, Path(folder))
        pin = _torch_pin(pip, requirements, environment.image.packages.get("torch"), Path(folder))
        (pinned := Path(folder, "pins.txt")).write_text("\n".join(pins))
        for pause in (*PAUSES, None):
            if pip.install("--requirement", name, "--constraint", str(pinned), *pin, log=log):
                return
            if pause is None or not _NO_ANSWER.search(pip.details()):
                break
            log.say(f"A package index did not answer. Trying again in {pause} s.")
            time.sleep(pause)
        raise _failure(name, pip, environment.image.packages["torch"] if pin else None)


class _Pip:
    def __init__(self, environment: Environment, source: Path, spare: Path) -> None:
        self._source, self._details = source, spare / "pip.log"
        self._command = [environment.python, "-m", "pip"]
        if "pip" not in environment.image.packages:  # As in an environment that uv made.
            environment.make(folder=spare / "pip")
            self._command = [str(spare / "pip/bin/python"), "-m", "pip", "--python", environment.python]
        self._command += ["install", "--no-user", "--target=", f"--prefix={environment.folder}", "--no-input"]
        self._command += ["--disable-pip-version-check", "--progress-bar=off", f"--log={self._details}"]
        self._variables = {name: value for name, value in environment.variables.items() if name not in _ELSEWHERE}
        self._variables |= {"GIT_TERMINAL_PROMPT": "0", "PYTHONUNBUFFERED": "1"}
        self.lines: deque[str] = deque(maxlen=200)

    def install(self, *arguments: str, log: Log | None = None) -> bool:
        self._details.write_text("")
        self.lines.clear()
        with subprocess.Popen(
            [*self._command, *arguments],
            cwd=self._source,
            env=self._variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if log else subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
        ) as process:
            if log and process.stdout:
                for lines in log.lines_from(process.stdout.fileno()):
                    news = [line for line in lines if line.strip() and "Requirement already satisfied" not in line]
                    self.lines.extend(news)
                    log.say("\n".join(f"pip: {line}" for line in news))
        return process.returncode == 0

    def details(self) -> str:
        """pip's own log, unredacted. Only that tells an index that is down from one that lacks a package."""
        return self._details.read_text(errors="replace")


def _torch_pin(pip: _Pip, requirements: RequirementsFile, version: str | None, spare: Path) -> list[str]:
    """Flags that keep the image's torch, which suits its CUDA and NCCL, unless the file itself rules that one out."""
    lines = requirements.torch_lines
    if not version or any("/" in line or ".whl" in line for line in lines):
        return []
    (spare / "torch.txt").write_text(f"torch=={version}\n")
    pin = ["--constraint", str(spare / "torch.txt")]
    has_versions = any(re.search("[<=>]", line) for line in lines)
    return [] if has_versions and not pip.install("--dry-run", "--no-deps", "--no-index", *pin, *lines) else pin


def _failure(name: str, pip: _Pip, pinned_torch: str | None) -> Exception:
    lines = list(pip.lines)
    if any(os.strerror(errno.ENOSPC) in line for line in lines):
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    first = next((at for at, line in enumerate(lines) if line.lstrip().startswith(("ERROR:", "error:"))), 0)
    reason = "\n".join(f"  | {line[:1000]}" for line in lines[first:][-_MOST_LINES:])
    advice = "Correct the file, and run again."
    if _NO_ANSWER.search(pip.details()):
        advice = "An index did not answer. The nodes need a route to it; or else put wheels in the source folder."
    elif _REFUSED.search(pip.details()):
        advice = "An index refused the login. Check its credentials."
    elif pinned_torch and re.search(r"\btorch ?[<=>~!]", reason):
        advice = f"The installed torch {pinned_torch} is kept. To replace it, add a line like torch==VERSION to {name}."
    return RankyardError(f"pip could not install {name}:\n{reason}\n{advice}")
