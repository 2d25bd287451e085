"""Reading logs, prices, and the reasons why a job waits or failed."""

import datetime
import json
import tracemalloc
from types import SimpleNamespace

import pytest
from botocore.parsers import ResponseParserError
from botocore.stub import Stubber

from rankyard.runner.backends.batch.planning.price import price_per_hour
from rankyard.runner.backends.batch.planning.quota import Quota, vcpu_quota
from rankyard.runner.backends.batch.watching import cloudwatch, queued
from rankyard.runner.backends.batch.watching.cloudwatch import CloudWatchLogs, Stream
from rankyard.runner.backends.batch.watching.queued import Evidence, cause
from rankyard.runner.backends.logs import LogReader
from rankyard.runner.base.aws import Aws
from rankyard.runner.base.messages import message_for
from rankyard.runner.checks.findings import guarded
from rankyard.runner.contract.control.ledger import JobEntry, Ledger
from rankyard.runner.contract.run.record import BatchRecord
from rankyard.runner.contract.storage.stores import FolderStore
from rankyard.runner.controller.reports import JobReport, failure_of
from tests.support.account import example_outputs

POOL = example_outputs().pools["gpu"]


def test_an_empty_page_is_not_the_end_and_no_line_comes_twice():
    logs, stream = Aws().client("logs"), Stream("group", "stream")
    pages = [(None, ["a"], "1"), ("1", [], "2"), ("2", ["b"], "3"), ("3", [], "3"), ("3", ["c"], "4"), ("4", [], "4")]
    with Stubber(logs) as stub:
        for sent, messages, token in pages:
            asked = {"logGroupName": "group", "logStreamName": "stream", "startFromHead": True}
            reply = {"events": [{"message": message} for message in messages], "nextForwardToken": token}
            stub.add_response("get_log_events", reply, asked | ({"nextToken": sent} if sent else {}))
        assert (list(stream.read(logs)), list(stream.read(logs))) == (["a", "b"], ["c"])


def test_many_nodes_logs_are_paced_by_their_calls_and_ended_streams_are_left_alone(tmp_path, monkeypatch):
    clock, calls, nodes = SimpleNamespace(now=0.0), [], 30

    def sleep(seconds):
        clock.now += seconds

    def get_log_events(**request):
        """Three pages of one line, and for one stream a fourth that comes after its attempt has ended."""
        stream, page = request["logStreamName"], int(request.get("nextToken", 0))
        calls.append((clock.now, stream))
        pages = 4 if stream == "1-29" and clock.now > 50 else 3
        events = [{"message": f"{stream} {page}"}] if page < pages else []
        return {"events": events, "nextForwardToken": str(page + len(events))}

    def tried(attempt, node):
        return {"startedAt": attempt * 10, "stoppedAt": 15, "container": {"logStreamName": f"{attempt}-{node}"}}

    jobs = {"id": {"jobId": "id", "status": "RUNNING", "attempts": [tried(1, 0)]}}
    for n in range(nodes):
        jobs[f"id#{n}"] = tried(2, n) | {"jobId": f"id#{n}", "attempts": [tried(1, n)], "nodeDetails": {"nodeIndex": n}}
    client = SimpleNamespace(get_log_events=get_log_events)
    client.describe_jobs = lambda **asked: {"jobs": [jobs[each] for each in asked["jobs"]]}
    record = SimpleNamespace(min_nodes=None, pool="gpu", batch=BatchRecord("group", POOL.model_dump()))
    ledger = Ledger(1, [], [JobEntry(1, 0, "gpu", nodes, first_attempt=1, claimed=0, job_id="id")])
    monkeypatch.setattr(cloudwatch, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))
    live = CloudWatchLogs(SimpleNamespace(client=lambda _: client), record, lambda: ledger, None, None)
    reader = LogReader(FolderStore(tmp_path), None, None, live=live)
    lines = []
    while clock.now < 300:
        lines += [line.text for line in reader.read()]
        sleep(reader.pause)

    assert len(lines) == len(set(lines)) == 2 * nodes * 3 + 1
    assert all(later - first >= 1 for (first, _), (later, _) in zip(calls, calls[5:], strict=False))
    assert {name[0] for when, name in calls if when > 120} == {"2"}


def test_a_stored_log_is_read_once_by_whole_lines_in_flat_memory(tmp_path):
    store = FolderStore(tmp_path)
    store.write("logs/attempt-1/node-0.log", b"[rank 0] %s\n" % (b"x" * 500) * 40_000 + b"[rank 0] unfin")
    reader = LogReader(store, None, None)
    tracemalloc.start()
    count = sum(1 for _ in reader.read())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 40_000 and peak < 2 << 20
    with (tmp_path / "logs/attempt-1/node-0.log").open("ab") as file:
        file.write(b"ished\n")
    assert [line.text for line in reader.read()] == ["unfinished"]


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ({"broken": "The pool's queue is disabled.", "reason": "ACTION_REQUIRED"}, "queue is disabled"),
        ({"quota": Quota(0, "L-1", "G"), "reason": "CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY"}, "--quota-code L-1"),
        ({"reason": "MISCONFIGURATION:JOB_RESOURCE_REQUIREMENT - x"}, "lower its resources"),
        ({"nodes_in_use": 5, "running": ["big-1"]}, "5 are in use by big-1"),
        ({"nodes_in_use": 1, "running": ["big-1"], "quota": Quota(8, "L-1", "G")}, "Other jobs are using the quota"),
        ({"scaling_error": "The KMS key is disabled", "ahead": ["x"]}, "KMS key is disabled"),
        ({"ahead": ["first-1", "second-1"]}, "2 job(s) are ahead in the queue, first first-1"),
        ({}, "No fault was found"),
        ({"waited": 900, "unread": ["scaling errors"]}, "unknown, after 15m or so. These could not be read: scaling"),
    ],
)
def test_one_cause_is_given_for_a_queued_job(evidence, expected):
    assert expected in cause(Evidence(**{"waited": 5} | evidence), "gpu", POOL, nodes=2)


@pytest.mark.parametrize(("since", "expected"), [(50, "No such key"), (150, "")])
def test_a_scaling_error_counts_only_since_the_job_was_submitted(since, expected):
    aws, when = Aws(), datetime.datetime.fromtimestamp(100, datetime.UTC)
    group = {"MinSize": 0, "MaxSize": 1, "DesiredCapacity": 1, "DefaultCooldown": 0, "AvailabilityZones": []}
    group |= {"HealthCheckType": "EC2", "CreatedTime": when}
    failed = {
        "ActivityId": "1",
        "Cause": "x",
        "StartTime": when,
        "StatusCode": "Failed",
        "StatusMessage": "No such key",
    }
    with Stubber(aws.client("autoscaling")) as stub:
        groups = [group | {"AutoScalingGroupName": name} for name in ("other", "dev-gpu-asg-1")]
        stub.add_response("describe_auto_scaling_groups", {"AutoScalingGroups": groups})
        ours = {"AutoScalingGroupName": "dev-gpu-asg-1"}
        stub.add_response("describe_scaling_activities", {"Activities": [failed | ours]}, ours | {"MaxRecords": 1})
        assert queued._scaling_error(aws, POOL, since) == expected


@pytest.mark.parametrize(
    ("reason", "container", "kind"),
    [
        ("Task failed to start", {"reason": "CannotPullContainerError: not found"}, "image"),
        ("Task failed to start", {"reason": "CannotPullContainerError: write: no space left on device"}, "disk"),
        ("Task failed to start", {"reason": 'exec: "python3": executable file not found in $PATH'}, "image"),
        ("Essential container in task exited", {"reason": "OutOfMemoryError: killed", "exitCode": 137}, "memory"),
        ("Job attempt duration exceeded timeout", {"exitCode": 137}, "timeout"),
        ("Host EC2 (instance i-1) terminated.", {}, "lost"),
        ("Cancelled by someone", {}, "cancelled"),
    ],
)
def test_batchs_own_reasons_are_recognised(reason, container, kind):
    job = {"jobId": "id", "jobName": "run", "createdAt": 0, "status": "FAILED", "statusReason": reason}
    assert failure_of(JobReport.of(job | {"attempts": [{"container": container}]}), None).kind == kind


def test_a_price_is_looked_up_once_and_an_unknown_one_stays_unknown(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    aws = Aws()
    product = {"terms": {"OnDemand": {"a": {"priceDimensions": {"b": {"pricePerUnit": {"USD": "0.5260000000"}}}}}}}
    with Stubber(aws.client_without_retries("pricing", "us-east-1")) as stub:
        stub.add_response("get_products", {"PriceList": [json.dumps(product)]})
        stub.add_client_error("get_products", "AccessDeniedException")
        assert [price_per_hour(aws, POOL), price_per_hour(aws, POOL)] == [0.526, 0.526]
        assert price_per_hour(aws, example_outputs().pools["cpu"]) is None
    assert price_per_hour(aws, POOL.model_copy(update={"price_per_hour": 2.0})) == 2.0


@pytest.mark.parametrize(
    ("instance_type", "code"),
    [
        ("g4dn.xlarge", "L-DB2E81BA"),
        ("p5.48xlarge", "L-417A185B"),
        ("dl1.24xlarge", "L-6E869C2A"),
        ("d3.xlarge", "L-1216C47A"),
    ],
)
def test_each_family_has_its_own_quota(instance_type, code):
    aws = Aws()
    with Stubber(aws.client_without_retries("service-quotas")) as stub:
        stub.add_response("get_service_quota", {"Quota": {"Value": 8.0}}, {"ServiceCode": "ec2", "QuotaCode": code})
        stub.add_client_error("get_service_quota", "AccessDeniedException")
        assert (vcpu_quota(aws, instance_type).vcpus, vcpu_quota(aws, instance_type)) == (8, None)


def test_an_error_page_in_place_of_a_reply_is_a_message_and_never_a_pass():
    iam = Aws().client("iam")
    page = SimpleNamespace(status_code=502, headers={}, content=b"<!doctype html><title>Bad gateway", raw=None)
    iam.meta.events.register("before-send", lambda **_: page)
    with pytest.raises(ResponseParserError) as raised:
        iam.list_roles()
    assert "could not be read" in message_for(raised.value)
    assert [finding.result for finding in guarded("Permissions", iam.list_roles)] == ["unknown"]
