"""Asks a run's main node for the ranks' Python tracebacks, and waits for them."""

import os
import time

from ..contract.run.tracebacks import ANSWER_SECONDS, Traceback, read_answer
from ..contract.storage.stores import FolderStore, Store
from ..errors import RankyardError

_PATIENCE_SECONDS = ANSWER_SECONDS + 20


def ask_for_tracebacks(store: Store, requests: Store, name: str, run_id: str) -> list[Traceback]:
    """`name` is that of the request in `requests`."""
    before, deadline = read_answer(store).request, time.monotonic() + _PATIENCE_SECONDS
    requests.write(name, os.urandom(8).hex().encode())
    # Any new answer will do, as a teammate's request may have taken the place of ours.
    while (answer := read_answer(store)).request == before:
        if time.monotonic() > deadline:
            raise RankyardError(
                f"The main node of run {run_id} did not answer within {_PATIENCE_SECONDS} s. It may have ended or "
                f"frozen. See: rankyard status {run_id}"
            )
        time.sleep(0.1 if isinstance(store, FolderStore) else 1)
    return answer.tracebacks
