"""What only the main node does around an attempt: keep the run's limits, write its record, and ask for a retry."""

import contextlib
import socket
import threading
import time
from dataclasses import replace

from ..contract.attempts import Attempt, read_attempts
from ..contract.checkpoints import newest_step
from ..contract.failures import Failure
from ..contract.spec import RETRY_EXIT_CODE, Spec
from ..contract.stores import Store
from ..contract.threads import in_background
from .coordinator import Coordinator, Limit
from .log import Log

_RECORD_SECONDS = 10
_SAVING_SECONDS = 30  # Kept back from the cost limit, for the last checkpoint and its upload.


def remaining(spec: Spec, earlier: list[Attempt]) -> Limit | None:
    """The nearer of the run's limits on time and cost, after the earlier attempts."""
    # A lost main node ran on after its last record.
    used = sum(attempt.seconds + (0 if attempt.ended else _RECORD_SECONDS) for attempt in earlier)
    limits = []
    if spec.timeout:
        message = f"The run reached its timeout of {spec.timeout} s. Continue it with --resume, or raise timeout."
        limits.append(Limit(spec.timeout - used, Failure("timeout", message)))
    if spec.paid_seconds:
        message = "The run reached its cost limit. Continue it with --resume and another --max-cost."
        saving = min(_SAVING_SECONDS, spec.paid_seconds / 2)
        limits.append(Limit(spec.paid_seconds - saving - used, Failure("cost", message)))
    return min(limits, key=lambda limit: limit.seconds, default=None)


class MainNode:
    def __init__(self, spec: Spec, attempt: int, store: Store, log: Log) -> None:
        self._spec, self._store, self._log = spec, store, log
        self._earlier = [each for each in read_attempts(store) if spec.first_attempt <= each.attempt < attempt]
        self._record = Attempt(attempt, time.time(), time.time(), first_step=newest_step(store))
        self._saving = threading.Lock()
        self._save()
        self.coordinator = Coordinator(spec, log, remaining(spec, self._earlier))

    def connect_own_node(self) -> socket.socket:
        """A connection for this node's own supervisor, which joins like any other."""
        ours, theirs = socket.socketpair()
        self.coordinator.add(0, ours, "127.0.0.1", "127.0.0.1")
        return theirs

    def run(self) -> int:
        """Run the attempt and record it. Returns the node's exit code, which is all that Batch sees."""
        in_background(self._keep_record_fresh)
        failure = self.coordinator.run(self._note_launch)
        retry = bool(failure and failure.worth_a_retry)
        if failure and retry and self._made_no_progress_twice():
            note = "Two attempts in a row added no checkpoint, so there will be no more."
            failure, retry = replace(failure, message=f"{failure.message} {note}"), False
        state = "succeeded"
        if failure:
            state = "cancelled" if failure.kind == "cancelled" else "failed"
        with self._saving:
            self._record = replace(self._record, state=state, failure=failure, ended=time.time())
        self._log.say(f"Attempt {self._record.attempt} {state}. {failure.message if failure else ''}".strip())
        try:
            self._save()
        except Exception as error:
            self._log.say(f"The attempt's record could not be stored: {error}")
            return RETRY_EXIT_CODE if retry else 1
        if retry:
            return RETRY_EXIT_CODE
        return 1 if failure else 0

    def _made_no_progress_twice(self) -> bool:
        with contextlib.suppress(Exception):  # If the store cannot be reached, another attempt may yet reach it.
            return bool(self._earlier) and newest_step(self._store) == self._earlier[-1].first_step
        return False

    def _note_launch(self) -> None:
        self._record.launched = time.time()
        in_background(self._try_to_save)

    def _save(self) -> None:
        with self._saving:
            self._record.updated = self._record.ended or time.time()
            self._record.save(self._store)

    def _keep_record_fresh(self) -> None:
        while not self._record.ended:
            time.sleep(_RECORD_SECONDS)
            self._try_to_save()

    def _try_to_save(self) -> None:
        with contextlib.suppress(Exception):  # The next one will do.
            self._save()
