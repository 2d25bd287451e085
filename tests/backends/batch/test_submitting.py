"""The client against the emulated account, with jobs that stay queued. None of this needs Docker."""

import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import boto3
import pytest
from botocore.exceptions import ClientError, EndpointConnectionError, ReadTimeoutError
from botocore.parsers import ResponseParserError

from rankyard.runner.api import Job, RankyardError, Target, list_runs, load_job, open_run, plan, submit
from rankyard.runner.backends.batch.submitting import submit as sending
from rankyard.runner.backends.batch.watching.cloudwatch import CloudWatchLogs
from rankyard.runner.base.aws import Aws
from rankyard.runner.contract.control.ledger import Ledger
from rankyard.runner.contract.job.spec import Input
from rankyard.runner.contract.storage.listings import open_input
from rankyard.runner.contract.storage.stores import S3Store, store_holding
from rankyard.runner.node.cluster.fencing import admit
from rankyard.runner.runs.download import download
from tests.support.account import publish
from tests.support.commands import rankyard_here
from tests.support.jobs import project
from tests.support.rig import wait_until

NO_CAPACITY = "CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY - none left"


@pytest.fixture(autouse=True)
def jobs_stay_queued(bare_stack, emulator, monkeypatch):
    """Each test has the queue to itself. The client looks and tries again without its pauses."""
    emulator.set_faults(runnable=NO_CAPACITY, reasonDelay=0)
    monkeypatch.setattr(sending, "_SEND_PAUSES", (0,) * len(sending._SEND_PAUSES))
    monkeypatch.setattr(sending, "_LOOK_PAUSES", (0,) * len(sending._LOOK_PAUSES))
    monkeypatch.setattr(CloudWatchLogs, "pause", 0.02)
    monkeypatch.setattr(CloudWatchLogs, "lag", 0)
    yield
    emulator.end_jobs()


def batch_jobs(name="*"):
    named = [{"name": "JOB_NAME", "values": [name]}]
    pages = boto3.client("batch").get_paginator("list_jobs").paginate(jobQueue="dev-cpu", filters=named)
    return list(pages.search("jobSummaryList"))


def head_has_its_reason():
    waiting = boto3.client("batch").list_jobs(jobQueue="dev-cpu", jobStatus="RUNNABLE")["jobSummaryList"]
    return any(job.get("statusReason") == NO_CAPACITY for job in waiting)


def keys(stack):
    return set(
        boto3.client("s3").get_paginator("list_objects_v2").paginate(Bucket=stack.bucket).search("Contents[].Key")
    )


@pytest.mark.parametrize("nodes", [1, 2, 6])
def test_any_number_of_nodes_submits_against_the_one_range(nodes):
    run = submit(Job(command=["p"], nodes=nodes), Target(stack="dev"))
    (job,) = boto3.client("batch").describe_jobs(jobs=[run.record.batch.job_id])["jobs"]
    assert job["nodeProperties"]["numNodes"] == nodes


def test_a_dry_run_prints_the_request_and_sends_nothing(tmp_path, bare_stack):
    (tmp_path / "outputs.json").write_text(bare_stack.model_dump_json(), "utf-16")  # As PowerShell's > saves it.
    file, before = project(tmp_path, "", nodes=2, resources={"cpu": 1}), (keys(bare_stack), batch_jobs())
    flags = "--nodes", 3, "--resources", "memory=1Gi", "--dry-run"
    done = rankyard_here("run", "-f", file, "--outputs", tmp_path / "outputs.json", *flags)

    overrides = json.loads(done.stdout)["request"]["nodeOverrides"]
    needs = overrides["nodePropertyOverrides"][0]["containerOverrides"]["resourceRequirements"]
    assert (overrides["numNodes"], [need["value"] for need in needs]) == (3, ["1", "1024"])
    assert (keys(bare_stack), [job["jobId"] for job in batch_jobs()]) == (before[0], [j["jobId"] for j in before[1]])


def test_a_stack_is_found_by_name_or_says_where_it_was_sought(bare_stack):
    for name in ("one", "two"):
        publish(bare_stack.model_copy(update={"project": name, "stack": "twin"}))
    assert Target(stack="two/twin").stack_outputs.project == "two"
    with pytest.raises(RankyardError, match="one/twin or two/twin"):
        assert Target(stack="twin").stack_outputs
    with pytest.raises(RankyardError, match="region eu-west-1 of account 123456789012"):
        assert Target(stack="dev", region="eu-west-1").stack_outputs


def test_unchanged_code_and_data_are_not_sent_again(tmp_path):
    (tmp_path / "data.txt").write_text("data")
    file = project(tmp_path / "p", "", inputs={"data": "../data.txt"})

    def blobs_sent():
        target, sent = Target(stack="dev"), []
        events = target.aws.client("s3").meta.events
        events.register("provide-client-params.s3.PutObject", lambda params, **_: sent.append(params["Key"]))
        digests = submit(load_job(file), target).record.digests
        return {what for what, digest in digests.items() if f"blobs/{digest}" in sent}

    assert blobs_sent() >= {"source", "input data", "spec"}
    assert blobs_sent() == {"spec"}
    (tmp_path / "p/p.py").write_text("edited")
    assert blobs_sent() == {"source", "spec"}


@pytest.mark.parametrize("event", ["after-call", "before-send"])
def test_a_lost_reply_or_request_starts_one_job(event):
    target, losses = Target(stack="dev"), [ReadTimeoutError(endpoint_url="batch")]

    def lose(**_):
        if losses:
            raise losses.pop()

    target.aws.client_without_retries("batch").meta.events.register(f"{event}.batch.SubmitJob", lose)
    run = submit(Job(command=["p"]), target)
    assert not losses and [job["jobId"] for job in batch_jobs(run.id)] == [run.record.batch.job_id]


LOST = ReadTimeoutError(endpoint_url="batch")
UNREACHABLE = EndpointConnectionError(endpoint_url="aws")
EXPIRED = ClientError({"Error": {"Code": "ExpiredToken"}, "ResponseMetadata": {"HTTPStatusCode": 403}}, "ListJobs")


@pytest.mark.parametrize(
    ("faults", "code"),
    [
        ({"after-call.batch.SubmitJob": LOST, "before-call.batch.ListJobs": UNREACHABLE}, 1),
        ({"after-call.batch.SubmitJob": LOST, "before-call.batch.ListJobs": EXPIRED}, 1),
        ({"after-call.batch.SubmitJob": ResponseParserError(), "before-call.batch.ListJobs": UNREACHABLE}, 1),
        ({"after-call.batch.SubmitJob": KeyboardInterrupt()}, 130),
        ({"after-call.batch.SubmitJob": LOST, "before-call.batch.ListJobs": KeyboardInterrupt()}, 130),
        ({"before-call.s3.PutObject": UNREACHABLE}, 0),
        ({"before-call.s3.GetObject": UNREACHABLE}, 1),
    ],
)
def test_any_failure_once_the_job_is_sent_says_to_see_if_it_started(faults, code, tmp_path, monkeypatch):
    sent, make_clients = [], Aws.__init__

    def fail(event_name, **_):
        if sent and event_name in faults:
            raise faults[event_name]

    def make_failing_clients(aws, *arguments):
        make_clients(aws, *arguments)
        events = aws.session.events
        events.register("provide-client-params.batch.SubmitJob", lambda params, **_: sent.append(params["jobName"]))
        for event in ("before-call", "after-call"):
            events.register(event, fail)

    with monkeypatch.context() as patch:
        patch.setattr(Aws, "__init__", make_failing_clients)
        done = rankyard_here("run", "--stack=dev", "--detach", "--source", tmp_path, "--", "p")
    (run_id,) = sent
    assert done.returncode == code and f"see if it started: rankyard status {run_id}" in done.stderr
    assert "try again" not in done.stderr.rpartition("see if it started")[2]
    assert open_run(run_id).status(explain=False).state == "queued" and len(batch_jobs(run_id)) == 1


@pytest.mark.parametrize("last_look", ["works", "fails"])
def test_a_job_that_was_listed_too_late_is_ended_or_never_trains(last_look, monkeypatch):
    target, losses = Target(stack="dev"), [LOST]

    def lose(**_):
        if losses:
            raise losses.pop()

    def look(**_):
        if last_look == "fails":
            raise EXPIRED

    monkeypatch.setattr(sending, "_LOOK_PAUSES", ())
    target.aws.client_without_retries("batch").meta.events.register("after-call.batch.SubmitJob", lose)
    target.aws.client("batch").meta.events.register("before-call.batch.ListJobs", look)
    run = submit(Job(command=["p"]), target)
    assert len(batch_jobs(run.id)) == 2
    if last_look == "fails":
        (duplicate,) = {job["jobId"] for job in batch_jobs(run.id)} - {Ledger.require(run.store).entry(1).job_id}
        with pytest.raises(RankyardError, match="exits without training"):
            admit(plan(Job(command=["p"]), target).spec, Ledger.require(run.store), duplicate, 0)
    else:
        kept = [run.record.batch.job_id]
        wait_until(lambda: [job["jobId"] for job in batch_jobs(run.id) if job["status"] != "FAILED"] == kept)


def test_an_upload_that_is_denied_says_so(tmp_path):
    def deny(params, **_):
        if not isinstance(params["Body"], bytes):
            raise ClientError({"Error": {"Code": "AccessDenied"}}, "PutObject")

    target = Target(stack="dev")
    target.aws.client("s3").meta.events.register("provide-client-params.s3.PutObject", deny)
    (tmp_path / "data").write_text(str(tmp_path))
    with pytest.raises(ClientError, match="AccessDenied"):
        submit(Job(command=["p"], inputs={"data": str(tmp_path / "data")}), target)


def test_a_link_that_stays_behind_is_named(tmp_path):
    (tmp_path / "kept").touch()
    (tmp_path / "gone").symlink_to("nothing")
    notices = plan(Job(command=["p"], inputs={"data": str(tmp_path)}), Target(stack="dev")).notices
    assert "gone in input data is a link that leads nowhere, so it stays behind." in notices


def test_a_run_from_a_later_release_hides_no_other_on_the_stack(tmp_path, monkeypatch, bare_stack):
    bucket = S3Store(f"s3://{bare_stack.bucket}", boto3.client("s3"))
    bucket.delete_many(list(bucket.list("runs/")))  # Those of the other tests would only take time to list.
    mine, later = (submit(Job(command=["p"]), Target(stack="dev")) for _ in range(2))
    later.store.write("run.json", b'{"format": 2}')
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    done = rankyard_here("jobs", "--stack=dev", "--limit=4")
    later.store.delete("run.json")
    assert mine.id in done.stdout and f"Run {later.id} is passed over" in done.stderr


def test_a_stacks_outputs_are_found_by_its_project_with_no_clone(bare_stack, tmp_path):
    done = rankyard_here("stack", "outputs", "rankyard/dev", "--dir", tmp_path, "--json")
    assert json.loads(done.stdout)["bucket"] == bare_stack.bucket


@pytest.mark.slow
def test_fifty_submissions_at_once_under_throttling_are_fifty_jobs(bare_stack, emulator, monkeypatch):
    monkeypatch.setattr(sending, "_SEND_PAUSES", (1,) * 11)  # One sender may get every refusal.
    target = Target(outputs=bare_stack)
    emulator.set_faults(runnable=NO_CAPACITY, throttle=10)
    with ThreadPoolExecutor(50) as threads:
        runs = list(threads.map(lambda _: submit(Job(command=["p"], name="many"), target), range(50)))
    assert sorted(job["jobName"] for job in batch_jobs("many-*")) == sorted({run.id for run in runs})
    assert len(list_runs(target, limit=50)) == 50
    with pytest.raises(RankyardError, match="any of 50 runs"):
        open_run("many")


@pytest.fixture
def quick_looks(monkeypatch):
    ticks = itertools.count()  # Each look at the run takes a second or two of this clock.
    clock = SimpleNamespace(monotonic=lambda: next(ticks), sleep=lambda _: time.sleep(0.05))
    monkeypatch.setattr("rankyard.runner.runs.run.time", clock)


def test_a_queued_job_says_why_and_a_wait_ends_without_cancelling_it(quick_looks):
    run = submit(Job(command=["p"]), Target(stack="dev"))
    wait_until(head_has_its_reason)
    done = rankyard_here("wait", run.id, "--timeout=5s")
    assert done.returncode == 124
    assert "AWS has no spare m6i.large in us-east-1a" in done.stderr and "can still start" in done.stderr
    assert "is queued. AWS has no spare" in rankyard_here("status", run.id).stdout


def test_with_no_controller_the_waiting_client_keeps_queue_timeout(quick_looks, tmp_path):
    done = rankyard_here("run", "-f", project(tmp_path, ""), "--stack=dev", "--queue-timeout=1s")
    assert done.returncode == 1 and "did not get its nodes within 1 s" in done.stderr
    assert [job["status"] for job in batch_jobs(open_run("last").id)] == ["FAILED"]


def test_a_job_behind_a_blocked_one_gives_that_ones_reason():
    first, second = (submit(Job(command=["p"]), Target(stack="dev")) for _ in range(2))
    wait_until(head_has_its_reason)
    reason = second.status().reason
    assert f"1 job(s) are ahead in the queue, first {first.id}." in reason and NO_CAPACITY in reason


def test_a_queued_job_is_also_asked_to_stop_as_it_may_yet_start():
    run = submit(Job(command=["p"]), Target(stack="dev"))
    run.cancel()
    folder, name = store_holding(run.record.batch.stop_request, run.store.client)
    assert folder.read(name).startswith(b"Cancelled by arn:")
    assert run.wait(60).state == "cancelled"


def test_a_quota_of_zero_refuses_a_job_and_explains_one_that_waits(emulator):
    run = submit(Job(command=["p"]), Target(stack="dev"))
    emulator.set_faults(runnable="UNDETERMINED", quota=0)
    assert "quota for On-Demand Standard instances is 0" in run.status().reason
    with pytest.raises(RankyardError, match="L-DB2E81BA"):
        submit(Job(command=["p"], pool="gpu"), Target(stack="dev"))


def test_a_job_that_fails_with_no_stream_and_no_exit_code_gives_batchs_reason():
    run = submit(Job(command=["p"]), Target(stack="dev"))
    reason = "Canceled by JobStateTimeLimit action due to reason: CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY"
    boto3.client("batch").terminate_job(jobId=run.record.batch.job_id, reason=reason)
    done = rankyard_here("wait", run.id)
    assert done.returncode == 1 and f"No node could start. (Batch says: {reason})" in done.stderr


def test_a_queued_job_that_a_person_ends_in_the_console_is_cancelled():
    run = submit(Job(command=["p"]), Target(stack="dev"))
    boto3.client("batch").terminate_job(jobId=run.record.batch.job_id, reason="Too dear")
    status = run.wait(60)
    assert status.state == "cancelled" and "Too dear" in status.failure.message


def test_another_persons_run_is_cancelled_only_by_force(tmp_path, monkeypatch):
    run = submit(Job(command=["p"]), Target(stack="dev"))
    run.record.submitter = "arn:aws:iam::123456789012:user/other"
    run.store.write("run.json", run.record.to_json())
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    assert "add --stack" in rankyard_here("status", run.id).stderr
    assert run.id not in rankyard_here("status", "last", "--stack", "dev").stdout
    assert "Add --force" in rankyard_here("cancel", run.id[:-2], "--stack", "dev").stderr
    assert rankyard_here("cancel", run.id, "--stack", "dev", "--force").returncode == 0
    wait_until(lambda: run.status().state == "cancelled")


@pytest.mark.slow
def test_a_stack_that_cannot_be_reached_hides_no_other_run(tmp_path, monkeypatch):
    on_stack = submit(Job(command=["p"]), Target(stack="dev"))
    local = submit(Job(command=["true"]), output=tmp_path / "out")
    local.wait()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    done = rankyard_here("jobs")
    assert done.returncode == 0 and local.id in done.stdout and on_stack.id not in done.stdout
    assert done.stderr.count("The runs on stack rankyard/dev are left out") == 1


def test_a_download_goes_on_after_an_interruption_and_is_verified(tmp_path, monkeypatch):
    run, content = submit(Job(command=["p"]), Target(stack="dev")), bytes(range(256)) * 12288
    run.store.write("model/weights", content)

    def interrupted(source, file, size):
        file.write(chunk := source.read(size))
        if len(chunk) == size:
            raise ConnectionResetError

    with monkeypatch.context() as patch, pytest.raises(ConnectionResetError):
        patch.setattr("shutil.copyfileobj", interrupted)
        run.download(tmp_path)
    assert download(run.store, run.id, tmp_path) == len(content) - (1 << 20)
    assert (tmp_path / "model/weights").read_bytes() == content
    assert download(run.store, run.id, tmp_path) == 0

    (tmp_path / "other").write_text("damaged")
    run.store.put("damaged", tmp_path / "other", "0" * 64)
    with pytest.raises(RankyardError, match="damaged does not match the hash"):
        run.download(tmp_path)


def test_a_download_names_what_it_renamed_or_could_not_fetch(tmp_path):
    run = submit(Job(command=["p"]), Target(stack="dev"))
    for name in ("out", "out/model", "early"):
        run.store.write(name, name.encode())
    done = rankyard_here("download", run.id, "--output", tmp_path)
    assert "The file out is kept as out.file" in done.stderr and "has not recorded its end" in done.stderr
    assert [(tmp_path / name).read_text() for name in ("out.file", "out/model")] == ["out", "out/model"]

    run.store.delete("early")
    for name in ("early/late", "x" * 300, "both", "both/file", "both.file", "z"):
        run.store.write(name, name.encode())
    done = rankyard_here("download", run.id, "--output", tmp_path)
    assert done.returncode == 1 and "The file early is kept as early.file" in done.stderr
    assert all(text in done.stderr for text in ("2 file(s)", "too long for this disk", "A folder has the name both"))
    assert [(tmp_path / name).read_text() for name in ("both.file", "z")] == ["both.file", "z"]


@pytest.mark.parametrize(
    ("address", "names"),
    [
        ("data", ["a.txt", "sub/b.txt"]),
        ("data/", ["a.txt", "sub/b.txt"]),
        ("data/a.txt", ["a.txt"]),
        ("data/*.txt", ["a.txt"]),
        ("data/**/*.txt", ["a.txt", "sub/b.txt"]),
        ("da*/a.txt", ["data-2/a.txt", "data/a.txt"]),
        ("", ["data-2/a.txt", "data/a.txt", "data/sub/b.txt"]),
    ],
)
def test_an_s3_input_is_an_object_a_prefix_or_a_glob(address, names):
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="theirs")
    for key in ("data/", "data/a.txt", "data/sub/b.txt", "data-2/a.txt"):
        s3.put_object(Bucket="theirs", Key=key)
    assert sorted(open_input(Input(f"s3://theirs/{address}"), s3)[1].files) == names
