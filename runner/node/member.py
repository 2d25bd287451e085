"""One node of an elastic run. It keeps its container and its data, and has a part in one generation after another.

Each part is a process of its own, which is the same program as a node of a plain run's attempt.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..contract import spot_host
from ..contract.bootstrap import RETRY_EXIT_CODE
from ..contract.checkpoints import newest_step
from ..contract.failures import Failure, how_it_ended
from ..contract.ledger import Ledger
from ..contract.membership import Member, Membership
from ..contract.node_signs import NodeSign
from ..contract.ports import free_port
from ..contract.processes import kill_descendants
from ..contract.run_folder import log_name
from ..contract.spec import Spec
from ..contract.stores import FolderStore, Store, is_transient
from ..contract.threads import in_background
from .admission import admitted
from .guard import REPLACED_EXIT_CODE, look_seconds, why_end, why_leave
from .host import from_host, this_host
from .inputs import StagedInputs
from .interfaces import outward_address
from .log import Log
from .supervisor import staging_failure

MAIN_IS_GONE_EXIT_CODE = 4
_NOTICE_SECONDS = 150


@dataclass(frozen=True)
class MemberOptions:
    spec_path: Path
    job_id: str
    address: str  # Where the others reach this node. Empty means its first interface.
    scratch: str | None
    sockets: str


class MemberNode:
    def __init__(self, spec: Spec, store: Store, options: MemberOptions) -> None:
        self._spec, self._store, self._options, self._log = spec, store, options, Log()
        self._started = time.time()
        self._is_told_to_stop = False
        self._part: subprocess.Popen[bytes] | None = None
        self._entry = admitted(spec, store, options.job_id)
        self._kept = Path(tempfile.mkdtemp(prefix=f"job-{self._entry.number}-", dir=options.scratch))
        self._said = ""

    def interrupt(self) -> None:
        """This is safe to call in a signal handler."""
        self._is_told_to_stop = True
        if part := self._part:
            part.terminate()

    def run(self) -> int:
        """Returns the job's exit code. The controller replaces one that asks for a retry without counting a fault."""
        in_background(self._give_signs)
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
                record = self._take_turn(me, served, ledger)
                if record.generation != served and (node := record.node_of(me.job)) is not None:
                    served = record.generation
                    self._serve(record, node)
                    me = self._as_member()
                    continue
            except Exception as error:
                if not is_transient(error):
                    raise
            time.sleep(look_seconds(self._store))

    def _as_member(self) -> Member:
        address = self._options.address or outward_address()
        return Member(self._entry.number, self._entry.slot, address, free_port(), self._started, time.time())

    def _give_signs(self) -> None:
        while True:
            with contextlib.suppress(Exception):  # The next one will do.
                NodeSign(time.time(), from_host(spot_host.INSTANCE_TYPE)).save(self._store, self._entry.number)
            time.sleep(self._spec.timeouts.record)

    def _stage(self) -> bool:
        """Fetch the inputs before joining, so that the others train meanwhile. Says whether the node can go on."""
        errors = []

        def fetch() -> None:
            try:
                StagedInputs(self._spec, self._entry.slot, self._kept, self._log).fetch()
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
        """If this node is to leave now."""
        spec, now = self._spec, time.time()
        if record.verdict:
            return 1 if record.verdict.failure else 0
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

    def _take_turn(self, me: Member, served: int, ledger: Ledger) -> Membership:
        spec, store = self._spec, self._store
        record = self._change(
            lambda found: found.take_turn(me, served, spec, ledger, time.time(), lambda: newest_step(store))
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
        code = self._run_part(record, node)
        kill_descendants()
        if node == 0 and code not in (0, REPLACED_EXIT_CODE):  # This changes nothing if it closed it before it exited.
            is_lost = code < 0 or code == RETRY_EXIT_CODE
            failure = Failure("lost" if is_lost else "transport", f"The main node's launcher {how_it_ended(code)}.", 0)
            self._change(lambda found: found.close(generation, failure, [], spec))
        elif code == MAIN_IS_GONE_EXIT_CODE:
            self._change(
                lambda found: found.close(generation, Failure("lost", "The main node was lost.", 0), [0], spec)
            )

    def _run_part(self, record: Membership, node: int) -> int:
        spec, options, main, size = self._spec, self._options, record.roster[0], len(record.roster)
        with contextlib.ExitStack() as closing:
            output, scratch = None, options.scratch
            if isinstance(self._store, FolderStore):
                path = self._store.folder / log_name(record.generation, node)
                path.parent.mkdir(parents=True, exist_ok=True)
                output = closing.enter_context(path.open("ab"))
            else:  # Whatever it leaves would only fill the disk.
                scratch = closing.enter_context(tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True))
            flags = {
                "node": node,
                "attempt": record.generation,
                "main": main.address,
                "port": main.port,
                "size": size,
                "entry": self._entry.number,
                "kept": self._kept,
                "scratch": scratch,
                "sockets": options.sockets,
                "nodes-here": 1 if spec.on_batch else size,
            }
            command = [sys.executable, "-m", spec.module, os.fspath(options.spec_path), "--watch-stdin"]
            command += [f"--{name}={value}" for name, value in flags.items()]
            # It inherits the locks by which a run on this machine is known to be running.
            self._part = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output, close_fds=False)
            with self._part as part:
                if self._is_told_to_stop:
                    part.terminate()
                return part.wait()
