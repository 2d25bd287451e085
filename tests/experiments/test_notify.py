"""A message is sent once, and again only when it certainly did not arrive."""

import pytest

from rankyard.runner.api import Job, RankyardError
from rankyard.runner.backends.local.sweep import TrialsInFolder
from rankyard.runner.contract.control.ledger import Outcome
from rankyard.runner.contract.control.notifications import Deliveries
from rankyard.runner.contract.control.sweeps import SweepRecord, TrialEntry
from rankyard.runner.contract.metrics.score import Metric
from rankyard.runner.contract.records import dump
from rankyard.runner.contract.run.failures import Failure
from rankyard.runner.contract.storage.stores import FolderStore
from rankyard.runner.contract.system.ports import reserve_port
from rankyard.runner.contract.system.threads import in_parallel
from rankyard.runner.controller.notify import Notification, deliver, post
from rankyard.runner.controller.sweeps import reconcile_sweep
from tests.support.commands import rankyard_here
from tests.support.stored_runs import stored_run


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path)


def tell(store, address, passes=8, cause="It raised."):
    message = Notification.of_run("r", store, Outcome(1, Failure("program", cause)), Metric("loss", 0.25), 1.5)
    return [deliver(store, ["hook"], lambda _: post(address, message), pause=0) for _ in range(passes)]


def test_passes_that_race_send_one_message_with_the_verdict_cause_metric_and_cost(store, webhook):
    in_parallel(lambda _: tell(store, webhook.url + "\n", cause="<!channel> & so on"), range(8))
    (message,) = webhook.received
    assert message["text"].splitlines() == [
        "Run r failed. &lt;!channel&gt; &amp; so on",
        "Metric: loss 0.25",
        "Estimated cost: $1.50",
        f"Files: {store.address}",
    ]
    assert (message["state"], message["cost"], message["metric"]) == (
        "failed",
        1.5,
        {"name": "loss", "value": 0.25, "ranks": None},
    )
    assert Deliveries.require(store).warnings == []


@pytest.mark.parametrize(
    ("replies", "sent", "warning"),
    [
        ([429, 503], 3, None),
        ([503] * 9, 5, "answered 503"),
        ([500], 1, "answered 500"),
        ([404], 1, "answered 404"),
        ([302], 1, "answered 302"),
        ([None], 1, "may or may not have arrived"),
    ],
)
def test_only_a_message_that_was_turned_away_is_sent_again(store, webhook, replies, sent, warning):
    webhook.replies = list(replies)
    assert tell(store, webhook.url)[-1] and len(webhook.received) == sent
    assert [warning in each for each in Deliveries.require(store).warnings] == ([True] if warning else [])


@pytest.mark.parametrize("address", ["hush-hush", "file:///hush-hush", "http://127.0.0.1:{port}/hush-hush"])
def test_no_error_repeats_the_address(store, address):
    assert tell(store, address.format(port=reserve_port()))[-1]
    assert Deliveries.require(store).warnings and b"hush" not in store.read(Deliveries.NAME)


def test_after_a_crash_it_is_sent_once_the_claim_has_expired(store):
    def crash(_):
        raise SystemExit

    with pytest.raises(SystemExit):
        deliver(store, ["hook"], crash, pause=0, clock=lambda: 0)
    sent = []
    assert not deliver(store, ["hook"], sent.append, pause=0, clock=lambda: 1) and not sent
    assert deliver(store, ["hook"], sent.append, pause=0, clock=lambda: 3600) and sent == ["hook"]


def test_an_address_in_a_job_is_refused_without_being_shown():
    with pytest.raises(RankyardError, match="is a secret") as refusal:
        Job(command=["true"]).replace(notify="https://hooks.example.com/hush-hush")
    assert "hush" not in str(refusal.value)


def test_a_runs_warnings_reach_its_message_its_sweep_and_the_list(tmp_path):
    store = FolderStore(stored_run(tmp_path / "run-1", warnings=["big.bin is not stored."]))
    assert "warning: big.bin is not stored." in Notification.of_run("run-1", store, Outcome(1), None, None).text

    sweep = SweepRecord("s", "local", "me", 0, [TrialEntry("run-1", {}, is_admitted=True)], 1, is_submitted=True)
    FolderStore(tmp_path).write(SweepRecord.NAME, dump(sweep))
    sweep = reconcile_sweep(FolderStore(tmp_path), TrialsInFolder(str(tmp_path)), 0)
    assert Notification.of_sweep(sweep, store).warnings == ["run-1: big.bin is not stored."]
    assert "warning: run-1: big.bin is not stored." in rankyard_here("status", tmp_path).stdout

    heading, row = rankyard_here("jobs", "--name=run-1").stdout.splitlines()
    assert (heading.split()[-1], row.split()[-1]) == ("WARNINGS", "1")
