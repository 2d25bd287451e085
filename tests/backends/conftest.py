import uuid

import pytest

from rankyard.runner.contract.job.timeouts import SCALE_VARIABLE
from tests.support.jobs import marked_processes
from tests.support.rig import wait_until


@pytest.fixture
def mark(monkeypatch):
    """For a test of faults. Every process of its runs inherits the mark, and none may outlive them."""
    monkeypatch.setenv(SCALE_VARIABLE, "0.4")
    monkeypatch.setenv("TEST_MARK", value := uuid.uuid4().hex)
    yield value
    try:
        wait_until(lambda: not marked_processes(value), 20, "the end of every process")
    finally:
        for process in marked_processes(value):
            process.kill()
