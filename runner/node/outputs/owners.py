"""Gives each file's name one owner in an attempt: the main node if it wrote it, or else the first to ask."""

import queue
import threading
import time
from collections.abc import Callable, Collection

from ...contract.run.index import Index, read_index
from ...contract.run.layout import stored_name
from ...contract.storage.stores import Store
from ..cluster.link import Message
from ..context import NodeContext
from .scan import RunFiles

_MOST_IN_A_MESSAGE = 500


class Owners:
    """The main node's instance decides. The others ask it, through `report` and `receive`."""

    def __init__(self, context: NodeContext, files: RunFiles, store: Store, report: Callable[..., None]) -> None:
        self._context, self._files, self._store, self._report = context, files, store, report
        self._owners: dict[str, int] = {}
        self._lock = threading.Lock()
        self._answers: queue.SimpleQueue[list[str] | None] = queue.SimpleQueue()
        self.launched = time.time()

    def claim(self, names: Collection[str]) -> set[str]:
        """Returns those that another node owns."""
        node = self._context.node
        asked = [name for name in names if self._owners.get(name) != node]
        if node == 0:
            return set(self._decide(node, asked))
        refused: set[str] = set()
        with self._lock:
            for start in range(0, len(asked), _MOST_IN_A_MESSAGE):
                self._report("claim", claimant=node, names=asked[start : start + _MOST_IN_A_MESSAGE])
                if (answer := self._answers.get()) is None:
                    self._answers.put(None)
                    return refused | self._stored_by_others(asked[start:])
                refused.update(answer)
            self._owners |= {name: node for name in asked if name not in refused}
        return refused

    def release(self, names: list[str]) -> None:
        for name in names:
            self._owners.pop(name, None)
        for start in range(0, len(names) if self._context.node else 0, _MOST_IN_A_MESSAGE):
            self._report("release", names=names[start : start + _MOST_IN_A_MESSAGE])

    def receive(self, message: Message) -> None:
        match message["type"]:
            case "claim":
                refused = self._decide(message["claimant"], message["names"])
                self._report("claimed", claimant=message["claimant"], refused=refused)
            case "release":
                self.release(message["names"])
            case _:  # The answer, or else the main node has gone.
                self._answers.put(message.get("refused"))

    def _decide(self, node: int, names: list[str]) -> list[str]:
        with self._lock:
            for name in names:
                if name not in self._owners:
                    self._owners[name] = 0 if node and self._files.has_written(name, self.launched) else node
            return [name for name in names if self._owners[name] != node]

    def _stored_by_others(self, names: list[str]) -> set[str]:
        files, context = (read_index(self._store) or Index()).files, self._context
        stored = {name: files.get(stored_name(name)) for name in names}
        return {name for name, it in stored.items() if it and it.attempt == context.attempt and it.node != context.node}
