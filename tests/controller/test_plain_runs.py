"""The controller, from its own bundle, tending runs that are one multi-node job at a time."""

import json
import time

import boto3

from rankyard.components.iam.policies import Account
from rankyard.components.iam.user_policies import submitter_statements
from rankyard.runner.api import Target, load_job, open_run, plan, submit
from rankyard.runner.contract.control.ledger import Ledger
from rankyard.runner.contract.storage.stores import S3Store
from tests.stack.calls import check_allowed, recorded_calls
from tests.support.elastic import COUNTING, printed
from tests.support.jobs import project
from tests.support.rig import rankyard, wait_until


def counting(folder, last_attempt=99, **job):
    return load_job(project(folder, COUNTING, environment={"LAST_ATTEMPT": str(last_attempt)}, **job))


def concluded(run):
    """Only the bucket is looked at, so all that happens meanwhile is the controller's doing."""
    folder, _, name = run.record.batch.control_plan.rpartition("/")
    wait_until(lambda: not S3Store(folder, boto3.client("s3")).head(name), 400, "the controller's outcome")
    return Ledger.require(run.store)


def is_counting(run, attempt=1):
    return wait_until(lambda: printed(run, attempt, "counting"), 300, "the program")


def test_with_no_client_a_job_falls_back_twice_and_succeeds(tmp_path, tended_stack, emulator, faults):
    faults(capacity={"dev-cpu": 0, "dev-gpu": 1})
    file = project(tmp_path, COUNTING, nodes=2, environment={"LAST_ATTEMPT": "1"})
    person = {"env": {"AWS_ACCESS_KEY_ID": "recorded-person", "RANKYARD_STACK": "dev"}, "cwd": tmp_path}
    sent = rankyard("run", "-f", file, "--pool=cpu,gpu,spare", "--max-cost=5", "--detach", **person)
    assert "pool gpu (g4dn.xlarge), with 1 rank on each node. Cost: $7.20 an hour." in sent.stderr, sent.stderr
    run = open_run(sent.stdout.strip())

    ledger = concluded(run)
    assert [(job.pool, job.tries) for job in ledger.jobs] == [("cpu", 0), ("gpu", 0), ("spare", 1)]
    status = json.loads(rankyard("wait", run.id, "--json", **person).stdout)
    assert (status["state"], status["attempt"]) == ("succeeded", 1)
    assert [stay["pool"] for stay in status["path"]] == ["cpu", "gpu", "spare"]
    ((start, stop),) = ledger.jobs[-1].spans
    assert abs(status["cost"] - 2 * (stop - start + 10) / 1000) < 1e-9
    move = "It moved from pool gpu to spare. Batch says: CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY"
    assert move in rankyard("status", run.id, **person).stdout
    assert "dev spare" in rankyard("jobs", **person).stdout
    assert rankyard("logs", run.id, **person).stdout.count("counting from 0 on 2") == 2
    rankyard("report", run.download(tmp_path / "copy"), "--output=page.html", **person)
    assert move in (tmp_path / "page.html").read_text()
    startup = json.loads(rankyard("report", run.id, "--json", **person).stdout)["runs"][0]["startup"]
    # The emulator may start a job before the controller has looked, and the two parts are then one figure.
    assert (startup["queue"] is None) == (ledger.jobs[-1].placed is None) and startup["staging"] > 0
    policy = submitter_statements(tended_stack, Account(tended_stack.account, tended_stack.region), [])
    check_allowed(recorded_calls(emulator, "recorded-person"), policy, {"batch:SubmitJob"})


def test_a_frozen_main_node_is_retried_until_no_attempt_is_left(tmp_path, faults, monkeypatch):
    monkeypatch.setenv("RANKYARD_TIMEOUT_SCALE", "0.1")
    twice, once = (submit(counting(tmp_path, 2, attempts=each), Target(stack="dev")) for each in (2, 1))
    for run in (twice, once):
        is_counting(run)
    faults(freeze=[f"{run.record.batch.job_id}#0" for run in (twice, once)])

    assert [job.first_attempt for job in concluded(twice).jobs] == [1, 2]
    assert (twice.status().state, twice.status().attempt) == ("succeeded", 2)
    assert [line.attempt for line in twice.logs() if line.text.startswith("counting")] == [1, 2]
    assert "The main node froze" in twice.attempts()[0].failure.message
    assert len(concluded(once).jobs) == 1
    (attempt,) = once.attempts()  # Its node could not write this.
    assert (
        attempt.ended and attempt.failure == once.status().failure and "No attempt is left" in attempt.failure.message
    )
    assert "Node 0 was lost" in once.status().warnings[0]


def test_a_run_saves_before_its_block_ends_and_goes_on_in_the_next_pool_with_what_money_is_left(tmp_path, faults):
    faults(blockEnds=(end := time.time() + 40 * 60 + 40))
    job = counting(tmp_path, pool=["block", "spare"], max_cost=0.11)  # That buys 110 s.
    assert "Capacity Block is left, after a checkpoint, at" in plan(job, Target(stack="dev")).summary()
    run = submit(job, Target(stack="dev"))

    ledger = concluded(run)
    first, second = run.attempts()
    assert "Capacity Block is ending" in first.failure.message and first.ended < end - 30 * 60
    assert second.first_step == int(printed(run, 1, "saved")[0].split()[1])
    assert ledger.outcome.failure.kind == "cost" and 0.07 < run.status().cost < 0.11 and printed(run, 2, "saved")


def test_a_job_that_a_person_stopped_is_not_sent_again(tmp_path, faults):
    faults(runnable="UNDETERMINED")
    by_command, in_console = (submit(counting(tmp_path, pool="cpu,spare"), Target(stack="dev")) for _ in range(2))
    by_command.cancel()
    boto3.client("batch").terminate_job(jobId=in_console.record.batch.job_id, reason="Too dear")
    for run in (by_command, in_console):
        assert len(concluded(run).jobs) == 1 and run.status().state == "cancelled"


def test_a_deadline_moves_it_on_and_a_second_job_of_its_name_exits_before_it_trains(tmp_path, faults):
    faults(runnable="UNDETERMINED")
    run = submit(counting(tmp_path, pool="cpu,spare", fallback_after=4), Target(stack="dev"))
    wait_until(lambda: run.status().reason.startswith("In pool spare"), 60, "the move")
    assert run.status().moves == ["It moved from pool cpu to spare. It did not get its nodes within 4 s."]
    folder, _, name = run.record.batch.control_plan.rpartition("/")
    batch, planned = boto3.client("batch"), json.loads(S3Store(folder, boto3.client("s3")).read(name))
    twin = batch.submit_job(**planned["pools"][0]["request"])["jobId"]
    faults()
    is_counting(run)
    wait_until(lambda: batch.describe_jobs(jobs=[twin])["jobs"][0]["status"] == "FAILED", 120, "the twin's end")
    (attempt,) = batch.describe_jobs(jobs=[twin])["jobs"][0]["attempts"]
    stream = {"logGroupName": run.record.batch.log_group, "logStreamName": attempt["container"]["logStreamName"]}
    assert [each["message"] for each in boto3.client("logs").get_log_events(**stream)["events"]] == [
        "[rankyard] The run does not use this job, so it exits without training."
    ]
    run.cancel()
    assert run.wait(120).state == "cancelled" and printed(run, 1, "saved")


def test_a_plain_job_needs_no_controller(tmp_path, faults):
    faults(noLambda=True)
    run = submit(counting(tmp_path, 1), Target(stack="dev"))
    status = run.wait(300)
    assert status.state == "succeeded" and status.cost > 0.01 and Ledger.require(run.store).outcome is None
    faults()
    assert concluded(run).outcome.failure is None and run.status() == status
