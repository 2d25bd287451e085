"""Runs whose nodes are one-node jobs, on the emulated Batch."""

import json

import boto3
import pytest

from rankyard.components.iam.policies import Account
from rankyard.components.iam.user_policies import submitter_statements
from rankyard.runner.api import Target, load_job, submit
from rankyard.runner.backends.batch.planning import account
from rankyard.runner.contract.control.ledger import Ledger
from tests.stack.calls import check_allowed, recorded_calls
from tests.support.elastic import COUNTING, printed, working_on
from tests.support.jobs import project
from tests.support.nano import survives_a_lost_host_and_a_resize
from tests.support.rig import rankyard, wait_until


def counting(folder, last_attempt=99, **job):
    environment = {"LAST_ATTEMPT": str(last_attempt)}
    return submit(load_job(project(folder, COUNTING, environment=environment, **job)), Target(stack="dev"))


def node_of(run, member):
    return f"{Ledger.require(run.store).entry(member.job).job_id}#0"


def test_a_program_saves_at_each_notice_past_ten_attempts_and_falls_back_to_on_demand(tmp_path, faults, monkeypatch):
    monkeypatch.setattr(account, "on_demand_price", lambda aws, name: {"m6i.large": 0.1, "m6i.xlarge": 0.2}[name])
    run = counting(tmp_path, 12, pool="spot,spare")
    assert run.record.price_per_hour == 0.06
    for attempt in range(1, 12):
        found = working_on(run, 1, attempt - 1)
        faults(notice=node_of(run, found.roster[0]), capacity={"dev-spot": 0} if attempt == 11 else {})
    status = run.wait(300)

    assert (status.state, status.attempt, [stay.pool for stay in status.path]) == ("succeeded", 12, ["spot", "spare"])
    said = [line.text.split() for line in run.logs(rank=0)]
    assert [words[2] for words in said[2::2]] == [words[1] for words in said[1:-1:2]] and len(said) == 24
    on_spot = [job for job in Ledger.require(run.store).jobs if job.pool == "spot" and job.spans]
    assert {(job.instance_type, job.price) for job in on_spot} == {("m6i.large", 0.05)}
    hours = sum(10 + stop - start for job in on_spot for start, stop in job.spans) / 3600
    assert status.saved == pytest.approx(0.05 * hours)
    rankyard("report", run.id, f"--output={tmp_path}/page.html")
    assert "Saved by Spot" in (tmp_path / "page.html").read_text()


def test_a_script_with_one_checkpoint_file_and_a_log_survives_a_lost_host_and_a_resize(tmp_path, faults):
    def lose(run, member):
        faults(loseHost=node_of(run, member))

    survives_a_lost_host_and_a_resize(tmp_path, Target(stack="dev"), lose, [3, 2, 1])


def test_on_demand_it_resizes_and_survivors_keep_their_data_and_a_cancel_ends_every_job(
    tmp_path, tended_stack, emulator, faults
):
    (tmp_path / "data.txt").write_text("rows")
    run = counting(tmp_path / "source", nodes="1-2", inputs={"data": str(tmp_path / "data.txt")})
    person = {"env": {"AWS_ACCESS_KEY_ID": "recorded-person"}}
    two = working_on(run, 2)
    assert rankyard("resize", run.id, "--nodes=1", "--force", **person).returncode == 0
    one = working_on(run, 1, two.generation)
    assert printed(run, one.generation, "the input is") == printed(run, two.generation, "the input is") != []
    faults(capacity={"dev-cpu": 1})
    assert rankyard("resize", run.id, "--nodes=3", "--force", **person).returncode == 0

    status = json.loads(rankyard("cancel", run.id, "--json", "--force", **person).stdout)
    assert (status["state"], status["attempt"]) == ("cancelled", one.generation) and printed(
        run, one.generation, "saved"
    )
    ids = [job.job_id for job in Ledger.require(run.store).jobs]
    batch = boto3.client("batch")
    wait_until(lambda: [job["status"] for job in batch.describe_jobs(jobs=ids)["jobs"]] == ["FAILED"] * 4)
    policy = submitter_statements(tended_stack, Account(tended_stack.account, tended_stack.region), [])
    check_allowed(recorded_calls(emulator, "recorded-person"), policy, {"batch:SubmitJob", "batch:TerminateJob"})


def test_with_too_few_nodes_it_releases_them_and_queues_again(tmp_path, faults):
    faults(capacity={"dev-spot": 1})
    run = counting(tmp_path, 1, nodes=2, pool="spot", join_timeout=12)
    wait_until(lambda: run.status().reason == "It has 1 of the 2 nodes that it needs.", 120, "the first node")
    wait_until(lambda: len(Ledger.require(run.store).jobs) > 2, 120, "the release")
    faults()
    assert run.wait(300).state == "succeeded"
    text = [line.text for line in run.logs()]
    assert text.count("counting from 0 on 2") == 2 and any(
        "releases its nodes, and queues again" in each for each in text
    )


def test_nodes_that_cannot_start_end_the_run_with_the_cause(tmp_path, faults):
    faults(failedPull="0-1")
    status = counting(tmp_path, pool="spot", attempts=2).wait(120)
    assert status.failure.kind == "image" and status.reason.startswith("2 nodes in a row failed"), status
