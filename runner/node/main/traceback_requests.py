"""On the main node: answers a client's request for the ranks' tracebacks, with those of every node."""

import contextlib
import queue
import time
from collections.abc import Callable

from ...contract.job.spec import Spec
from ...contract.records import dump, load
from ...contract.run.layout import TRACEBACKS
from ...contract.run.tracebacks import ANSWER_SECONDS, Traceback, TracebackAnswer, read_answer, request_address
from ...contract.storage.stores import FolderStore, Store, store_holding
from ..cluster.link import Message
from ..logs.log import Log


class TracebackRequests:
    def __init__(self, spec: Spec, store: Store, log: Log) -> None:
        self._spec, self._store, self._log = spec, store, log
        self._replies: queue.SimpleQueue[Message] = queue.SimpleQueue()

    def receive(self, message: Message) -> None:
        self._replies.put(message)

    def run(self, tell_all: Callable[..., None]) -> None:
        if not self._spec.stop_request:
            return
        folder, name = store_holding(request_address(self._spec.stop_request))
        answered = None
        while True:
            time.sleep(0.25 if isinstance(folder, FolderStore) else 2)
            with self._log.tolerating("answer a request for tracebacks"):
                if (request := folder.read(name)) in (None, answered):
                    continue
                word = (request or b"")[:64].decode(errors="replace")
                if word != read_answer(self._store).request:  # Otherwise an earlier attempt has answered it.
                    tell_all("tracebacks", request=word)
                    self._store.write(TRACEBACKS, dump(TracebackAnswer(word, self._gather(word))))
                answered = request

    def _gather(self, request: str) -> list[Traceback]:
        by_node: dict[int, list[Traceback]] = {}
        deadline = time.monotonic() + ANSWER_SECONDS
        with contextlib.suppress(queue.Empty):
            while len(by_node) < self._spec.nodes:
                reply = self._replies.get(timeout=max(deadline - time.monotonic(), 0))
                if reply["request"] == request:
                    by_node[reply["node"]] = [load(Traceback, each) for each in reply["tracebacks"]]
        silent = f"This node did not answer within {ANSWER_SECONDS} s. It has not joined yet, or it is frozen or lost."
        nodes = range(self._spec.nodes)
        return [each for node in nodes for each in by_node.get(node, [Traceback(node, problem=silent)])]
