"""The emulator's S3, events and instances are as unkind as AWS's, and each module's account starts empty."""

import io
import json
import zipfile
from collections import Counter, defaultdict

import boto3
import pytest
from botocore.exceptions import ClientError

from tests.stack.calls import recorded_calls
from tests.support import account
from tests.support.rig import wait_until

_RECORDER = """
import json, os, time
def handle(event, context):
    with open({path!r}, "a") as file:
        file.write(json.dumps([os.getpid(), event]) + "\\n")
    time.sleep(0.05)
"""


@pytest.fixture
def emulator(emulator_process):
    with emulator_process.account():
        yield emulator_process


def send(queue, nodes=1, **container):
    overrides = {"numNodes": nodes, "nodePropertyOverrides": [{"targetNodes": "0:", "containerOverrides": container}]}
    request = {"jobName": "job", "jobQueue": queue, "jobDefinition": queue, "nodeOverrides": overrides}
    return boto3.client("batch").submit_job(**request)["jobId"]


def test_nothing_is_left_of_the_last_account(emulator_process):
    with emulator_process.account():
        account.make_stack()
        emulator_process.set_faults(runnable="UNDETERMINED", quota=0)
        job = send("dev-cpu")
        boto3.client("s3", aws_access_key_id="recorded", aws_secret_access_key="x").head_bucket(
            Bucket="rankyard-dev-runs"
        )
        assert recorded_calls(emulator_process, "recorded")
    with emulator_process.account():
        assert boto3.client("s3").list_buckets()["Buckets"] == [] == recorded_calls(emulator_process, "recorded")
        assert boto3.client("batch").describe_jobs(jobs=[job])["jobs"] == []
        assert boto3.client("service-quotas").get_service_quota(ServiceCode="ec2", QuotaCode="L-1")["Quota"]["Value"]
        account.make_stack()  # All its names are free again.


def test_some_conditional_writes_get_409_and_write_nothing(emulator):
    s3, refused = boto3.client("s3"), set()
    s3.create_bucket(Bucket="bucket")
    keys = set(map(str, range(30)))
    for key in keys:
        try:
            s3.put_object(Bucket="bucket", Key=key, IfNoneMatch="*")
        except ClientError as error:
            assert error.response["ResponseMetadata"]["HTTPStatusCode"] == 409
            refused.add(key)
    assert refused and {each["Key"] for each in s3.list_objects_v2(Bucket="bucket")["Contents"]} == keys - refused


@pytest.mark.slow
def test_events_repeat_overtake_each_other_go_to_several_processes_and_come_from_nodes(emulator, tmp_path, monkeypatch):
    (path := tmp_path / "events").touch()
    with zipfile.ZipFile(code := io.BytesIO(), "w") as packed:
        packed.writestr("recorder.py", _RECORDER.format(path=str(path)))
    monkeypatch.setattr(account, "controller_code", code.getvalue)
    monkeypatch.setattr(account, "CONTROLLER_HANDLER", "recorder.handle")
    monkeypatch.setattr(account, "registry", lambda: "elsewhere")  # So each job fails at once, without Docker.
    account.make_stack(tended=True)
    jobs = [send("dev-cpu", 2) for _ in range(6)]

    def all_events():
        lines = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
        found = [(pid, event) for pid, event in lines if event["source"] == "aws.batch"]
        # Three of each job, and two of each of its nodes.
        return len({event["id"] for _, event in found}) == 7 * len(jobs) and found

    events, states = wait_until(all_events), defaultdict(list)
    for _, event in events:
        states[event["detail"]["jobId"]].append(event["detail"]["status"])
    assert states.keys() == {job + node for job in jobs for node in ("", "#0", "#1")}
    assert max(Counter(event["id"] for _, event in events).values()) == 2
    assert any(seen.index("FAILED") < seen.index("STARTING") for seen in states.values())
    assert len({pid for pid, _ in events}) > 1 and emulator.lambda_errors() == []


def test_a_warm_instance_has_what_the_last_job_left_in_its_scratch_folder(emulator, base_image):
    def exit_code(script):
        job = send("dev-cpu", command=["sh", "-c", script])
        ended = wait_until(lambda: boto3.client("batch").describe_jobs(jobs=[job])["jobs"][0]["attempts"], 120)
        return ended[0]["container"]["exitCode"]

    account.make_stack(base_image, scratch_gib=100)
    assert exit_code("test ! -e /scratch/left && touch /scratch/left") == 0
    assert exit_code("test -e /scratch/left") == 0
