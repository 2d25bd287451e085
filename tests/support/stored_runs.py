"""Runs that are over, written straight into a store."""

import json
import time

from rankyard.runner.contract.run.attempts import Attempt
from rankyard.runner.contract.run.record import RunRecord
from rankyard.runner.contract.storage.stores import FolderStore
from rankyard.runner.runs.remembered import remember


def stored_run(folder, files=None, command=("python3", "p.py"), **attempt):
    """A local run whose id is its folder's name, and which this machine remembers. Values not in bytes become JSON."""
    store, now = FolderStore(folder), time.time()
    job = {"command": list(command), "queue_timeout": 3600}
    record = RunRecord(id=folder.name, job=job, backend="local", submitter="me", created=now, nodes=1, ranks_per_node=1)
    store.write("run.json", record.to_json())
    Attempt(1, now, now, **{"ended": now, "state": "succeeded"} | attempt).save(store)
    for name, content in (files or {}).items():
        store.write(name, content if isinstance(content, bytes) else json.dumps(content).encode())
    remember(record, str(folder), None)
    return folder
