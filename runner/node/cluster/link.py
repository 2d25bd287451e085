"""The connection between a node and the main node: JSON lines and heartbeats, after both ends prove the run's key."""

import contextlib
import hmac
import json
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...contract.system.threads import in_background
from ..logs.log import Log

Message = dict[str, Any]
_BEATS = 12  # Heartbeats in the time that the other end may be silent.
_GREETING_SECONDS = 10
_LONGEST_GREETING = 512
_LONGEST_MESSAGE = 1 << 22


class NotAuthenticated(Exception):
    """The other end did not prove the key."""


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _read_greeting(connection: socket.socket, deadline: float, **fields: type) -> Message:
    """One message with these fields. It is read a byte at a time, so that a slow or endless one cannot hold us up."""
    line = b""
    try:
        while not line.endswith(b"\n") and len(line) < _LONGEST_GREETING and time.monotonic() < deadline:
            connection.settimeout(max(deadline - time.monotonic(), 0.001))
            if not (byte := connection.recv(1)):
                break
            line += byte
        message = json.loads(line)
    except (OSError, ValueError, RecursionError) as error:
        raise NotAuthenticated from error
    if not isinstance(message, dict) or any(type(message.get(name)) is not kind for name, kind in fields.items()):
        raise NotAuthenticated
    return message


def _proof(key: bytes, *facts: object) -> str:
    return hmac.new(key, json.dumps(facts).encode(), "sha256").hexdigest()


def _require(given: str, expected: str) -> None:
    if not given.isascii() or not hmac.compare_digest(given, expected):
        raise NotAuthenticated


def authenticate_child(connection: socket.socket, key: bytes, attempt: int, timeout: float = _GREETING_SECONDS) -> int:
    """On the main node: check that the caller holds the run's key, prove that we do, and return its node number."""
    ours = os.urandom(16).hex()
    connection.sendall(encode({"nonce": ours, "attempt": attempt}))
    reply = _read_greeting(connection, time.monotonic() + timeout, nonce=str, node=int, proof=str)
    _require(reply["proof"], _proof(key, "child", attempt, reply["node"], ours, reply["nonce"]))
    connection.sendall(encode({"proof": _proof(key, "main", attempt, reply["node"], ours, reply["nonce"])}))
    return int(reply["node"])


def authenticate_to_main(connection: socket.socket, key: bytes, node: int) -> int:
    """On a child: prove the key, have the main node prove it too, and return the number of the attempt.

    Batch counts each node's attempts apart, so a child that did not start in an earlier one may have another number.
    """
    deadline, ours = time.monotonic() + _GREETING_SECONDS, os.urandom(16).hex()
    greeting = _read_greeting(connection, deadline, nonce=str, attempt=int)
    facts = greeting["attempt"], node, greeting["nonce"], ours
    connection.sendall(encode({"nonce": ours, "node": node, "proof": _proof(key, "child", *facts)}))
    _require(_read_greeting(connection, deadline, proof=str)["proof"], _proof(key, "main", *facts))
    return int(greeting["attempt"])


class Link:
    def __init__(self, connection: socket.socket, silence: float) -> None:
        self._connection, self._silence = connection, silence
        self._sending = threading.Lock()
        self._lost = threading.Event()
        connection.settimeout(silence)

    def listen(self, deliver: Callable[[Message], None]) -> None:
        """Deliver each message, and last one of type "lost"."""
        in_background(self._read, deliver)
        in_background(self._beat)

    def send(self, kind: str, **fields: object) -> None:
        with self._sending, contextlib.suppress(OSError):  # The reader reports the loss.
            self._connection.sendall(encode({"type": kind, **fields}))

    def _beat(self) -> None:
        while not self._lost.wait(self._silence / _BEATS):
            self.send("beat")

    def _read(self, deliver: Callable[[Message], None]) -> None:
        how = "its connection closed"
        try:
            with self._connection.makefile("rb") as lines:
                while line := lines.readline(_LONGEST_MESSAGE):
                    if (message := json.loads(line))["type"] != "beat":
                        deliver(message)
        except TimeoutError:
            how = f"it was silent for {self._silence:g} s"
        except (OSError, ValueError, KeyError, TypeError):
            how = "its connection broke"
        self._lost.set()
        self._connection.close()
        deliver({"type": "lost", "how": how})


def serve_for_ever(listener: socket.socket, serve: Callable[[socket.socket], None], log: Log) -> None:
    def accept() -> None:
        while True:
            with log.tolerating("accept a connection"):
                in_background(serve, listener.accept()[0])
                continue
            time.sleep(1)  # Such as with no descriptor free, when the next call would fail at once too.

    in_background(accept)


def listen_at(path: Path, serve: Callable[[socket.socket], None], log: Log) -> None:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen(1024)
    serve_for_ever(listener, serve, log)
