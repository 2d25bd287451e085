"""The queue side, against the emulator: no message is lost, and none is worked on twice without cause."""

import hashlib
import threading
import time

import boto3
import pytest

from rankyard.components.ecs.served_model import model_address
from rankyard.components.ecs.service_policies import results_prefix, task_statements
from rankyard.components.ecs.service_settings import ServiceSettings
from rankyard.components.iam.policies import Account
from rankyard.runner.contract.job import bootstrap
from rankyard.runner.errors import RankyardError
from rankyard.runner.serve import worker
from rankyard.runner.serve.loading import load
from tests.serve.models import upload
from tests.serve.running import VISIBILITY, working
from tests.support.iam import allows
from tests.support.rig import wait_until


def test_results_are_named_by_the_requests_id_or_else_the_messages(mailbox, batcher):
    mailbox.send({"inputs": ["card", "bank"], "id": "mine"})
    unnamed = mailbox.send({"inputs": "money"})
    with working(mailbox, batcher):
        wait_until(lambda: mailbox.count() == 0)
    found = {key: (result["id"], len(result["predictions"])) for key, result in mailbox.results().items()}
    assert found == {"results/mine.json": ("mine", 2), f"results/{unnamed}.json": (unnamed, 1)}


@pytest.mark.slow
def test_an_invalid_request_gets_an_error_at_once_and_only_one_that_fails_is_a_dead_letter(mailbox, batcher):
    invalid = ["not JSON", {"inputs": "a", "id": "../../stack/x"}, {"inputs": [], "id": "empty"}]
    for body in (*invalid, {"inputs": "poison"}, {"inputs": "a", "id": "ok"}):
        mailbox.send(body)
    with working(mailbox, batcher):
        wait_until(lambda: mailbox.count(mailbox.dead) == 1)
    results = mailbox.results()
    assert (mailbox.count(), len(results), sum("error" in each for each in results.values())) == (0, 4, 3)
    assert "predictions" in results["results/ok.json"] and "inputs" in results["results/empty.json"]["error"]
    assert all(key.startswith("results/") and ".." not in key for key in results)


@pytest.mark.slow
def test_a_message_stays_until_its_result_is_stored(mailbox, batcher, caplog):
    mailbox.s3.delete_bucket(Bucket=mailbox.name)
    mailbox.send({"inputs": "a", "id": "kept"})
    with working(mailbox, batcher):
        wait_until(lambda: "stays on the queue" in caplog.text)
        mailbox.s3.create_bucket(Bucket=mailbox.name)
        wait_until(lambda: mailbox.count() == 0)
    assert list(mailbox.results()) == ["results/kept.json"]


@pytest.mark.slow
def test_slow_work_stays_hidden_and_is_finished_after_a_stop(mailbox, batcher, gate):
    gate.open.clear()
    mailbox.send({"inputs": "a", "id": "slow"})
    with working(mailbox, batcher) as stopping:
        wait_until(lambda: gate.batches)
        stopping.set()
        time.sleep(VISIBILITY + 1)
        assert "Messages" not in mailbox.sqs.receive_message(QueueUrl=mailbox.url, WaitTimeSeconds=VISIBILITY)
        mailbox.send({"inputs": "a", "id": "after-the-stop"})
    assert (mailbox.count(), list(mailbox.results())) == (1, ["results/slow.json"])


def hold_results(monkeypatch):
    """No result is stored until the event is set."""
    may_store, session = threading.Event(), boto3.Session()
    session.events.register("provide-client-params.s3.PutObject", lambda **_: may_store.wait(60) and None)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", session)
    return may_store


def waiting_in(mailbox):
    return int(mailbox.attributes(mailbox.url)["ApproximateNumberOfMessages"])


@pytest.mark.slow
def test_the_model_waits_neither_for_a_receive_nor_for_a_store_and_a_stop_loses_nothing(
    mailbox, batcher, gate, monkeypatch
):
    mailbox.sqs.set_queue_attributes(QueueUrl=mailbox.url, Attributes={"VisibilityTimeout": "600"})
    for n in range(60):
        mailbox.send({"inputs": "a", "id": f"m{n}"})
    may_store = hold_results(monkeypatch)
    gate.open.clear()
    with working(mailbox, batcher) as stopping:
        try:
            wait_until(lambda: waiting_in(mailbox) == 30)  # Received while the model is busy, but not without end.
            time.sleep(0.5)
            assert waiting_in(mailbox) == 30
            gate.open.set()
            wait_until(lambda: sum(map(len, gate.batches)) == 50)
            assert not mailbox.results()
            stopping.set()
        finally:
            may_store.set()
    assert (len(mailbox.results()), mailbox.count(), sum(map(len, gate.batches))) == (50, 10, 50)


@pytest.mark.slow
def test_all_messages_in_hand_are_kept_hidden_ten_to_a_call(mailbox, batcher, gate, monkeypatch):
    calls, session = [], boto3.Session()
    event = "provide-client-params.sqs.ChangeMessageVisibilityBatch"
    session.events.register(event, lambda params, **_: calls.append(params["Entries"]))
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", session)
    for _ in range(11):
        mailbox.send({"inputs": "a"})
    gate.open.clear()
    with working(mailbox, batcher):
        wait_until(lambda: len({entry["ReceiptHandle"] for entries in calls for entry in entries}) >= 11)
    assert max(map(len, calls)) == 10


def test_a_queue_that_cannot_be_read_stops_the_server_at_its_start(mailbox, batcher):
    with pytest.raises(RankyardError, match="Cannot read the queue"):
        worker.Worker(batcher, mailbox.url + "-absent", "s3://results")


@pytest.mark.parametrize("given", ["a-20261225-120000-abcdef", "s3://{bucket}/models/a"])
def test_the_task_role_allows_every_call_that_the_server_makes(
    mailbox, batcher, gate, embedder_folder, monkeypatch, given
):
    bucket, model = mailbox.name, given.format(bucket=mailbox.name)
    folder = model_address(model, bucket).removeprefix(f"s3://{bucket}/")
    upload(embedder_folder, bucket, f"{folder}/model")
    mailbox.s3.put_object(Bucket=bucket, Key="stack/web/spec.json", Body=b"{}")
    calls, session = [], boto3.Session()
    session.events.register(
        "provide-client-params", lambda model, params, **_: calls.append((model.name, dict(params)))
    )
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", session)

    bootstrap.fetch(f"s3://{bucket}/stack/web/spec.json", hashlib.sha256(b"{}").hexdigest())
    load(f"s3://{bucket}/{folder}")
    gate.open.clear()
    mailbox.send({"inputs": "a"})
    with working(mailbox, batcher, results_prefix("web")):
        wait_until(lambda: any(name == "ChangeMessageVisibilityBatch" for name, _ in calls))

    account = Account("123456789012", "us-east-1")
    known = {"settings": ServiceSettings(model=model), "bucket": bucket, "kms_key": None, "queue_arn": mailbox.url}
    policy = {"Statement": task_statements("web", account, **known, earlier_models=[])}
    assert {"ListObjectsV2", "GetObject", "PutObject", "DeleteMessage"} <= {name for name, _ in calls}
    for name, request in calls:
        if "QueueUrl" in request:
            assert allows(policy, f"sqs:{name.removesuffix('Batch')}", request["QueueUrl"]), name
        elif name == "ListObjectsV2":
            assert allows(policy, "s3:ListBucket", account.s3_arn(bucket), {"s3:prefix": request["Prefix"]}), request
        else:
            assert allows(policy, f"s3:{name.replace('Head', 'Get')}", account.s3_arn(f"{bucket}/{request['Key']}"))
    for key in ("stack/web/spec.json", "runs/a/model/config.json", "blobs/a"):
        assert not allows(policy, "s3:PutObject", account.s3_arn(f"{bucket}/{key}"))
