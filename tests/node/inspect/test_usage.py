"""From samples to the run's record, and from that to what is said about waste. Time is made up, so hours are quick."""

import json
import time
from unittest.mock import Mock

import pytest

from rankyard.runner.api import GpuReading, Progress, Sample, Status, open_run
from rankyard.runner.cli.output.readings import reading_lines
from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.contract.metrics.rank_times import RankTime
from rankyard.runner.contract.records import dump
from rankyard.runner.contract.run.usage import MOST_POINTS, UsageRecord
from rankyard.runner.node.main.usage import UsageTally
from rankyard.runner.runs.waste import find_waste
from tests.support.commands import rankyard_here
from tests.support.stored_runs import stored_run

GIB = 1 << 30
MARKUP = "<script>alert(1)</script>\x1b[2J"


def sample(*uses, **changes):
    gpus = [use if isinstance(use, GpuReading) else GpuReading(index, use=use) for index, use in enumerate(uses)]
    usual = {"cpu": 50, "disk_free": 100 * GIB, "disk_total": 200 * GIB, "silent_seconds": 1}
    return Sample(gpus=gpus, **usual | changes)


def recorded(seconds, sample_of, nodes=2, earlier=None, attempt=1):
    """`sample_of` is given the node and the time, every 10 s."""
    spec = Spec("run", ["p"], nodes, 2, store="", key="", gpus_per_node=len(sample_of(0, 0).gpus))
    tally = UsageTally(spec, attempt, earlier or UsageRecord(), 0)
    for moment in range(0, seconds + 1, 10):
        for node in range(nodes):
            tally.add(node, sample_of(node, moment), moment)
        tally.close_round(moment)
    tally.record.updated = time.time()
    return tally.record


def waste(record, is_live=False, cost=None):
    return find_waste(record, [], cost, is_live=is_live)


def test_the_record_stays_bounded_over_days_and_attempts_and_keeps_a_spike():
    first = recorded(3 * 3600, lambda node, at: sample(90, cpu=99 if (node, at) == (1, 5000) else 10))
    size = len(dump(first))
    record = recorded(86400, lambda node, at: sample(90, cpu=10), earlier=first, attempt=2)
    points = record.history.points
    assert MOST_POINTS / 2 <= len(points) <= MOST_POINTS and len(dump(record)) < 2 * size < 200_000
    assert record.totals.seconds == pytest.approx(27 * 3600) == pytest.approx(points[-1].start, rel=0.01)
    (spike,) = (point for point in points if point.figures["cpu"].high == 99)
    assert spike.start <= 5000 < spike.start + record.history.width and spike.figures["cpu"].mean < 11


@pytest.mark.parametrize(
    ("at_500", "idle"),
    [
        (sample(0, 0), 600),
        (sample(0, 1), 90),
        (sample(0, None), 90),
        (sample(), 90),
        (sample(0, gpu_problem="one is lost"), 90),
        (sample(0, 0, silent_seconds=None), 90),
    ],
)
def test_the_run_is_idle_only_while_every_gpu_of_every_node_is_known_to_be(at_500, idle):
    record = recorded(600, lambda node, at: at_500 if (node, at) == (1, 500) else sample(0, 0))
    assert record.idle_seconds == pytest.approx(idle)


def test_a_node_that_falls_silent_adds_no_idle_time():
    tally = UsageTally(Spec("run", ["p"], 2, 1, store="", key="", gpus_per_node=1), 1, UsageRecord(), 0)
    for node, moment in ((0, 1), (1, 2), (1, 12), (0, 11), (0, 500)):
        tally.add(node, sample(0), moment)
    assert tally.record.idle_seconds == 10


@pytest.mark.parametrize(
    "record",
    [
        recorded(3600, lambda node, at: sample(*[0 if at < 200 else 95] * 2)),
        recorded(100, lambda node, at: sample(0, 0)),
        recorded(3600, lambda node, at: sample(None, None)),
        recorded(3600, lambda node, at: sample(0, 0, silent_seconds=None)),
        recorded(3600, lambda node, at: sample(disk_free=20 * GIB, disk_total=1000 * GIB)),
    ],
    ids=["a slow start", "a short run", "no readings", "staging", "a large disk that is mostly full"],
)
def test_what_is_no_waste(record):
    assert waste(record) == []


def test_idle_gpus_are_priced_and_those_never_used_are_named():
    (found,) = waste(recorded(3600, lambda node, at: sample(96, 0)), cost=8)
    assert (found.kind, found.dollars) == ("idle_gpus", pytest.approx(4))
    assert (
        "idle for 50% of the time that the ranks ran, which cost about $4.00. Their mean use was 48%" in found.message
    )
    assert "Never used: GPU 1 of node 0, GPU 1 of node 1." in found.message
    assert "mean use was 10%" in waste(recorded(3600, lambda node, at: sample(10, 10)))[0].message
    assert "None was seen at work" in waste(recorded(3600, lambda node, at: sample(0, 0)))[0].message
    stopped = recorded(3600, lambda node, at: sample(*[95 if at < 3300 else 0] * 2))
    assert waste(stopped, is_live=True)[0].message.startswith("No GPU has done anything for 5m.") and not waste(stopped)


def test_nodes_that_mostly_wait_for_each_other_are_too_many():
    def waiting(seconds):
        return lambda node, at: sample(rank_times=[RankTime(node, 0, 1000 - seconds, seconds, optimizer_seconds=100)])

    (found,) = waste(recorded(1000, waiting(600)), cost=10)  # One node would take 2 * 300 + 100 s.
    assert (found.kind, found.dollars) == ("too_many_nodes", pytest.approx(6.5))
    assert "about 0.7 times as long, for 35% of the cost" in found.message
    assert not waste(recorded(1000, waiting(100)), cost=10)


def test_a_slow_rank_is_found_from_the_ranks_times_or_else_from_their_gpus():
    def timed(node, at):
        return sample(rank_times=[RankTime(node, *((300, 600, 100) if node == 2 else (0, 600, 400)))])

    (found,) = waste(recorded(1000, timed, nodes=3), cost=10)
    assert found.message.startswith("Rank 2 kept the others waiting for 5m of 16m40s, which cost about $3.00.")
    assert found.kind == "slow_rank" and "waiting for data" in found.message
    # One that has only reported later is not slower.
    assert not waste(recorded(10, lambda node, at: sample(rank_times=[RankTime(node, 0, 100 + 50 * node, 0)])))
    (found,) = waste(recorded(600, lambda node, at: sample(99, 55 if node else 98)))
    assert found.message.startswith("GPU 1 of node 1 was 55% busy, against 99%") and "probably" in found.message
    (found,) = waste(recorded(600, lambda node, at: sample(99, GpuReading(1, use=99, is_throttled=node == 0))))
    assert "Heat or the power supply slowed GPU 1 of node 0," in found.message


def test_a_disk_is_about_to_fill_unless_the_run_ends_first():
    def filling(seconds_left):
        progress = Progress(1, 9, seconds_left)
        return recorded(10, lambda node, at: sample(disk_full_in=600) if node else sample(progress=progress))

    (found,) = waste(filling(7200), is_live=True)
    assert found.kind == "disk" and "node 1 has only 100 GiB free, and at this pace is full in 10m." in found.message
    assert not waste(filling(60), is_live=True) and not waste(filling(7200))
    assert (
        "node 0 had only 1 GiB free. 1 more" in waste(recorded(10, lambda node, at: sample(disk_free=GIB)))[0].message
    )


def test_a_large_runs_table_keeps_the_gpus_in_trouble_and_says_what_it_leaves_out(tmp_path):
    def of(node, at):
        return sample(*[99] * 7, GpuReading(7, use=100, fault=MARKUP if node == 19 else ""))

    record = recorded(0, of, nodes=20)
    record.updated -= 600
    run = open_run(str(stored_run(tmp_path / "large", {"rankyard-usage.json": dump(record)})))
    text = "\n".join(reading_lines(run.usage(Status("running", attempt=1)), time.time()))
    assert "and 4 more nodes" in text and "and 144 more GPUs" in text and "These readings are old" in text
    assert r"<script>alert(1)</script>\x1b[2J" in text
    assert reading_lines(run.usage(Status("running", attempt=2)), time.time()) == []


def test_the_verdict_status_and_the_report_all_tell_of_waste(tmp_path, show):
    def of(node, at):
        lost = GpuReading(1, fault=MARKUP) if at > 3000 else GpuReading(1, use=0, temperature=40, ecc_errors=0)
        return sample(None if 1000 < at < 1500 else 80, lost, memory=(4 + node) * GIB, received=3e6, sent=0)

    times = {"ranks": [{"rank": rank, "compute_seconds": 100 + 100 * rank} for rank in (0, 1)]}
    files = {"rankyard-usage.json": dump(recorded(3600, of)), "summary.json": times}
    folder, other = stored_run(tmp_path / "wasteful", files), stored_run(tmp_path / "earlier")
    for text in (rankyard_here("wait", folder).stderr, rankyard_here("status", folder).stdout):
        assert "waste: The GPUs were idle for" in text and "waste: Rank 1 kept the others waiting for 1m40s" in text
        assert "note: GPU 1 of node 0 reported a fault: <script>" in text and "\x1b" not in text
    for command in ("wait", "status", "report"):
        result = json.loads(rankyard_here(command, folder, "--json").stdout)
        usage = result["runs"][0]["usage"] if command == "report" else result["usage"]
        assert [each["kind"] for each in usage["waste"]] == ["idle_gpus", "slow_rank"]
    assert rankyard_here("report", other, folder, "--output", tmp_path / "report.html").returncode == 0
    page = show(tmp_path / "report.html", width=400)
    titles = [title.removesuffix(" by minute") for title in page.locator("#usage h2").all_inner_texts()]
    assert titles[:5] == ["GPU use, %", "GPU temperature, °C", "CPU, %", "Memory, GiB", "Free disk, GiB"]
    assert titles[5:] == ["Network in, MiB/s", "Network out, B/s"]
    assert page.locator("#usage .serie-1 .line").count() > 7 and page.locator("#usage .serie-0").count() == 0
    assert "Waste in wasteful" in page.locator(".waste").inner_text()
    assert "<script>alert(1)</script>" in page.locator("#gpus").inner_text()


@pytest.mark.parametrize(
    "content",
    [
        b"{",
        b"[]",
        {"format": 1, "nodes": [{"node": 0, "time": 0, "sample": {"cpu": "high"}}]},
        {"format": 1, "nodes": [None]},
        b'{"format": 1, "totals": {"gpu_seconds": NaN}}',
        {"format": 1, "history": {"points": [{"start": 0, "figures": []}]}},
    ],
)
def test_a_damaged_record_is_named_and_hides_nothing_else(tmp_path, content):
    folder = stored_run(tmp_path / "damaged", {"rankyard-usage.json": content})
    for arguments in (["status"], ["wait"], ["report", "--output", tmp_path / "page.html"]):
        done = rankyard_here(*arguments, folder)
        assert done.returncode == 0 and "rankyard-usage.json is damaged" in done.stdout + done.stderr


def test_readings_that_cannot_be_had_do_not_change_the_verdict(tmp_path, monkeypatch):
    folder = stored_run(tmp_path / "later", {"rankyard-usage.json": {"format": 2}})
    done = rankyard_here("wait", folder)
    assert done.returncode == 0 and "has format 2" in done.stderr
    monkeypatch.setattr("rankyard.runner.runs.run.read_usage", Mock(side_effect=OSError("the network is down")))
    done = rankyard_here("wait", folder)
    assert done.returncode == 0 and "could not be read: the network is down" in done.stderr
