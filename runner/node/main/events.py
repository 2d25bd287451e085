"""The coordinator's only view of the world: events, and the time that passes while it waits for them."""

import queue
import time

from ..cluster.link import Message


class EventQueue:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Message] = queue.SimpleQueue()

    def now(self) -> float:
        return time.monotonic()

    def put(self, event: Message) -> None:
        """This is safe to call from any thread, and in a signal handler."""
        self._queue.put(event)

    def get(self, seconds: float) -> Message | None:
        """The next event, or None if none comes in that time."""
        try:
            return self._queue.get(timeout=seconds)
        except queue.Empty:
            return None
