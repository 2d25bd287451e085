"""AWS's session-manager-plugin, which joins this terminal to a session of ECS Exec. It is called as `aws` calls it."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from typing import Any

from ....base.aws import Aws
from ....errors import RankyardError
from ...shell import run_in_foreground

_PROGRAM = "session-manager-plugin"
_SESSION_VARIABLE = "AWS_SSM_START_SESSION_RESPONSE"
_LAST_WITHOUT_VARIABLE = (1, 2, 497, 0)
_OWN_LINES = re.compile(r"\A\s*Starting session with SessionId: \S+\n|\n{0,2}Exiting session with sessionId: \S+\s*\Z")


class SessionPlugin:
    def __init__(self) -> None:
        if not shutil.which(_PROGRAM):
            raise RankyardError(
                f"A shell on Batch needs AWS's {_PROGRAM}, which is not on your PATH. Install it: https://docs.aws."
                "amazon.com/systems-manager/latest/userguide/session-manager-working-with-install-plugin.html"
            )
        said = subprocess.run([_PROGRAM, "--version"], stdin=subprocess.DEVNULL, capture_output=True).stdout
        self._version = tuple(map(int, re.findall(rb"\d{1,9}", said)))

    def attach(self, session: dict[str, Any], target: str, aws: Aws, *, capture: bool) -> str | None:
        """Until the session ends. Returns its output, if that is captured."""
        given, environment = json.dumps(session), dict(os.environ)
        if self._version > _LAST_WITHOUT_VARIABLE:  # Other users of this machine can read a command line.
            environment[_SESSION_VARIABLE], given = given, _SESSION_VARIABLE
        endpoint = aws.client("ecs").meta.endpoint_url
        arguments = [str(aws.region), "StartSession", aws.profile or "", json.dumps({"Target": target}), endpoint]
        with _input_that_stays_open() as stdin:
            ended = run_in_foreground(
                [_PROGRAM, given, *arguments], capture=capture, stdin=stdin, environment=environment
            )
        return ended.output and _OWN_LINES.sub("", ended.output.replace("\r\n", "\n"))


@contextlib.contextmanager
def _input_that_stays_open() -> Iterator[int | None]:
    """The plugin drops the session when its input ends. The node's end is a terminal, to which Ctrl-D says that."""
    if os.isatty(0):
        yield None
        return
    reading, writing = os.pipe()
    # The first Ctrl-D only ends a last line that has no line break.
    copier = subprocess.Popen(["/bin/sh", "-c", r"cat; printf '\4\4'"], stdout=writing, process_group=0)
    try:
        yield reading
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(copier.pid, signal.SIGKILL)
        copier.wait()
        os.close(reading)
        os.close(writing)
