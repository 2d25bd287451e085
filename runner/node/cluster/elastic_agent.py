"""The program of an elastic run's job. It keeps its container, inputs and workspace from one generation to the next.

For each generation that it has a part in, it starts a new process: see `elastic_attempt.py`.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ...contract.control.heartbeats import Heartbeat
from ...contract.control.ledger import Ledger
from ...contract.control.membership import Member, Membership
from ...contract.job import spot_host
from ...contract.job.bootstrap import RETRY_EXIT_CODE
from ...contract.run.checkpoints import newest_step
from ...contract.run.failures import Failure, FailureKind, how_it_ended
from ...contract.run.index import last_to_save
from ...contract.run.layout import log_name
from ...contract.storage.stores import FolderStore, is_transient
from ...contract.system.ports import reserve_port
from ...contract.system.processes import kill_descendants
from ...contract.system.threads import in_background
from ..context import from_host, this_host
from ..logs.log import Log
from ..process import NodeProcess, flag_parser, on_sigterm, run_process
from ..staging.inputs import StagedInputs
from ..staging.place import claim_place
from ..supervisor import staging_failure
from . import elastic_attempt
from .fencing import REPLACED_EXIT_CODE, admitted, poll_seconds, why_end, why_leave
from .interfaces import outward_address

_NOTICE_SECONDS = 150


class ElasticAgent:
    def __init__(self, node: NodeProcess, place: Path) -> None:
        self._spec, self._store, self._flags, self._log = node.spec, node.store, node.flags, Log()
        self._started = time.time()
        self._is_told_to_stop = False
        self._process: subprocess.Popen[bytes] | None = None
        self._entry = admitted(node.spec, node.store, node.flags.job)
        self._place = place
        self._said = ""

    def interrupt(self) -> None:
        """This is safe to call in a signal handler."""
        self._is_told_to_stop = True
        if process := self._process:
            process.terminate()

    def run(self) -> int:
        """Returns the job's exit code. The controller replaces one that asks for a retry without counting a fault."""
        on_sigterm(self.interrupt)
        in_background(self._send_heartbeats)
        if warning := from_host(spot_host.WARNING):
            self._log.say(f"warning: {warning}")
        if from_host(spot_host.NOTICE) is not None:  # Were it to exit now, Batch might put its successor here too.
            while not self._is_told_to_stop and time.time() < self._started + _NOTICE_SECONDS:
                time.sleep(0.1)
        elif not self._stage():
            return 1
        served, me = 0, self._as_member()
        while True:
            try:
                record, ledger = self._change(None), Ledger.require(self._store)
                if (code := self._exit_code(record, ledger)) is not None:
                    return code
                record = self._rendezvous(me, served, ledger)
                if record.generation != served and (node := record.node_of(me.job)) is not None:
                    served = record.generation
                    self._serve(record, node)
                    me = self._as_member()
                    continue
            except Exception as error:
                if not is_transient(error):
                    raise
            time.sleep(poll_seconds(self._store))

    def _as_member(self) -> Member:
        address = self._flags.main or outward_address()
        return Member(self._entry.number, self._entry.slot, address, reserve_port(), self._started, time.time())

    def _send_heartbeats(self) -> None:
        while True:
            with self._log.tolerating("store its heartbeat"):
                Heartbeat(time.time(), from_host(spot_host.INSTANCE_TYPE)).save(self._store, self._entry.number)
            time.sleep(self._spec.timeouts.record)

    def _stage(self) -> bool:
        """Fetch the inputs before joining, so that the others train meanwhile. Says whether the node can go on."""
        errors = []

        def fetch() -> None:
            try:
                StagedInputs(self._spec, self._entry.slot, self._place, self._log).fetch()
            except Exception as error:
                errors.append(error)

        fetching = in_background(fetch)
        while fetching.is_alive() and not self._is_told_to_stop:
            fetching.join(0.1)
        if not errors:
            return True
        failure = staging_failure(errors[0], self._entry.slot)
        self._log.say(failure.message)
        if not failure.worth_a_retry:  # Unless another node has got further, it would fail so on all.
            self._change(lambda record: record.close(self._spec.first_attempt - 1, failure, [], self._spec))
        return False

    def _change(self, change: Callable[[Membership], object] | None) -> Membership:
        new = Membership(generation=self._spec.first_attempt - 1)
        return Membership.update(self._store, change or (lambda record: None), new)

    def _exit_code(self, record: Membership, ledger: Ledger) -> int | None:
        """The exit code, if this node is to leave now."""
        spec, now = self._spec, time.time()
        if record.outcome:
            return 1 if record.outcome.failure else 0
        if why := why_end(spec, ledger, [*record.roster, *record.waiting], now):
            self._change(lambda found: None if found.roster else found.close(found.generation, why, [], spec))
            return 1
        if this_host()["boot"] in record.faulty_hosts:
            self._log.say("A GPU of this instance failed in an earlier attempt, so this node leaves the run.")
            return 1
        why = why_leave(spec, ledger, self._entry.number, now)
        is_over = not ledger.is_active(self._entry.number)
        if why or is_over or self._is_told_to_stop or from_host(spot_host.NOTICE) is not None:
            self._log.say(f"This node leaves the run. {why.message if why else 'Its instance is being stopped.'}")
            return RETRY_EXIT_CODE
        return None

    def _rendezvous(self, me: Member, served: int, ledger: Ledger) -> Membership:
        spec, store = self._spec, self._store
        record = self._change(
            lambda found: found.rendezvous(
                me, served, spec, ledger, time.time(), lambda: newest_step(store), lambda: last_to_save(store)
            )
        )
        ready = sum(ledger.is_active(each.job) for each in record.waiting)
        waiting = f"Waiting for more nodes: {ready} of at least {spec.min_nodes} are ready."
        is_short = not record.roster and ready < (spec.min_nodes or 1)
        if is_short and time.time() > me.joined + spec.gather_seconds and waiting != self._said:
            self._log.say(waiting)
            self._said = waiting
        return record

    def _serve(self, record: Membership, node: int) -> None:
        """Have a part in one generation, and close it if its main node cannot."""
        generation, spec = record.generation, self._spec
        code = self._run_process(record, node)
        kill_descendants()
        if node == 0 and code not in (0, REPLACED_EXIT_CODE):  # This changes nothing if it closed it before it exited.
            is_lost = code < 0 or code == RETRY_EXIT_CODE
            kind = FailureKind.LOST if is_lost else FailureKind.TRANSPORT
            failure = Failure(kind, f"The main node's launcher {how_it_ended(code)}.", 0)
            self._change(lambda found: found.close(generation, failure, [], spec))
        elif code == elastic_attempt.MAIN_IS_GONE_EXIT_CODE:
            self._change(
                lambda found: found.close(
                    generation, Failure(FailureKind.LOST, "The main node was lost.", 0), [0], spec
                )
            )

    def _run_process(self, record: Membership, node: int) -> int:
        spec, own, main, size = self._spec, self._flags, record.roster[0], len(record.roster)
        with contextlib.ExitStack() as closing:
            output = None
            if isinstance(self._store, FolderStore):
                path = self._store.folder / log_name(record.generation, node)
                path.parent.mkdir(parents=True, exist_ok=True)
                output = closing.enter_context(path.open("ab"))
            flags = {
                "node": node,
                "attempt": record.generation,
                "main": main.address,
                "port": main.port,
                "size": size,
                "entry": self._entry.number,
                "place": self._place,
                "sockets": own.sockets,
                "nodes-here": 1 if spec.on_batch else size,
            }
            command = [sys.executable, "-m", elastic_attempt.__name__, os.fspath(own.spec), "--watch-stdin"]
            command += [f"--{name}={value}" for name, value in flags.items()]
            # It inherits the locks by which a run on this machine is known to be running.
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, close_fds=False
            )
            with self._process as process:
                if self._is_told_to_stop:
                    process.terminate()
                return process.wait()


def _run(node: NodeProcess) -> int:
    place = claim_place(node.spec, node.flags.scratch, node.flags.node)
    code = ElasticAgent(node, place).run()
    shutil.rmtree(place.resolve(), ignore_errors=True)
    return code


if __name__ == "__main__":
    run_process(flag_parser(), _run)
