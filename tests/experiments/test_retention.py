"""The daily pass deletes what is old, and nothing that a kept run or the service refers to."""

import json
import time
from types import SimpleNamespace

import boto3
import pytest

from rankyard.components import RetentionSettings
from rankyard.components.iam.controller_policy import retention_statements
from rankyard.runner.api import Job, RankyardError, submit_sweep
from rankyard.runner.backends.batch.submitting import blobs
from rankyard.runner.contract.control.retention import DELETING
from rankyard.runner.contract.run.failures import Failure
from rankyard.runner.contract.storage.stores import S3Store
from rankyard.runner.controller.retention import RetentionPlan, expire
from tests.runs.checkpoints import marked
from tests.stack.calls import check_allowed, recorded_calls

DAY = 86400
EVERYTHING = ("checkpoints", "runs", "blobs", "prepared", "results")


@pytest.fixture
def after_days(stack, emulator, request):
    """Runs the pass with an age of 30 days for these kinds, within the policy for them. Returns what it deleted."""
    keys = (f"recorded-{request.node.name}-{number}-" for number in range(99))

    def run_pass(days, *kinds):
        before, ages, key = set(stack.bucket.list()), dict.fromkeys(kinds, 30 * DAY), next(keys)
        bucket = S3Store(stack.bucket.address, boto3.client("s3", aws_access_key_id=key, aws_secret_access_key="x"))
        expire(RetentionPlan(bucket.bucket, "rankyard/dev", **ages), bucket, time.time() + days * DAY)
        policy = retention_statements(stack.outputs, [], stack.account, RetentionSettings(**ages))
        check_allowed(recorded_calls(emulator, key), policy, {"s3:ListBucket"})
        return before - set(stack.bucket.list())

    return run_pass


def files_of(stack, *runs):
    return {name for name in stack.bucket.list() for run in runs if run.id in name}


def edit_record(run, **changes):
    run.store.write("run.json", json.dumps(json.loads(run.read("run.json")) | changes).encode())


def test_each_age_deletes_its_own_kind_once_it_has_passed(stack, after_days, tmp_path):
    (tmp_path / "data.txt").write_text("rows")
    run = stack.finished(inputs={"data": str(tmp_path / "data.txt")})
    prepared = {f"prepared/{'a' * 64}/data.txt/DONE", f"prepared/packages/{'b' * 64}.tar.gz"}
    for name in (*prepared, "results/1.json", "mine/notes.txt", "runs/by-hand/notes.txt", "blobs/notes.txt"):
        stack.bucket.write(name, b"")
    stack.serve(None)

    assert after_days(29, *EVERYTHING) == set()
    assert after_days(31, "blobs") == set()
    assert after_days(31, "results") == {"results/1.json"}
    assert after_days(31, "prepared") == prepared
    checkpoints = {name for name in files_of(stack, run) if "/checkpoints/" in name}
    assert after_days(31, "checkpoints") == checkpoints != set()
    whole = files_of(stack, run)
    assert after_days(31, "runs") == whole
    assert after_days(31, "blobs")
    left = {"mine/notes.txt", "runs/by-hand/notes.txt", "blobs/notes.txt", "index/runs.json"}
    assert set(stack.bucket.list()) == left | {"stack/rankyard/dev/outputs.json"}


@pytest.mark.slow
def test_what_is_served_or_unfinished_stays_with_all_that_it_came_from(stack, after_days, tmp_path):
    for name, text in {"kept/shared": "1", "kept/own": "2", "lost/shared": "1", "lost/own": "3"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    base = stack.finished(inputs={"data": str(tmp_path / "kept")})
    edit_record(base, digests=base.record.digests | {"prepared data": "a" * 64})
    stack.bucket.write(f"prepared/{'a' * 64}/own/DONE", b"")
    served = stack.finished(inputs={"model": f"{base.location}/model/"})
    resumable, elsewhere = stack.finished(), stack.finished()
    edit_record(elsewhere, stack="rankyard/prod")
    stack.queued(inputs={"start": f"{resumable.location}/checkpoints/step-1/"})
    stack.serve(served.id)
    needed = set(stack.bucket.list())
    needed -= {name for name in files_of(stack, base, served) if "/checkpoints/" in name}
    stack.finished(inputs={"data": str(tmp_path / "lost")})

    after_days(31, *EVERYTHING)
    assert set(stack.bucket.list()) == needed


def test_a_run_that_failed_keeps_its_last_checkpoint_and_its_best(stack, after_days):
    run = stack.queued()
    for step in (2, 3, 4):
        for name, content in marked(step, {"best.json": b'{"step": 2, "is_kept": true}'}).items():
            run.store.write(name, content)
    stack.finish(run, Failure("program", "It raised."))
    assert {name.split("/")[3] for name in after_days(31, "checkpoints")} == {"step-1", "step-3"}
    assert after_days(32, "checkpoints") == set()


@pytest.mark.slow
def test_a_sweep_goes_only_with_its_trials(stack, after_days):
    sweep = submit_sweep(Job(command=["true"]), {"X": [1, 2]}, stack.target, rank_by="loss:min")
    first, second = sweep.trials()
    stack.finish(first)
    assert after_days(31, "runs") == set()
    stack.finish(second, loss=0.1)
    stack.serve(second.id)
    assert after_days(31, "runs") == set()
    stack.serve(None)
    whole = files_of(stack, sweep, first, second)
    assert after_days(31, "runs") == whole


@pytest.mark.parametrize("record", [b"{", b'{"format": 2}'], ids=["damaged", "later"])
@pytest.mark.slow
def test_a_record_that_cannot_be_read_stops_the_pass(stack, after_days, record):
    stack.finished()
    (unread := stack.finished()).store.write("run.json", record)
    before = set(stack.bucket.list())
    with pytest.raises(RankyardError, match=unread.id):
        after_days(31, *EVERYTHING)
    assert set(stack.bucket.list()) == before


def test_a_submission_and_the_deleting_of_blobs_never_overlap(stack, monkeypatch):
    stack.bucket.write(f"blobs/{'c' * 64}", b"old")
    stack.bucket.write("blobs/keys/being-submitted", b"")
    bucket = stack.bucket
    expire(RetentionPlan(bucket.bucket, "rankyard/dev", blobs=1), bucket, time.time() + 60)
    assert bucket.head(f"blobs/{'c' * 64}")

    bucket.write(DELETING, b"")
    while_waiting = []

    def the_pass_ends(seconds):
        while_waiting.append(bucket.list("runs/"))
        bucket.delete(DELETING)

    monkeypatch.setattr(blobs, "time", SimpleNamespace(time=time.time, sleep=the_pass_ends))
    stack.queued()
    assert while_waiting == [{}] and bucket.list("runs/")
