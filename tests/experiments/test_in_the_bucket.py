"""Holding, listing and deleting the runs of a stack, where no container is needed."""

import json
import time
from dataclasses import replace
from pathlib import Path

import boto3
import pytest

from rankyard.components.iam.user_policies import deleter_statements, submitter_statements
from rankyard.runner.api import Job, RankyardError, delete_run, list_runs, open_run, plan, submit_sweep, survey_runs
from rankyard.runner.contract.control.ledger import Ledger
from rankyard.runner.contract.control.run_index import INDEX, RunIndex
from rankyard.runner.contract.run.failures import Failure
from rankyard.runner.contract.storage.stores import S3Store
from rankyard.runner.controller import handler
from tests.stack.calls import check_allowed, recorded_calls
from tests.support.account import publish
from tests.support.commands import rankyard_here

RAISED = Failure("program", "It raised.")
ANA = "arn:aws:sts::123456789012:assumed-role/engineer/ana"


def jobs_sent(run):
    return len(Ledger.require(run.store).jobs)


def test_a_run_is_sent_to_batch_only_once_those_before_it_have_succeeded(stack):
    first, other = stack.queued(), stack.queued()
    second = stack.queued(after=[first, other])
    stack.finish(first)
    assert not jobs_sent(second) and other.id in second.status().reason and first.id not in second.status().reason
    stack.finish(other)
    assert jobs_sent(second) == 1


@pytest.mark.slow
def test_one_failure_ends_a_chain_in_one_pass_at_no_cost(stack):
    first = stack.queued()
    second = stack.queued(after=[first])
    sweep = submit_sweep(Job(command=["true"]), {"X": [1, 2]}, stack.target, after=[second])
    last = stack.queued(after=[sweep])
    stack.finish(first, RAISED)
    for run in (second, sweep, *sweep.trials(), last):
        status = run.status()
        assert (status.state, status.cost) == ("failed", 0) and f"{first.id} failed: It raised." in status.reason
    assert not any(map(jobs_sent, (second, *sweep.trials(), last))) and not stack.bucket.list("control/")


def test_a_run_that_waits_is_cancelled_at_once(stack):
    waiting = stack.queued(after=[stack.queued()])
    assert "cancelled" in rankyard_here("cancel", waiting.id).stdout and not jobs_sent(waiting)


@pytest.mark.slow
def test_a_sweep_keeps_to_its_trials_at_a_time_and_its_one_budget(stack):
    job = Job(command=["true"], max_cost=5)
    sweep = submit_sweep(job, {"X": [1, 2, 3, 4, 5]}, stack.target, rank_by="loss:min", at_once=2)
    trials = sweep.trials()
    assert list(map(jobs_sent, trials)) == [1, 1, 0, 0, 0]
    stack.finish(trials[0], RAISED, loss=0.1)
    assert list(map(jobs_sent, trials)) == [1, 1, 1, 0, 0]
    stack.finish(trials[1], hours=1.6, loss=0.3)
    status = sweep.wait(timeout=60, on_status=lambda _: stack.reconcile())
    assert list(map(jobs_sent, trials)) == [1, 1, 1, 0, 0]
    assert (status.state, status.winner, round(status.cost, 2)) == ("succeeded", trials[1].id, 5.2)
    assert "reached its cost limit" in status.warnings[0] and "4 of 5 trials did not succeed" in status.warnings[1]


def test_what_needs_a_controller_or_an_address_is_refused_first(stack):
    def refusal(**job):
        with pytest.raises(RankyardError) as error:
            plan(Job(command=["true"], **job), stack.target)
        return str(error.value)

    assert "Add `alerts`" in refusal(notify="topic")
    assert "no parameter /rankyard/dev/webhook" in refusal(notify="webhook")
    assert "names start with rankyard/dev/webhook" in refusal(notify="ssm:/rankyard/dev/database")
    publish(stack.outputs.model_copy(update={"controller": None}))
    assert "Remove controller: false" in refusal(notify="webhook")
    with pytest.raises(RankyardError, match="needs the stack's controller"):
        submit_sweep(Job(command=["true"]), {"X": [1]}, stack.target)
    with pytest.raises(RankyardError, match="Waiting for another run needs the stack's controller"):
        stack.queued(after=[stack.queued()])


def test_the_topic_hears_once_how_a_run_ended(stack):
    sns, sqs = boto3.client("sns"), boto3.client("sqs")
    topic, queue = sns.create_topic(Name="alerts")["TopicArn"], sqs.create_queue(QueueName="heard")["QueueUrl"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=stack.account.arn("sqs", "heard"))
    publish(stack.outputs.model_copy(update={"alerts_topic_arn": topic}))
    run = stack.finish(stack.queued(notify="topic"), RAISED)
    stack.reconcile()
    (heard,) = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=9)["Messages"]
    lines = json.loads(heard["Body"])["Message"].splitlines()
    assert lines[:3] == [f"Run {run.id} failed. It raised.", "Metric: eval/loss 0.5", "Estimated cost: $2.00"]


def test_last_is_never_a_record_that_a_job_could_have_written(stack, tmp_path, monkeypatch):
    run = stack.queued()
    stack.bucket.write("runs/zzz/run.json", replace(run.record, id="zzz").to_json())
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert open_run("last", stack.target).id == run.id


@pytest.mark.slow
def test_jobs_filters_and_adds_up(stack):
    old = stack.finish(stack.queued("bert"), hours=2, submitter=ANA, created=time.time() - 3 * 86400)
    failed = stack.finish(stack.queued("bert-large", pool="gpu"), RAISED, loss=7)
    queued = stack.queued("other")

    def listed(*flags):
        return [run["id"] for run in json.loads(rankyard_here("jobs", "--stack=dev", "--json", *flags).stdout)]

    assert listed() == [queued.id, failed.id, old.id]
    assert listed("--name=bert") == listed("--state=failed,succeeded") == [failed.id, old.id]
    assert listed("--by=ana") == listed("--older-than=2d") == [old.id]
    assert listed("--by=me") == listed("--since=2d") == [queued.id, failed.id]
    assert "Did you mean failed" in rankyard_here("jobs", "--state=faild").stderr
    row = rankyard_here("jobs", "--stack=dev", "--limit=2").stdout.splitlines()[2].split()
    assert row[:4] + row[-4:-1] == [failed.id, "failed", "rankyard/dev", "gpu", "eval/loss", "7", "$2.00"]
    survey = survey_runs(stack.target, limit=1)
    assert (survey.total.runs, round(survey.total.cost, 2), round(survey.by_person["ana"].cost, 2)) == (3, 6, 4)
    assert {pool: total.runs for pool, total in survey.by_pool.items()} == {
        "rankyard/dev cpu": 2,
        "rankyard/dev gpu": 1,
    }


@pytest.mark.slow
def test_finished_runs_are_listed_from_the_index_which_mends_itself(stack, emulator, monkeypatch):
    runs = [stack.finished() for _ in range(3)]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "recorded-lister")
    whole = survey_runs(stack.target).runs
    assert not [call for call in recorded_calls(emulator, "recorded-lister") if "/runs/" in call[1]]
    stack.bucket.write(INDEX, b"[")
    assert [run.id for run in survey_runs(stack.target).runs] == [run.id for run in whole]
    assert len(RunIndex.require(stack.bucket).runs) == 3
    runs[0].store.delete_many(list(runs[0].store.list()))
    assert [run.id for run in survey_runs(stack.target).runs] == [runs[2].id, runs[1].id]
    policy = submitter_statements(stack.outputs, stack.account, [])
    check_allowed(recorded_calls(emulator, "recorded-lister"), policy, {"s3:PutObject"})


def test_delete_takes_only_what_was_asked_and_needs_a_policy_of_its_own(stack, emulator, monkeypatch):
    run, other = stack.finished(), stack.finished()
    before = set(stack.bucket.list())
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "recorded-deleter")
    assert json.loads(rankyard_here("delete", run.id, "--only-checkpoints", "--yes", "--json").stdout)["files"] == 2
    assert before - set(stack.bucket.list()) == {name for name in before if f"{run.id}/checkpoints/" in name}
    assert rankyard_here("delete", run.id, "--yes").returncode == 0
    assert set(stack.bucket.list()) == {name for name in before if run.id not in name}
    assert [each.id for each in survey_runs(stack.target).runs] == [other.id]

    calls, policy = recorded_calls(emulator, "recorded-deleter"), submitter_statements(stack.outputs, stack.account, [])
    with pytest.raises(AssertionError, match="denies:\ns3:DeleteObject"):
        check_allowed(calls, policy, set())
    check_allowed(calls, policy + deleter_statements(stack.outputs, stack.account), {"s3:DeleteObject"})


@pytest.mark.slow
def test_a_run_that_is_unfinished_served_needed_or_another_s_is_not_deleted(stack):
    served, before, read = stack.finished(), stack.finished(), stack.finished()
    anas = open_run(stack.finish(stack.queued(), submitter=ANA).id)
    reader = stack.queued(inputs={"start": f"{read.location}/checkpoints/step-1/"})
    stack.serve(served.id, previous=f"{before.location}/model/")
    kept = set(stack.bucket.list())
    for run, why in {
        reader: "is queued",
        served: "as the service of stack dev needs it",
        before: "a rollback of the service",
        read: f"as run {reader.id} needs it",
        anas: "not yours",
    }.items():
        with pytest.raises(RankyardError, match=why):
            delete_run(run)
    with pytest.raises(RankyardError, match="needs it"):
        delete_run(read, only_checkpoints=True)
    assert set(stack.bucket.list()) == kept
    assert delete_run(served, only_checkpoints=True).files == 2 and delete_run(anas, force=True).files


@pytest.mark.slow
def test_a_winner_or_a_kept_runs_input_goes_only_by_force(stack):
    sweep = submit_sweep(Job(command=["true"]), {"X": [1, 2]}, stack.target, rank_by="loss:min", at_once=2)
    loser, winner = (stack.finish(trial, loss=loss) for trial, loss in zip(sweep.trials(), (2, 1), strict=True))
    with pytest.raises(RankyardError, match=f"as sweep {sweep.id}, whose winner it is, needs it. Add --force"):
        delete_run(winner)
    reader = stack.finished(inputs={"model": f"{sweep.location}/winner/model/"})
    with pytest.raises(RankyardError, match=f"as run {reader.id} needs it. Add --force"):
        delete_run(sweep)
    assert delete_run(loser).files and delete_run(winner, only_checkpoints=True).files
    assert delete_run(sweep, force=True).runs == [winner.id]


@pytest.mark.parametrize("is_held", [False, True])
def test_a_run_whose_client_dies_before_its_record_is_stored_never_existed(stack, is_held, monkeypatch):
    earlier, write = stack.queued("first"), S3Store.write

    def die_at_the_record(store, name, *more, **options):
        if name == "run.json":
            raise KeyboardInterrupt
        write(store, name, *more, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(S3Store, "write", die_at_the_record)
        stack.queued("half", after=[earlier] * is_held)
    (plan,) = [name for name in stack.bucket.list("control/") if "/half-" in name]
    stack.finish(earlier)
    assert stack.bucket.head(plan)  # Its client may only be slow.

    monkeypatch.setattr(handler, "CLAIM_SECONDS", 0)
    stack.reconcile()
    ledger = Ledger.require(S3Store(f"{stack.bucket.address}/runs/{Path(plan).stem}", stack.bucket.client))
    assert not stack.bucket.head(plan) and not any(job.job_id for job in ledger.jobs)
    assert [run.id for run in list_runs(stack.target)] == [earlier.id]
