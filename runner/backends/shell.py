"""A shell or a command on one of a run's nodes: what is the same wherever that node is."""

import base64
import contextlib
import json
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..contract.run.shells import NO_SHELL_EXIT_CODE, PRIVATE_PREFIX, shell_script_name

_NOT_THERE = "error: The node has no shell to give. It is starting or ending."


@dataclass(frozen=True)
class ShellResult:
    """How a shell or a command on a node ended.

    Attributes:
        exit_code: Its own, or 128 and the number of the signal that killed it. None if that could not be learned.
        output: What it printed on stdout and stderr, if that was captured.
    """

    exit_code: int | None
    output: str | None = None


@dataclass(frozen=True)
class ShellRequest:
    attempt: int
    node: int
    command: list[str]  # With none, it is a shell.
    capture: bool = False

    def on_node(self, sockets: str = "/tmp", session: str = "") -> list[str]:
        """What to run there. `sockets` holds the node's private folder. With `session`, it stores the exit code."""
        terminal = {name: os.environ[name] for name in ("TERM", "COLORTERM") if name in os.environ}
        request = json.dumps({"command": self.command, "environment": terminal, "session": session})
        encoded = base64.urlsafe_b64encode(request.encode()).decode()
        scripts = f"{shlex.quote(sockets)}/{PRIVATE_PREFIX}*/{shell_script_name(self.attempt, self.node)}"
        script = (
            f'for each in {scripts}; do test -f "$each" && exec /bin/sh "$each" {encoded}; done; '
            f'echo "{_NOT_THERE}" >&2; exit {NO_SHELL_EXIT_CODE}'
        )
        return ["/bin/sh", "-c", script]


def run_in_foreground(
    command: list[str], *, capture: bool, stdin: int | None = None, environment: Mapping[str, str] | None = None
) -> ShellResult:
    with _leaving_keys_to_it():
        output, errors = (subprocess.PIPE, subprocess.STDOUT) if capture else (None, None)
        done = subprocess.run(command, stdin=stdin, stdout=output, stderr=errors, env=environment)
    code = 128 - done.returncode if done.returncode < 0 else done.returncode
    return ShellResult(code, done.stdout.decode(errors="replace") if capture else None)


@contextlib.contextmanager
def _leaving_keys_to_it() -> Iterator[None]:
    """Ctrl-C is for the command. A handler is not inherited, as ignoring the signal would be."""
    numbers = (signal.SIGINT, signal.SIGQUIT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
