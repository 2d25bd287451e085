"""The way into this node for `rankyard shell`. A rank's variables hold secrets, so they pass only through a socket."""

import contextlib
import json
import shlex
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from ...contract.run.shells import note_exit, shell_script_name
from ...contract.storage.stores import Store
from ...contract.system.processes import kill_with_variable
from ..cluster.link import Message, encode, listen_at
from ..context import NodeContext
from ..logs.log import Log
from ..scripts import shell_client

_VARIABLE = "RANKYARD_SHELL"


class ShellServer:
    def __init__(self, context: NodeContext, store: Store, log: Log, surroundings: Callable[[], Message]) -> None:
        """`surroundings` gives the folder and the environment of a shell, and any note for its user."""
        self._context, self._store, self._log, self._surroundings = context, store, log, surroundings
        self._noting = threading.Lock()

    def open(self) -> None:
        context = self._context
        path = context.private / "shell.sock"
        listen_at(path, self._serve, self._log)
        command = [sys.executable, "-IS", str(Path(shell_client.__file__).resolve()), str(path)]
        (context.private / shell_script_name(context.attempt, context.node)).write_text(
            f'exec {shlex.join(command)} "$@"\n'
        )

    def close(self) -> None:
        """End all that shells have started here. On the user's own machine, no container's end does that."""
        kill_with_variable(_VARIABLE, str(self._context.private))

    def _serve(self, shell: socket.socket) -> None:
        # If the exit code cannot be stored, the client says that it is unknown.
        with contextlib.suppress(Exception), shell, shell.makefile("rb") as lines:
            given = self._surroundings()
            given["environment"][_VARIABLE] = str(self._context.private)
            shell.sendall(encode(given))
            if line := lines.readline():
                ended = json.loads(line)
                with self._noting:
                    note_exit(self._store, self._context.node, ended["session"], ended["code"])
