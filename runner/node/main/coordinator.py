"""The main node's view of one attempt: gather the nodes, start mpirun, and decide when and why it ends."""

import signal
import socket
from collections.abc import Callable, Collection
from dataclasses import replace

from ...contract.job.spec import Spec
from ...contract.job.timeouts import CANCEL_SECONDS, LAST_UPLOAD_SECONDS, SHUTDOWN_SECONDS
from ...contract.run.attempts import lost_files
from ...contract.run.failures import Failure, FailureKind, how_it_ended
from ...contract.text import counted, some_of
from ..cluster.link import Link, Message, NotAuthenticated, authenticate_child, serve_for_ever
from ..logs.diagnosis import RankExit, first_failure
from ..logs.log import Log
from ..logs.workspace_advice import workspace_advice
from ..outputs.agreement import CheckpointAgreement
from ..outputs.warnings import unmatched_artifacts
from .events import EventQueue

_START_SECONDS = 300  # For mpirun to start every rank.
_UPLOAD_SECONDS = 6 * 3600  # For the last upload of a node that still answers.
_ACCOUNT_SECONDS = 15  # For a node that is out of time to say what it could not store.


class _Ended(Exception):
    """Leaves whichever wait the coordinator is in, as the attempt is over."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Coordinator:
    def __init__(
        self, spec: Spec, log: Log, faulty_hosts: Collection[str] = (), events: EventQueue | None = None
    ) -> None:
        """`faulty_hosts` are the boot ids of instances whose GPUs failed in earlier attempts."""
        self._spec, self._log, self._faulty_hosts = spec, log, faulty_hosts
        self._events = events or EventQueue()
        self._give_up_at = float("inf")
        self._links: dict[int, Link] = {}
        self._addresses: dict[int, str] = {}
        self._replies: dict[str, dict[int, Message]] = {
            kind: {} for kind in ("host", "staged", "ready", "stopped", "finished")
        }
        self._lost: dict[int, Failure] = {}
        self._exits: list[RankExit] = []
        self._mpi_failure: Failure | None = None
        self._cancelled: Failure | None = None
        self._agreement, self._wanted = CheckpointAgreement(), list[str]()
        self._started_ranks = 0
        self._last_activity = 0.0
        self._shutting_down = self._stopping = False
        self._leaving: set[int] = set()
        self._leaders: set[int] = set()  # The nodes on which a process trains as torch's rank 0.
        self.warnings: list[str] = []
        self.receivers: dict[str, Callable[[Message], None]] = {}  # For the kinds of message that decide nothing here.

    def cancel(self, reason: str) -> None:
        """Stop the attempt, as a person asked."""
        self._events.put({"type": "cancel", "reason": reason})

    def shut_down(self) -> None:
        """The main node was told to stop, and will soon be killed. This is safe to call in a signal handler."""
        self._events.put({"type": "interrupted", "node": 0})

    def fail(self, failure: Failure) -> None:
        self._events.put({"type": "failed", "failure": vars(failure)})

    def drain(self, why: Failure) -> None:
        """Stop the attempt, although nothing in it has failed."""
        self._events.put({"type": "drain", "why": why})

    def broadcast(self, kind: str, **fields: object) -> None:
        """Send a message to every node that has joined. This is safe to call from any thread."""
        self._events.put({"type": "broadcast", "kind": kind, "fields": fields})

    def gone_nodes(self) -> set[int]:
        """Once the attempt is over: those that will have no part in the next."""
        return {*self._leaving, *self._lost, *self.missing_nodes()}

    def missing_nodes(self) -> list[int]:
        return [node for node in range(self._spec.nodes) if node not in self._links]

    def boot_id(self, node: int) -> str | None:
        return self._replies["host"].get(node, {}).get("boot") or None

    def add(self, node: int, link: Link, address: str, main_address: str) -> None:
        """A node has joined from `address`, and reaches the main node at `main_address`."""
        self._events.put(
            {"type": "joined", "node": node, "link": link, "address": address, "main_address": main_address}
        )

    def accept_from(self, listener: socket.socket, key: bytes, attempt: int) -> None:
        def greet(connection: socket.socket) -> None:
            try:
                node = authenticate_child(connection, key, attempt)
                link = Link(connection, self._spec.timeouts.silence)
                self.add(node, link, connection.getpeername()[0], connection.getsockname()[0])
            except (NotAuthenticated, OSError):
                connection.close()

        serve_for_ever(listener, greet, self._log)

    def run(self, on_join: Callable[[], None], on_launch: Callable[[], None]) -> Failure | None:
        """Run the attempt until every node has uploaded its files."""
        try:
            self._gather_nodes()
            on_join()
            self._start_ranks()
            on_launch()
            failure = self._watch_ranks()
        except _Ended as ended:
            failure = ended.failure
        self._stop(failure)
        return self._outcome(failure)

    def dismiss(self) -> None:
        """Tell every node that it may exit."""
        self._tell_all("leave")

    def _tell_all(self, kind: str, **fields: object) -> None:
        for link in self._links.values():
            link.send(kind, **fields)

    def _gather_nodes(self) -> None:
        spec = self._spec
        if not self._wait(lambda: len(self._links) == spec.nodes, spec.join_timeout):
            missing = self.missing_nodes()
            message = (
                f"{len(self._links)} of {spec.nodes} nodes joined within {spec.join_timeout} s. "
                f"Missing: node {', '.join(map(str, missing))}. Look at that node's log, and at the security groups; "
                "for a very large image, raise join_timeout."
            )
            raise _Ended(Failure(FailureKind.JOIN, message, missing[0]))

    def _start_ranks(self) -> None:
        spec, staged = self._spec, self._replies["staged"]
        # Each download has a deadline of its own, and a lost node ends the wait.
        self._wait(lambda: len(staged) == spec.nodes)
        peers = {
            "addresses": [self._addresses[node] for node in range(spec.nodes)],
            "master_port": staged[0]["ports"][0],
            "ports": [port for node in range(spec.nodes) for port in staged[node]["ports"][1:]],
        }
        self._tell_all("prepare", shared=staged[0]["shared"], peers=peers)
        self._wait(lambda: len(self._replies["ready"]) == spec.nodes)
        if spec.on_batch or spec.min_nodes:  # Otherwise the plan has just said it.
            self._log.say(f"Starting {counted(spec.world_size, 'rank')} on {counted(spec.nodes, 'node')}.")
        self._links[0].send("mpirun", sockets=[staged[node]["socket"] for node in range(spec.nodes)])

    def _watch_ranks(self) -> Failure | None:
        spec, timeouts = self._spec, self._spec.timeouts

        def failed() -> bool:
            return bool(self._mpi_failure) or any(each.code != 0 for each in self._exits)

        def has_cause() -> bool:
            return any(each.code and not each.may_be_secondary for each in self._exits)

        def all_exited() -> bool:
            return len(self._exits) == spec.world_size

        def chief_is_done() -> bool:
            """Parameter servers serve for ever, and so may the workers. What fails after the chief only lost it."""
            chief = next((each for each in self._exits if each.rank == 0 and each.code == 0), None)
            others = (each for each in self._exits if each.code != 0 and not each.may_be_secondary)
            return bool(spec.parameter_servers and chief and all(each.time > chief.time for each in others))

        def over() -> bool:
            return failed() or all_exited() or chief_is_done()

        if not self._wait(lambda: over() or self._started_ranks == spec.world_size, _START_SECONDS):
            started = f"{self._started_ranks} of {spec.world_size} ranks within {_START_SECONDS} s"
            return Failure(
                FailureKind.TRANSPORT, f"mpirun started only {started}. The nodes must reach each other on all ports."
            )
        self._last_activity = self._events.now()
        while not self._wait(over, self._last_activity + spec.stall_timeout - self._events.now()):
            if self._events.now() >= self._last_activity + spec.stall_timeout:
                message = (
                    f"No rank printed anything or wrote a file for {spec.stall_timeout} s. Their tracebacks are in "
                    "the logs. If so long a silence is normal, raise stall_timeout."
                )
                return Failure(FailureKind.STALL, message)
        if failed():
            self._wait(has_cause, timeouts.cause)
            self._wait(all_exited, 0.3)  # One that failed earlier may be about to report.
        if chief_is_done():
            workers = (spec.nodes - spec.parameter_servers) * spec.ranks_per_node
            self._wait(lambda: sum(each.rank < workers for each in self._exits) == workers, timeouts.after_chief)
            self._log.say("The chief has ended, so the parameter servers and any workers are stopped.")
            return None
        if not failed():
            return None
        unexplained = Failure(FailureKind.MPIRUN, "mpirun lost track of a rank. Look for its message in the logs.")
        if not (failure := first_failure(self._exits, spec.ranks_per_node)):
            return self._mpi_failure or unexplained
        error = next(each.last_error for each in self._exits if each.rank == failure.rank)
        advice = workspace_advice(error, spec, has_restored=self._replies["staged"][0]["shared"]["has_files"])
        return replace(failure, message=failure.message + advice)

    def _stop(self, failure: Failure | None) -> None:
        """Stop the ranks, and wait for every node's last upload, or for as long as that may take."""
        self._stopping = True
        self._give_up_in(_UPLOAD_SECONDS)
        kind = failure.kind if failure else None
        graceful = not kind or kind.is_graceful or self._shutting_down
        number = signal.SIGABRT if kind == FailureKind.STALL else signal.SIGTERM
        timeouts = self._spec.timeouts
        grace = timeouts.grace if graceful else timeouts.fault_grace
        if failure and failure.is_interruption:
            grace = timeouts.notice_grace
        self._tell_all(
            "stop", signal=number, grace=grace, succeeded=failure is None, tracebacks=kind == FailureKind.IDLE
        )
        self._wait(lambda: not self._yet_to_reply("finished") or self._events.now() >= self._give_up_at)
        self._tell_all("give_up")
        self._wait(lambda: not self._yet_to_reply("finished"), 2 if self._shutting_down else _ACCOUNT_SECONDS)

    def _give_up_in(self, seconds: float) -> None:
        self._give_up_at = min(self._give_up_at, self._events.now() + seconds)

    def _yet_to_reply(self, kind: str) -> set[int]:
        return self._links.keys() - self._replies[kind].keys() - self._replies["finished"].keys() - self._lost.keys()

    def _outcome(self, failure: Failure | None) -> Failure | None:
        """The attempt's real failure, if any. Whatever else was lost becomes a warning."""
        finished, kind = self._replies["finished"], failure.kind if failure else None
        lost = [self._lost[node] for node in sorted(self._lost.keys() - finished.keys())]
        unstored = [Failure(**finished[node]["failure"]) for node in sorted(finished) if finished[node]["failure"]]
        for node in sorted(self._yet_to_reply("finished")):
            unstored.append(Failure(FailureKind.UPLOAD, f"Node {node} did not finish its upload in time.", node))
        if self._cancelled and kind in (FailureKind.LOST, FailureKind.TRANSPORT, FailureKind.MPIRUN):
            failure = self._cancelled
        elif lost and kind in (None, FailureKind.PROGRAM, FailureKind.TRANSPORT, FailureKind.MPIRUN, FailureKind.STALL):
            # A silent node is noticed only now. It is the likelier cause of another rank's error, whatever that says.
            failure = lost[0]
        elif not failure:
            self._leaders |= {node for node, reply in self._replies["stopped"].items() if reply.get("leads")}
            failure = self._training_alone() or (unstored.pop(0) if unstored else None)
        self.warnings += [each.message for each in unstored]
        self.warnings += [
            lost_files(node) for node in self._replies["ready"] if node in self._lost.keys() - finished.keys()
        ]
        if not failure:
            matched = {each for reply in finished.values() for each in reply["account"].get("artifacts", [])}
            self.warn(unmatched_artifacts(self._spec, matched))
        return failure

    def warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            self._log.say(f"warning: {warning}")
            self.warnings.append(warning)

    def _training_alone(self) -> Failure | None:
        if len(self._leaders) < 2 or self._spec.independent:
            return None
        return Failure(
            FailureKind.ALONE,
            f"Nodes {some_of([str(node) for node in sorted(self._leaders)])} each train alone, as each has a rank 0. "
            "Have the program call torch.distributed.init_process_group. Give Lightning num_nodes and a strategy, "
            "drop torchrun's --standalone, and make `accelerate launch` the job's command. On CPUs, call "
            "PartialState(cpu=True). If the nodes are meant to work apart, set independent: true.",
        )

    def _wait(self, done: Callable[[], bool], seconds: float = float("inf")) -> bool:
        """Handle events until `done` holds or time is up. Whatever ends the attempt meanwhile is raised."""
        deadline = self._events.now() + seconds
        while not done():
            if self._events.now() >= deadline:
                return False
            event = self._events.get(0.1)
            if event and (failure := self._handle(event)) and not self._stopping:
                raise _Ended(failure)
        return True

    def _handle(self, event: Message) -> Failure | None:
        node = event.get("node", 0)
        match event["type"]:
            case "joined" if node in range(self._spec.nodes) and node not in self._links:
                self._welcome(node, event)
            case "host" | "staged" | "ready" | "stopped" | "finished":
                self._replies[event["type"]][node] = event
                if event.get("boot") in self._faulty_hosts:
                    return _on_faulty_host(node, event["instance"])
            case "held" | "sent" | "given_up":
                self._agree_on_checkpoints(node, event)
            case "warning" if event["text"] not in self.warnings:
                self.warnings.append(event["text"])
            case "daemon_wanted":
                self._links[event["target"]].send("daemon", command=event["command"])
            case "claim" | "release" | "claimed":
                target = event["claimant"] if event["type"] == "claimed" else 0
                self._links[target].send(event.pop("type"), **event)
            case "rank_started":
                self._started_ranks += 1
            case "rank_exited":
                self._exits.append(RankExit(**event["exit"]))
            case "leads":
                self._leaders.add(node)
                return self._training_alone()
            case "active":
                self._last_activity = self._events.now()
            case "broadcast":
                self._tell_all(event["kind"], **event["fields"])
            case kind if kind in self.receivers:
                self.receivers[kind](event)
            case "mpi_failed":
                message = f"{event['name']} on node {node} {how_it_ended(event['code'])}."
                self._mpi_failure = self._mpi_failure or Failure(
                    FailureKind.MPIRUN, message, node, lines=event["lines"]
                )
            case "failed":
                return Failure(**event["failure"])
            case "cancel":
                self._give_up_in(CANCEL_SECONDS)
                self._cancelled = Failure(FailureKind.CANCELLED, event["reason"])
                return self._cancelled
            case "drain":
                why: Failure = event["why"]
                if why.kind.is_limit:
                    self._give_up_in(LAST_UPLOAD_SECONDS)
                return why
            case "notice":
                self._leaving.add(node)
                return Failure(FailureKind.NOTICE, f"AWS took back the Spot instance of node {node}.", node)
            case "interrupted":
                self._shutting_down = True
                self._leaving.add(node)
                if node == 0:
                    self._give_up_in(SHUTDOWN_SECONDS)
                return Failure(FailureKind.LOST, f"Node {node} was told to shut down.", node)
            case "lost":
                self._lost[node] = Failure(FailureKind.LOST, f"Node {node} was lost: {event['how']}.", node)
                return self._lost[node]
        return None

    def _welcome(self, node: int, event: Message) -> None:
        link = self._links[node] = event["link"]
        self._addresses[node] = event["address"]
        if node != 0:
            self._addresses[0] = event["main_address"]
        link.listen(lambda message: self._events.put(message | {"node": node}))
        if self._stopping:
            link.send("stop", signal=signal.SIGTERM, grace=0, succeeded=False, tracebacks=False)

    def _agree_on_checkpoints(self, node: int, event: Message) -> None:
        if event["type"] == "held":
            self._agreement.held(node, event["path"], event["step"], event["marks"], event["nodes"])
        elif event["type"] == "sent":
            self._agreement.sent(node, event["path"])
        else:
            self._agreement.given_up(event["path"])
        if (wanted := self._agreement.wanted()) != self._wanted:
            self._wanted = wanted
            self._tell_all("wanted", paths=wanted)


def _on_faulty_host(node: int, instance: str) -> Failure:
    remedy = f"aws ec2 terminate-instances --instance-ids {instance}" if instance else "see the EC2 console"
    message = (
        f"Node {node} was given the instance whose GPU failed in an earlier attempt, and Batch cannot be told to "
        f"avoid it. Terminate that instance ({remedy}), then continue with --resume."
    )
    return Failure(FailureKind.FAULTY_HOST, message, node)
