"""Whom to blame, and what is left of a run's limits."""

import queue
from types import SimpleNamespace

import pytest

from rankyard.runner.contract.control.ledger import JobEntry, Ledger
from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.contract.records import as_values
from rankyard.runner.contract.run.attempts import Attempt
from rankyard.runner.contract.run.usage import GpuReading, Sample
from rankyard.runner.contract.storage.stores import FolderStore
from rankyard.runner.contract.system.threads import in_background
from rankyard.runner.node.cluster.fencing import watch, why_stop
from rankyard.runner.node.logs.diagnosis import RankExit, first_failure
from rankyard.runner.node.logs.log import Log
from rankyard.runner.node.main.usage import Monitor

ECHO = "RuntimeError: [/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:534] Connection closed by peer"


@pytest.mark.parametrize(
    ("lines", "kind", "retried"),
    [
        (["ValueError: bad"], "program", False),
        (["ncclSystemError: in an earlier warning", "KeyError: 'x'"], "program", False),
        (["torch.OutOfMemoryError: CUDA out of memory."], "memory", False),
        (["OSError: [Errno 28] No space left on device"], "disk", False),
        (["NVRM: Xid (PCI:0000:00:1e): 79, GPU has fallen off the bus."], "gpu", True),
        (["torch.distributed.DistBackendError: NCCL error", "ncclRemoteError: a call failed"], "transport", True),
        ([ECHO], "transport", True),
    ],
)
def test_a_ranks_last_words_decide_the_retry(lines, kind, retried):
    failure = first_failure([RankExit(5, 1, 0, lines)], ranks_per_node=2)
    assert (failure.kind, failure.worth_a_retry, failure.node) == (kind, retried, 2)


def test_the_first_failure_of_its_own_is_blamed():
    exits = [RankExit(0, 1, 1.0, [ECHO]), RankExit(2, 1, 3.0, ["later"]), RankExit(1, -9, 2.0, [], True)]
    assert (first_failure(exits, 1).rank, first_failure(exits, 1).kind) == (1, "memory")


def test_a_rank_that_left_early_is_an_error_in_the_program():
    failure = first_failure([RankExit(1, 0, 1.0, []), RankExit(0, 1, 2.0, [ECHO])], 1)
    assert not failure.worth_a_retry and "waiting for rank 1" in failure.message


@pytest.mark.parametrize(
    ("limits", "seconds", "kind"), [({"timeout": 1000}, 790, "timeout"), ({"max_cost": 1000}, 760, "cost")]
)
def test_with_no_controller_limits_count_earlier_attempts_and_keep_time_to_save(limits, seconds, kind):
    def why(running_for):
        entry = JobEntry(1, 0, "gpu", 1, first_attempt=1, claimed=0, price=3600)
        earlier = [Attempt(1, 0, 100, ended=100), Attempt(2, 500, 600)]  # The second was lost after its last record.
        entry.add_attempts([*earlier, Attempt(3, 900, 900)], running=3)
        return why_stop(Spec("run", ["p"], 1, 1, "", "", **limits), Ledger(1, [], [entry]), None, 1, 900 + running_for)

    assert why(seconds - 1) is None and why(seconds + 1).kind == kind


def test_a_main_node_that_cannot_count_its_limits_ends_the_attempt(tmp_path):
    told = []
    with pytest.raises(ZeroDivisionError):
        watch(FolderStore(tmp_path), lambda: 1 / 0, told.append)
    assert "can no longer keep the run's limits" in told[0].message


def test_idle_timeout_holds_while_the_store_is_out_of_reach():
    def fail(*_):
        raise OSError("no route")

    spec, told = Spec("run", ["p"], 1, 1, "", "", idle_timeout=1), queue.SimpleQueue()
    monitor = Monitor(spec, 1, SimpleNamespace(read=fail, write=fail), Log())
    sample = as_values(Sample(gpus=[GpuReading(0, use=0)], silent_seconds=0))
    for arrived in (10, 20):
        monitor._samples.put(({"node": 0, "sample": sample}, arrived))
    in_background(monitor.run, told.put)
    assert told.get(timeout=10).kind == "idle"
