"""A client whose clock is four minutes off, which AWS still serves. The emulator's process has the true time."""

import time
from types import SimpleNamespace

import boto3
import pytest

from rankyard.runner.api import Job, Run, Target, plan, submit, survey_runs
from rankyard.runner.backends.batch.submitting import blobs
from rankyard.runner.base import clock
from rankyard.runner.contract.control.ledger import Ledger
from rankyard.runner.contract.control.retention import DELETING
from rankyard.runner.contract.run.record import RunRecord
from rankyard.runner.contract.storage.stores import S3Store
from rankyard.runner.runs.remembered import remember, remembered
from rankyard.runner.service.logs import service_lines
from tests.support.account import make_stack, with_controller

true_time = time.time


@pytest.fixture(scope="module")
def stack(emulator):
    """No function runs, so that all is the client's doing."""
    emulator.set_faults(runnable="UNDETERMINED")
    return with_controller(make_stack(price_per_hour=18.0, boot_seconds=0))


@pytest.fixture
def set_clock(monkeypatch):
    monkeypatch.setattr(clock, "_offset", 0.0)
    return lambda error: monkeypatch.setattr(time, "time", lambda: true_time() + error)


def test_a_fast_clock_does_not_end_a_run_for_its_cost(stack, set_clock):
    run = submit(Job(command=["p"], nodes="2-3", max_cost=2), Target(outputs=stack))
    began = true_time() - 18  # Three nodes have spent $0.27.
    target = Target(outputs=stack)

    def all_are_running(parsed, **_):
        for job in parsed["jobs"]:
            job.update(status="RUNNING", startedAt=began * 1000)

    target.aws.client("batch").meta.events.register("after-call.batch.DescribeJobs", all_are_running)
    run = Run(run.location, target.aws)
    set_clock(240)
    run.resize(2)

    ledger = Ledger.require(run.store)
    assert ledger.ending is None and len(ledger.active) == 2
    assert not any(entry.suspected for entry in ledger.jobs)
    assert 0.2 < run.status().cost <= 3 * 18 * (true_time() - began) / 3600


@pytest.mark.parametrize("error", [240, -240])
def test_a_run_is_dated_and_listed_by_the_time_on_aws(stack, set_clock, error):
    """With a slow clock, the controller would take the first job's claim for one that has expired."""
    set_clock(error)
    before, target = true_time(), Target(outputs=stack)
    run = submit(Job(command=["p"], name=f"off{error}"), target)
    ledger = Ledger.require(run.store)
    for moment in (run.record.created, ledger.entry(1).claimed, ledger.path[0].since):
        assert before - 60 < moment <= true_time()
    assert [each.id for each in survey_runs(target, name=run.id, since=120).runs] == [run.id]
    assert survey_runs(target, name=run.id, older_than=120).runs == []


@pytest.mark.parametrize("error", [240, -240])
def test_this_machines_runs_stay_in_order_wherever_they_went(stack, set_clock, error, tmp_path):
    def remember_a_local_run(name):
        record = RunRecord(
            id=name, job={}, backend="local", submitter="", created=time.time(), nodes=1, ranks_per_node=1
        )
        (tmp_path / name).mkdir()
        (tmp_path / name / "run.json").write_bytes(record.to_json())
        remember(record, str(tmp_path / name), None)

    set_clock(error)
    remember_a_local_run(f"first{error}")
    run = submit(Job(command=["p"]), Target(outputs=stack))
    remember_a_local_run(f"last{error}")
    ours = [f"last{error}", run.id, f"first{error}"]
    assert [each.id for each in remembered() if each.id in ours] == ours


def test_a_fast_clock_does_not_give_up_a_job_that_batch_has_yet_to_list(stack, set_clock):
    run = submit(Job(command=["p"]), Target(outputs=stack.model_copy(update={"controller": None})))
    Ledger.update(run.store, lambda ledger: setattr(ledger.entry(1), "job_id", "not-listed-yet"))
    set_clock(240)
    assert run.status(explain=False).state == "queued"


def test_a_fast_clock_does_not_refuse_a_block_with_time_left(stack, set_clock, emulator):
    emulator.set_faults(runnable="UNDETERMINED", blockEnds=true_time() + 43 * 60)
    set_clock(240)
    assert plan(Job(command=["p"], pool="block"), Target(outputs=stack)).spec.closes_at > true_time()


def test_a_fast_clock_still_waits_for_retention(stack, set_clock, monkeypatch):
    bucket, pauses = S3Store(f"s3://{stack.bucket}", Target(outputs=stack).aws.client("s3")), []
    bucket.write(DELETING, b"")
    monkeypatch.setattr(blobs, "LONGEST_DELETING_SECONDS", 120)
    set_clock(240)
    monkeypatch.setattr(blobs, "time", SimpleNamespace(sleep=lambda _: pauses.append(bucket.delete(DELETING))))
    blobs.wait_while_deleting(bucket)
    assert len(pauses) == 1


def test_a_fast_clock_hides_none_of_the_services_lines(stack, set_clock):
    logs, stream = boto3.client("logs"), {"logGroupName": stack.log_group, "logStreamName": "service/server/task"}
    logs.create_log_stream(**stream)
    logs.put_log_events(**stream, logEvents=[{"timestamp": int(true_time() * 1000), "message": "just now"}])
    set_clock(240)
    service = SimpleNamespace(aws=Target(outputs=stack).aws, stack=stack, outputs=SimpleNamespace(key="service"))
    assert [line.text for line in service_lines(service, 120, follow=False)] == ["just now"]


@pytest.mark.parametrize("error", [0, 0.4, -1.5, 2.9, 240, -240.7])
def test_the_time_settles_just_short_of_the_true_one_and_a_near_clock_is_left_alone(error, set_clock):
    def reply(at, took=0.05):
        clock.note_reply(int(at), at + error - took, at + error + took)
        return clock._offset

    offsets = [reply(1000 + 0.37 * call) for call in range(50)]
    if abs(error) < 2:
        assert set(offsets) == {0}
    else:
        known = [offset for offset in offsets if offset]
        assert known == sorted(known) and -0.2 < known[-1] + error <= 0
    assert reply(2000, took=600) == offsets[-1], "a reply that took long, as when a laptop sleeps, tells nothing"
