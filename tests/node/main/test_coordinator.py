"""The coordinator's decisions, at the real timeouts. Its nodes are scripted, and its clock moves only as it waits."""

import heapq
import itertools
import signal

import pytest

from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.contract.job.timeouts import SCALE_VARIABLE, Timeouts, requested_scale
from rankyard.runner.contract.run.failures import Failure
from rankyard.runner.errors import RankyardError
from rankyard.runner.node.logs.diagnosis import RankExit
from rankyard.runner.node.logs.log import Log
from rankyard.runner.node.main.coordinator import Coordinator

PEER_ERROR = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer"


class Node:
    """Stands for the link to a supervisor, which answers at once unless it is silent or its upload hangs."""

    def __init__(self, cluster, index):
        self.cluster, self.index, self.told = cluster, index, {}
        self.is_silent = self.upload_hangs = False

    def listen(self, deliver):
        self.reply("host", boot=f"boot-{self.index}", instance=f"i-{self.index}")
        self.reply("staged", socket="", ports=[1, 2], shared={"has_files": False})

    def reply(self, kind, **fields):
        if not self.is_silent:
            self.cluster.put({"type": kind, "node": self.index, **fields})

    def send(self, kind, **fields):
        self.told[kind] = fields | {"at": self.cluster.now()}
        if kind == "prepare":
            self.reply("ready")
        elif kind == "mpirun":
            for node in self.cluster.nodes:
                node.reply("rank_started")
        elif kind == "stop":
            self.reply("stopped")
            if not self.upload_hangs:
                self.reply("finished", failure=None, account={})
        elif kind == "give_up" and self.upload_hangs:
            self.reply("finished", failure=vars(Failure("upload", "big.bin is not stored.", self.index)), account={})


class Cluster:
    def __init__(self, nodes=2, joining=None, faulty_hosts=(), **settings):
        self._time, self._due, self._order = 0.0, [], itertools.count()
        spec = Spec("run", ["p"], nodes, 1, store="", key="", **settings)
        self.coordinator = Coordinator(spec, Log(), faulty_hosts, events=self)
        self.nodes = [Node(self, index) for index in range(nodes)]
        for node in self.nodes[:joining]:
            self.coordinator.add(node.index, node, f"10.0.0.{node.index}", "10.0.0.0")

    def now(self):
        return self._time

    def put(self, event, at=0):
        heapq.heappush(self._due, (max(at, self._time), next(self._order), event))

    def get(self, seconds):
        if not self._due or self._due[0][0] > self._time + seconds:
            self._time += seconds
            assert self._time < 10_000, "the coordinator waits for ever"
            return None
        self._time, _, event = heapq.heappop(self._due)
        return event() if callable(event) else event

    def at(self, time, kind, node=0, **fields):
        self.put({"type": kind, "node": node, **fields}, time)

    def exits(self, time, rank, code, *lines):
        self.at(time, "rank_exited", rank, exit=vars(RankExit(rank, code, time, list(lines))))

    def falls_silent(self, time, node):
        self.put(lambda: setattr(self.nodes[node], "is_silent", True), time)
        self.at(time + Timeouts().silence, "lost", node, how="it was silent")

    def run(self):
        return self.coordinator.run(on_join=lambda: None, on_launch=lambda: None)

    def stop(self):
        """When the ranks were told to stop, and with what grace."""
        told = self.nodes[0].told["stop"]
        return round(told["at"]), told["grace"]


def test_an_attempt_succeeds_once_every_rank_has():
    cluster = Cluster()
    cluster.exits(10, 0, 0)
    cluster.exits(70, 1, 0)
    assert (cluster.run(), cluster.stop(), cluster.coordinator.warnings) == (None, (70, 20), [])


def test_a_node_that_does_not_join_is_named():
    cluster = Cluster(nodes=3, joining=2, join_timeout=600)
    failure = cluster.run()
    assert (failure.kind, failure.node, cluster.stop()[0], cluster.coordinator.gone_nodes()) == ("join", 2, 600, {2})


def test_the_rank_that_really_failed_may_report_after_the_one_that_it_brought_down():
    cluster = Cluster()
    cluster.exits(10, 0, 1, PEER_ERROR)
    cluster.exits(14, 1, 3, "ValueError: the real cause")
    failure = cluster.run()
    assert (failure.kind, failure.rank, failure.exit_code, cluster.stop()) == ("program", 1, 3, (14, 5))


def test_it_is_not_waited_for_long():
    cluster = Cluster()
    cluster.exits(10, 0, 1, PEER_ERROR)
    assert (cluster.run().kind, cluster.stop()) == ("transport", (15, 5))


def test_a_silent_node_is_blamed_rather_than_the_rank_that_it_brought_down():
    cluster = Cluster()
    cluster.falls_silent(10, 1)
    cluster.exits(11, 0, 1, "TimeoutError: the other rank did not answer")
    failure = cluster.run()
    assert (failure.kind, failure.node, failure.worth_a_retry, round(cluster.now())) == ("lost", 1, True, 35)
    assert "Node 1 was lost" in cluster.coordinator.warnings[0]


def test_a_node_that_is_lost_before_its_last_upload_fails_an_attempt_whose_ranks_all_succeeded():
    cluster = Cluster()
    cluster.exits(10, 1, 0)
    cluster.falls_silent(11, 1)
    cluster.exits(12, 0, 0)
    assert cluster.run().kind == "lost"


def test_a_stall_is_counted_from_the_last_activity_of_any_node():
    cluster = Cluster(stall_timeout=100)
    cluster.at(90, "active", 0)
    cluster.at(180, "active", 1)
    assert (cluster.run().kind, cluster.stop()) == ("stall", (280, 5))
    assert cluster.nodes[1].told["stop"]["signal"] == signal.SIGABRT


@pytest.mark.parametrize(
    ("event", "fields", "kind", "grace", "given_up_after"),
    [
        ("cancel", {"reason": "Enough."}, "cancelled", 20, 600),
        ("drain", {"why": Failure("timeout", "")}, "timeout", 20, 90),
        ("drain", {"why": Failure("cost", "")}, "cost", 20, 90),
        ("interrupted", {}, "lost", 20, 26),
    ],
)
def test_a_last_upload_that_hangs_is_given_up_in_time_and_named(event, fields, kind, grace, given_up_after):
    cluster = Cluster()
    cluster.nodes[1].upload_hangs = True
    cluster.at(50, event, **fields)
    assert (cluster.run().kind, cluster.stop()) == (kind, (50, grace))
    assert round(cluster.now()) == 50 + given_up_after
    assert cluster.coordinator.warnings == ["big.bin is not stored."]


def test_the_last_upload_of_ranks_that_succeeded_is_given_up_when_the_money_has_run_out():
    cluster = Cluster()
    cluster.nodes[0].upload_hangs = True
    for rank in range(2):
        cluster.exits(10, rank, 0)
    cluster.at(300, "drain", why=Failure("cost", "Too dear."))
    assert (cluster.run().message, round(cluster.now())) == ("big.bin is not stored.", 390)


def test_a_spot_notice_gives_a_minute_to_save_and_exit_0_is_not_taken_for_the_end():
    cluster = Cluster()
    cluster.at(50, "notice", 1)
    for rank in range(2):
        cluster.exits(50, rank, 0)
    assert (cluster.run().kind, cluster.stop(), cluster.coordinator.gone_nodes()) == ("notice", (50, 60), {1})


def test_parameter_servers_are_stopped_soon_after_the_chief():
    cluster = Cluster(nodes=3, parameter_servers=1)
    cluster.exits(10, 0, 0)
    assert (cluster.run(), cluster.stop()) == (None, (15, 20))


def test_no_rank_starts_on_a_host_whose_gpu_failed_before():
    cluster = Cluster(faulty_hosts={"boot-1"})
    failure = cluster.run()
    assert failure.kind == "faulty_host" and "--instance-ids i-1" in failure.message
    assert "mpirun" not in cluster.nodes[0].told


def test_a_run_scales_its_timeouts_together():
    cluster = Cluster(timeout_scale=0.2)
    cluster.exits(10, 0, 1, PEER_ERROR)
    cluster.run()
    assert cluster.stop() == (11, 1)


@pytest.mark.parametrize("text", ["0", "2", "nan", "fast"])
def test_a_scale_that_would_break_them_is_refused(monkeypatch, text):
    monkeypatch.setenv(SCALE_VARIABLE, text)
    with pytest.raises(RankyardError, match="above 0 and at most 1"):
        requested_scale()


@pytest.mark.parametrize(("independent", "kind", "stopped"), [(False, "alone", 41), (True, None, 500)])
def test_a_second_node_with_a_rank_0_stops_the_run(independent, kind, stopped):
    cluster = Cluster(independent=independent)
    for node in range(2):
        cluster.at(40 + node, "leads", node)
        cluster.exits(500, node, 0)
    assert (getattr(cluster.run(), "kind", None), cluster.stop()[0]) == (kind, stopped)
