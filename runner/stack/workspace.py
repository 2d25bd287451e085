"""Runs the Pulumi CLI in a project's folder."""

import contextlib
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pulumi import automation

from ..errors import RankyardError
from .docker import docker_variables
from .failures import NO_CLI, explain
from .profiles import profile_variables


class Workspace(automation.LocalWorkspace):
    """Leaves the selected stack alone, as a bare `pulumi destroy` goes by it. Each of our calls names its stack."""

    def select_stack(self, stack_name: str) -> None:
        self._run_pulumi_cmd_sync(["stack", "--show-name", "--stack", stack_name])  # Raises if there is none.

    def create_stack(self, stack_name: str) -> None:
        self._run_pulumi_cmd_sync(["stack", "init", stack_name, "--no-select"])

    def copy_secret(self, key: str, source: str, destination: str) -> None:
        self._run_pulumi_cmd_sync(["config", "cp", key, "--stack", source, "--dest", destination])


def open_workspace(folder: Path, profile: str | None) -> Workspace:
    if not shutil.which("pulumi"):
        raise RankyardError(NO_CLI)
    # Pulumi uses this Python only when Pulumi.yaml names no virtualenv.
    variables = {"PULUMI_PYTHON_CMD": sys.executable, **docker_variables()}
    if profile:
        variables |= profile_variables(profile)
    return Workspace(work_dir=str(folder), env_vars=variables)


@contextlib.contextmanager
def explaining_errors(stack: str, folder: Path, errors: Sequence[str] = ()) -> Iterator[None]:
    try:
        yield
    except automation.CommandError as error:
        raise RankyardError(explain(str(error), errors, stack, folder)) from None


@contextlib.contextmanager
def letting_pulumi_finish(progress: Callable[[str], None]) -> Iterator[None]:
    """Ctrl-C reaches Pulumi too. Leaving before it has saved its state would orphan resources and leave a lock."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupted = threading.Event()

    def on_interrupt(*_: object) -> None:
        interrupted.set()
        progress("Stopping once the steps in flight are done. A second Ctrl-C abandons them.")

    previous = signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if interrupted.is_set():
            raise KeyboardInterrupt
