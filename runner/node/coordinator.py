"""The main node's view of one attempt: gather the nodes, start mpirun, and decide when and why it ends."""

import contextlib
import queue
import signal
import socket
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from ..contract.failures import Failure, RankExit, first_failure, how_it_ended
from ..contract.ports import free_port
from ..contract.spec import GRACE_SECONDS, Spec
from ..contract.threads import in_background
from .link import Link, Message, NotAuthenticated, authenticate_child
from .log import Log

_START_SECONDS = 300  # For mpirun to start every rank.
_UPLOAD_SECONDS = 6 * 3600  # For the last upload of a node that still answers.
_CAUSE_SECONDS = 5  # How long the rank that really failed may lag behind those that it brought down.
_FAULT_GRACE_SECONDS = 5  # After a failure the others mostly wait in a collective, and can save nothing.
_CANCELLED = Failure("cancelled", "The run was stopped.")


class Limit(NamedTuple):
    """What is left of the run's time or money, and how the attempt fails once that is gone."""

    seconds: float
    failure: Failure


class _Ended(Exception):
    """Leaves whichever wait the coordinator is in, as the attempt is over."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Coordinator:
    def __init__(self, spec: Spec, log: Log, limit: Limit | None) -> None:
        self._spec, self._log = spec, log
        self._deadline = time.monotonic() + limit.seconds if limit else float("inf")
        self._limit = limit
        self._events: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._links: dict[int, Link] = {}
        self._addresses: dict[int, str] = {}
        self._replies: dict[str, dict[int, Message]] = {"staged": {}, "ready": {}, "finished": {}}
        self._lost: dict[int, Failure] = {}
        self._exits: list[RankExit] = []
        self._mpi_failure: Failure | None = None
        self._started_ranks = 0
        self._last_activity = 0.0
        self._cancelled = self._draining = self._stopping = False

    def cancel(self) -> None:
        """Stop the attempt. This is safe to call in a signal handler."""
        self._events.put({"type": "cancel"})

    def add(self, node: int, connection: socket.socket, address: str, main_address: str) -> None:
        """A node has joined from `address`, and reaches the main node at `main_address`."""
        joined = {"node": node, "link": Link(connection), "address": address, "main_address": main_address}
        self._events.put({"type": "joined", **joined})

    def accept_from(self, listener: socket.socket, key: bytes, attempt: int) -> None:
        def greet(connection: socket.socket) -> None:
            try:
                node = authenticate_child(connection, key, attempt)
                self.add(node, connection, connection.getpeername()[0], connection.getsockname()[0])
            except (NotAuthenticated, OSError):
                connection.close()

        def accept() -> None:
            while True:
                with contextlib.suppress(OSError):
                    in_background(greet, listener.accept()[0])

        in_background(accept)

    def run(self, on_launch: Callable[[], None]) -> Failure | None:
        """Run the attempt until every node has uploaded its files."""
        try:
            self._start_ranks()
            on_launch()
            failure = self._watch_ranks()
        except _Ended as ended:
            failure = ended.failure
        return self._stop(failure)

    def dismiss(self) -> None:
        """Tell every node that it may exit."""
        for link in self._links.values():
            link.send("leave")

    def _start_ranks(self) -> None:
        spec, staged = self._spec, self._replies["staged"]
        if not self._wait(lambda: len(self._links) == spec.nodes, spec.join_timeout):
            missing = [node for node in range(spec.nodes) if node not in self._links]
            message = (
                f"{len(self._links)} of {spec.nodes} nodes joined within {spec.join_timeout} s. "
                f"Missing: node {', '.join(map(str, missing))}. Look at that node's log, and at the security groups; "
                "for a very large image, raise join_timeout."
            )
            raise _Ended(Failure("join", message, missing[0]))
        # Each download has a deadline of its own, and a lost node ends the wait.
        self._wait(lambda: len(staged) == spec.nodes)
        world = {"master_address": self._addresses[0], "master_port": free_port()}
        for node, link in self._links.items():
            link.send("prepare", checkpoint=staged[0]["checkpoint"], address=self._addresses[node], **world)
        self._wait(lambda: len(self._replies["ready"]) == spec.nodes)
        self._log.say(f"Starting {spec.world_size} ranks on {spec.nodes} nodes.")
        self._links[0].send("mpirun", sockets=[staged[node]["socket"] for node in range(spec.nodes)])

    def _watch_ranks(self) -> Failure | None:
        spec = self._spec

        def failed() -> bool:
            return bool(self._mpi_failure) or any(each.code != 0 for each in self._exits)

        def over() -> bool:
            return failed() or len(self._exits) == spec.world_size

        if not self._wait(lambda: over() or self._started_ranks == spec.world_size, _START_SECONDS):
            started = f"{self._started_ranks} of {spec.world_size} ranks within {_START_SECONDS} s"
            return Failure("transport", f"mpirun started only {started}. The nodes must reach each other on all ports.")
        self._last_activity = time.monotonic()
        while not self._wait(over, self._last_activity + spec.stall_timeout - time.monotonic()):
            if time.monotonic() >= self._last_activity + spec.stall_timeout:
                message = (
                    f"No rank printed anything or wrote a file for {spec.stall_timeout} s. Their Python stacks are in "
                    "the logs. If so long a silence is normal, raise stall_timeout."
                )
                return Failure("stall", message)
        if not failed():
            return None
        self._wait(lambda: any(each.code and not each.may_be_secondary for each in self._exits), _CAUSE_SECONDS)
        self._wait(lambda: len(self._exits) == spec.world_size, 0.3)  # One that failed earlier may be about to report.
        unexplained = Failure("mpirun", "mpirun lost track of a rank. Look for its message in the logs.")
        return first_failure(self._exits, spec.ranks_per_node) or self._mpi_failure or unexplained

    def _stop(self, failure: Failure | None) -> Failure | None:
        """Stop the ranks, wait for every node's last upload, and give the attempt's real failure, if any."""
        self._stopping = True
        kind = failure.kind if failure else None
        graceful = kind in (None, "cancelled", "timeout", "cost")
        for link in self._links.values():
            number = signal.SIGABRT if kind == "stall" else signal.SIGTERM
            link.send(
                "stop", signal=number, grace=GRACE_SECONDS if graceful or self._draining else _FAULT_GRACE_SECONDS
            )
        finished = self._replies["finished"]

        def unfinished() -> Collection[int]:
            return self._links.keys() - finished.keys() - self._lost.keys()

        self._wait(lambda: not unfinished(), _UPLOAD_SECONDS)
        if self._cancelled and kind in ("lost", "transport", "mpirun"):
            return _CANCELLED  # Batch stops the nodes in no particular order.
        # A silent node is noticed only now. It is the likelier cause of another rank's error, whatever that says.
        lost = [self._lost[node] for node in self._lost.keys() - finished.keys()]
        if lost and kind in (None, "program", "transport", "mpirun", "stall"):
            return lost[0]
        uploads = [Failure(**reply["failure"]) for reply in finished.values() if reply["failure"]]
        uploads += [Failure("upload", f"Node {node} did not finish its upload in time.", node) for node in unfinished()]
        return failure or next(iter(uploads), None)

    def _wait(self, done: Callable[[], bool], seconds: float = float("inf")) -> bool:
        """Handle events until `done` holds or time is up. Whatever ends the attempt meanwhile is raised."""
        deadline = time.monotonic() + seconds
        while not done():
            if self._limit and not self._stopping and time.monotonic() >= self._deadline:
                raise _Ended(self._limit.failure)
            if time.monotonic() >= deadline:
                return False
            with contextlib.suppress(queue.Empty):
                if (failure := self._handle(self._events.get(timeout=0.1))) and not self._stopping:
                    raise _Ended(failure)
        return True

    def _handle(self, event: Message) -> Failure | None:
        node = event.get("node", 0)
        match event["type"]:
            case "joined" if node in range(self._spec.nodes) and node not in self._links and not self._stopping:
                self._links[node] = event["link"]
                self._addresses[node] = event["address"]
                if node != 0:
                    self._addresses[0] = event["main_address"]
                event["link"].listen(lambda message: self._events.put(message | {"node": node}))
            case "staged" | "ready" | "finished":
                self._replies[event["type"]][node] = event
            case "daemon_wanted":
                self._links[event["target"]].send("daemon", command=event["command"])
            case "rank_started":
                self._started_ranks += 1
            case "rank_exited":
                self._exits.append(RankExit(**event["exit"]))
            case "active":
                self._last_activity = time.monotonic()
            case "mpi_failed":
                message = f"{event['name']} on node {node} {how_it_ended(event['code'])}."
                self._mpi_failure = self._mpi_failure or Failure("mpirun", message, node, lines=event["lines"])
            case "failed":
                return Failure(**event["failure"])
            case "cancel":
                self._cancelled = True
                return _CANCELLED
            case "interrupted":
                self._draining = True
                return Failure("lost", f"Node {node} was told to shut down.", node)
            case "lost":
                self._lost[node] = Failure("lost", f"Node {node} was lost: {event['how']}.", node)
                return self._lost[node]
        return None
