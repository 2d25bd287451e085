"""`rankyard service predict`, `logs` and `redrive`, against the real server and the emulator."""

import contextlib
import time
import uuid

import boto3
import pytest
from botocore.stub import Stubber

from rankyard.runner.base.aws import Aws
from rankyard.runner.contract.system.ports import reserve_port
from rankyard.runner.errors import RankyardError
from rankyard.runner.outputs import ServiceOutputs
from rankyard.runner.serve import worker
from rankyard.runner.serve.batching import Batcher
from rankyard.runner.serve.loading import load
from rankyard.runner.service import logs
from rankyard.runner.service.handle import DeployedService
from rankyard.runner.service.requests import ask, redrive
from tests.serve.models import save_model
from tests.serve.running import Gate, Mailbox, app_for, serving, working
from tests.support.account import example_outputs

REQUEST = {"inputs": ["the card is lost", "caf\N{LATIN SMALL LETTER E WITH ACUTE}"], "top_k": 2}


def service_with(log_group="logs", **outputs):
    made = ServiceOutputs(cluster="cluster", name="serving", task_definition="serving:1", task_role_arn="", **outputs)
    stack = example_outputs().model_copy(update={"service": made, "log_group": log_group})
    return DeployedService(Aws(region="us-east-1"), stack, made, "service")


@pytest.fixture
def mailbox(emulator, monkeypatch):
    monkeypatch.setattr(worker, "_POLL_SECONDS", 1)
    return Mailbox()


@pytest.fixture
def queues(mailbox):
    results = f"s3://{mailbox.name}/results/"
    return {"queue_url": mailbox.url, "dead_letter_queue_url": mailbox.dead, "results_prefix": results}


def test_both_ways_give_one_answer_and_a_refusal_is_passed_on(tmp_path, mailbox, queues):
    model = Gate(load(str(save_model(tmp_path, "bert", "classify"))))
    with contextlib.closing(Batcher(model)) as batcher, serving(app_for(batcher)) as url, working(mailbox, batcher):
        service = service_with(url=url, **queues)
        by_queue, by_http = ask(service, REQUEST, None, 60), ask(service, REQUEST, "http", 60)
        with pytest.raises(RankyardError, match=r"answered 422.*threshold is for a multilabel model"):
            ask(service, REQUEST | {"threshold": 0.5}, "http", 60)
    assert by_queue["predictions"] == by_http["predictions"] and len(by_http["predictions"][1]["labels"]) == 2
    assert list(mailbox.results().values()) == [by_queue]


def test_a_service_that_does_not_answer_gets_advice_and_the_request_stays_queued(mailbox, queues):
    service = service_with(url=f"http://127.0.0.1:{reserve_port()}", **queues)
    with pytest.raises(RankyardError, match=r"only from its VPC.*--via queue"):
        ask(service, REQUEST, "http", 5)
    with pytest.raises(RankyardError, match="The request stays queued"):
        ask(service, REQUEST, "queue", 0)
    assert mailbox.count() == 1


def test_a_way_that_the_service_lacks_is_refused():
    with pytest.raises(RankyardError, match="takes no requests"):
        ask(service_with(), REQUEST, None, 1)
    with pytest.raises(RankyardError, match="--via is queue, but this service is reached by http"):
        ask(service_with(url="http://127.0.0.1:1"), REQUEST, "queue", 1)


def test_logs_merge_the_tasks_leave_out_jobs_and_repeat_nothing(emulator, monkeypatch):
    client, group = boto3.client("logs"), uuid.uuid4().hex
    client.create_log_group(logGroupName=group)
    for stream in ("service/main/one", "service/main/two", "job/default/three"):
        client.create_log_stream(logGroupName=group, logStreamName=stream)

    def write(stream, seconds_ago, text):
        event = {"timestamp": int((time.time() - seconds_ago) * 1000), "message": text}
        client.put_log_events(logGroupName=group, logStreamName=stream, logEvents=[event])

    write("service/main/one", 900, "too old")
    write("service/main/one", 10, "second")
    write("service/main/two", 300, "first")
    write("job/default/three", 5, "a job's")
    monkeypatch.setattr(logs, "_POLL_SECONDS", 0)
    lines = logs.service_lines(service_with(group), 600, follow=True)
    assert [next(lines)[1:] for _ in range(2)] == [("two", "first"), ("one", "second")]
    write("service/main/two", 20, "late")
    assert next(lines).text == "late"


def test_redrive_starts_one_move_at_a_time():
    service = service_with(dead_letter_queue_url="https://sqs.us-east-1.amazonaws.com/123456789012/dead")
    arn = "arn:aws:sqs:us-east-1:123456789012:dead"

    def holds(count, earlier_move=None):
        counts = {"ApproximateNumberOfMessages": str(count), "ApproximateNumberOfMessagesNotVisible": "0"}
        sqs.add_response("get_queue_attributes", {"Attributes": counts})
        if earlier_move:
            sqs.add_response("get_queue_attributes", {"Attributes": {"QueueArn": arn}})
            sqs.add_response("list_message_move_tasks", {"Results": [{"Status": earlier_move}]}, {"SourceArn": arn})

    with Stubber(service.aws.client("sqs")) as sqs:
        holds(0)
        assert redrive(service) == 0
        holds(3, "COMPLETED")
        sqs.add_response("start_message_move_task", {"TaskHandle": "1"}, {"SourceArn": arn})
        assert redrive(service) == 3
        holds(3, "RUNNING")
        with pytest.raises(RankyardError, match="already moving"):
            redrive(service)
        sqs.assert_no_pending_responses()
    with pytest.raises(RankyardError, match="no dead-letter queue"):
        redrive(service_with())
