"""The emulator's queues are as unkind as Batch's. In this process, with attempts that last until the job is ended."""

import time
from types import SimpleNamespace

import pytest

from tests.emulator import chance
from tests.emulator.jobs import BatchWithJobs, Job
from tests.support.rig import wait_until

_HOST = {"VCpuInfo": {"DefaultVCpus": 2}, "MemoryInfo": {"SizeInMiB": 8192}}


@pytest.fixture
def batch(monkeypatch):
    """One queue, whose maxvCpus are those of three nodes."""

    def attempt(job, number):
        while not job.stop_reason:
            time.sleep(0.01)
        return {"container": {"exitCode": 143}, "statusReason": job.stop_reason}

    monkeypatch.setattr(Job, "_attempt", attempt)
    monkeypatch.delenv("EMULATOR_SEED", raising=False)
    chance.reset()
    ec2 = SimpleNamespace(describe_instance_types=lambda **_: {"InstanceTypes": [_HOST]})
    reasons = []
    events = SimpleNamespace(put=lambda _, job: reasons.append(job.get("statusReason", "")), close=lambda: None)
    batch = BatchWithJobs("us-east-1", lambda _: ec2, {"reasonDelay": 0.01}, str, events)
    batch.reasons = reasons
    resources = {
        "type": "EC2",
        "maxvCpus": 6,
        "instanceTypes": ["m6i.large"],
        "instanceRole": "arn:aws:iam::123456789012:instance-profile/nodes",
        "securityGroupIds": ["sg-1"],
        "imageId": "ami-1",
    }
    batch.create_compute_environment({"computeEnvironmentName": "pool", "computeResources": resources})
    batch.create_job_queue({"jobQueueName": "pool", "computeEnvironmentOrder": [{"computeEnvironment": "pool"}]})
    nodes = {"numNodes": 1, "mainNode": 0, "nodeRangeProperties": [{"targetNodes": "0:", "container": {"vcpus": 1}}]}
    batch.register_job_definition({"jobDefinitionName": "any", "type": "multinode", "nodeProperties": nodes})
    yield batch
    batch.close()


def submit(batch, nodes=1):
    request = {"jobName": "job", "jobQueue": "pool", "jobDefinition": "any", "nodeOverrides": {"numNodes": nodes}}
    return batch.jobs[batch.submit_job(request)["jobId"]].record


def end(batch, job):
    batch.terminate_job({"jobId": job["jobId"], "reason": "Enough"})


def reaches(job, status):
    return wait_until(lambda: job["status"] == status, what=status)


def test_a_blocked_head_holds_up_a_job_that_would_fit_and_alone_gets_a_reason(batch):
    batch.faults["capacity"] = {"pool": 1}
    head, behind = submit(batch, 2), submit(batch, 1)
    reaches(behind, "RUNNABLE")
    wait_until(lambda: head.get("statusReason", "").startswith("CAPACITY"))
    assert behind["status"] == "RUNNABLE" and "statusReason" not in behind
    end(batch, head)
    reaches(behind, "STARTING")


def test_the_reason_comes_late_and_may_be_undetermined_at_first(batch, monkeypatch):
    batch.faults.update(capacity={"pool": 0}, reasonDelay=3600)
    reaches(head := submit(batch), "RUNNABLE")
    job = batch.jobs[head["jobId"]]
    for blocked_for in (3599, 3600, 7200):
        job._explain("CAPACITY", blocked_for, is_known_at_first=False)
    assert [reason.partition(" ")[0] for reason in batch.reasons] == ["", "UNDETERMINED", "CAPACITY"]


def test_maxvcpus_is_for_all_jobs_together_and_waiting_for_it_is_no_reason(batch):
    first, second = submit(batch, 2), submit(batch, 2)
    reaches(first, "STARTING")
    reaches(second, "RUNNABLE")
    time.sleep(0.1)
    assert second["status"] == "RUNNABLE" and "statusReason" not in second
    end(batch, first)
    reaches(second, "STARTING")


def test_some_queued_jobs_start_although_they_were_ended(batch):
    with batch.placing:  # None is placed before all have been ended.
        jobs = [submit(batch) for _ in range(8)]
        for job in jobs:
            end(batch, job)
    for job in jobs:
        reaches(job, "FAILED")
    assert {len(job["attempts"]) for job in jobs} == {0, 1}


def test_with_the_fault_even_a_job_that_lacks_capacity_loses_the_race(batch):
    batch.faults.update(capacity={"pool": 0}, lostRace=True)
    reaches(job := submit(batch), "RUNNABLE")
    end(batch, job)
    assert reaches(job, "FAILED") and len(job["attempts"]) == 1
