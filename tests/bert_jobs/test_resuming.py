"""What `train --resume` plans, for someone who may not have the first submitter's files. No rank starts."""

import json
import shutil
from pathlib import Path

import boto3
import pytest

from rankyard.runner.api import (
    Attempt,
    RankyardError,
    Target,
    command_for,
    open_run,
    plan,
    rerun_job,
    submit,
    train_job,
)
from rankyard.runner.contract.run.checkpoints import manifest
from rankyard.runner.contract.storage.stores import FolderStore
from rankyard.runner.runs.remembered import remember
from tests.support.commands import rankyard_here
from tests.support.stored_runs import stored_run


def add_checkpoint(store, with_position=True):
    """After three epochs. Releases 0.1 and 0.2 stored no position."""
    position = {"position": {"order": "", "rows": 320, "seen": 960}} if with_position else {}
    store.write("checkpoints/step-30/state.json", json.dumps({"step": 30} | position).encode())
    store.write(*manifest("checkpoints/step-30/", 30, {"DONE": ""}, node=0, nodes=1, attempt=1, in_source=False))


def stopped_here(folder, job, **checkpoint):
    """A local run of the job, which stopped at step 30."""
    planned, store = plan(job, output=folder), FolderStore(folder)
    store.write("run.json", planned.record.to_json())
    add_checkpoint(store, **checkpoint)
    remember(planned.record, str(folder), None)
    return open_run(folder)


@pytest.fixture(scope="module")
def theirs(bare_stack, emulator, tiny, corpus, tmp_path_factory):
    """A run on the stack, whose submitter's files are nowhere on this machine."""
    emulator.set_faults(runnable="UNDETERMINED")
    home, target = tmp_path_factory.mktemp("theirs"), Target(stack="dev")
    (home / "zoo").mkdir()
    (home / "zoo/net.py").write_text("def make(): ...")
    files = {"model": shutil.copytree(tiny, home / "model"), "model_zoo": home / "zoo"}
    job = train_job(shutil.copy(corpus, home), task="mlm", model_def="net.make", target=target, **files)
    run = submit(job.replace(pool="cpu"), target)
    add_checkpoint(run.store)
    shutil.rmtree(home)
    return run


def test_a_teammate_sends_the_stored_inputs_and_uploads_none_of_them(theirs):
    target, calls = Target(stack="dev"), []
    events = target.aws.client("s3").meta.events
    events.register("provide-client-params.s3", lambda params, model, **_: calls.append((model.name, params)))
    earlier = open_run(theirs.location, target)
    record = submit(train_job(resume=earlier, target=target), target, resume=earlier).record

    same = ("input data", "input model", "source", "data")
    assert [record.digests[what] for what in same] == [theirs.record.digests[what] for what in same]
    assert record.job.keys() == theirs.record.job.keys() and not record.job.keys() & {"digests", "uploaded"}
    written = {params["Key"] for name, params in calls if not name.startswith(("Get", "Head", "List"))}
    assert {name for name in written if record.id not in name} == {f"blobs/{record.digests['spec']}"}
    spec = json.loads(
        boto3.client("s3").get_object(Bucket=theirs.store.bucket, Key=f"blobs/{record.digests['spec']}")["Body"].read()
    )
    assert spec["inputs"]["data"]["listed"] and spec["inputs"]["data"]["address"].endswith(record.digests["input data"])
    assert record.job["prepared"] == theirs.record.job["prepared"]


def test_on_another_backend_they_are_fetched(theirs, corpus, capsys):
    job = train_job(resume=theirs)
    assert Path(job.inputs["data"]).read_bytes() == corpus.read_bytes() and (job.source / "net.py").exists()
    assert "not carried over: --pool." in capsys.readouterr().err


@pytest.mark.parametrize("from_release_0_1", [False, True])
def test_data_that_is_given_must_be_the_stored_data(theirs, corpus, tmp_path, from_release_0_1):
    earlier = open_run(theirs.location)
    if from_release_0_1:
        del earlier.record.digests["data"]
    moved = Path(shutil.copy(corpus, tmp_path / "moved.txt"))
    assert train_job(moved, resume=earlier).inputs["data"] == str(moved)
    moved.write_text(moved.read_text().replace("cat", "dog"))
    with pytest.raises(RankyardError, match=r"not what run .* trained on.* Leave out --data"):
        train_job(moved, resume=earlier)


def test_the_runs_profile_is_kept(theirs, tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[profile team]\naws_access_key_id = team\naws_secret_access_key = team\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    remember(theirs.record, theirs.location, "team")
    stored_run(tmp_path / "predict-1")
    done = rankyard_here("train", "--resume", "last", "--detach")
    assert done.returncode == 0, done.stderr
    resumed = open_run(done.stdout.strip())
    assert (resumed.profile, resumed.record.resumed_from) == ("team", theirs.id)


def test_a_local_runs_data_may_not_change_or_go(tiny, corpus, tmp_path):
    data = Path(shutil.copy(corpus, tmp_path))
    run = stopped_here(tmp_path / "run", train_job(data, task="mlm", model=tiny))
    assert train_job(resume=run).inputs["data"] == str(data)
    data.write_text("other rows\n")
    with pytest.raises(RankyardError, match="Put that data back"):
        train_job(resume=run)
    data.unlink()
    with pytest.raises(RankyardError, match="Give the same files with --data"):
        train_job(resume=run)


def test_nor_may_data_in_s3(bare_stack, tiny, corpus, tmp_path):
    s3 = boto3.client("s3")
    s3.put_object(Bucket=bare_stack.bucket, Key="data/1.txt", Body=b"rows")
    run = stopped_here(tmp_path / "run", train_job(f"s3://{bare_stack.bucket}/data", task="mlm", model=tiny))
    assert train_job(resume=run)
    assert train_job(corpus, resume=run), "the trainer compares it"
    add_checkpoint(run.store, with_position=False)
    with pytest.raises(RankyardError, match="cannot be compared"):
        train_job(corpus, resume=run)
    s3.put_object(Bucket=bare_stack.bucket, Key="data/2.txt", Body=b"more")
    with pytest.raises(RankyardError, match="not what run"):
        train_job(resume=run)


def test_a_length_must_leave_a_step_to_train(tiny, corpus, tmp_path):
    run = stopped_here(tmp_path / "run", train_job(corpus, task="mlm", model=tiny))
    assert train_job(resume=run, max_steps=30), "that still writes the model"
    with pytest.raises(RankyardError, match="is at step 30"):
        train_job(resume=run, max_steps=29)
    with pytest.raises(RankyardError, match=r"--epochs is 2, but run .* has trained 3"):
        train_job(resume=run, epochs=2)

    shutil.copytree(tiny, tmp_path / "run/model")
    run.store.write("summary.json", b'{"steps": 30}')
    Attempt(1, 1, 2, ended=2, state="succeeded").save(run.store)
    for options in ({}, {"epochs": 3}, {"epochs": 1}, {"max_steps": 30}, {"batch_size": 64}, {"batch_size": 8}):
        with pytest.raises(RankyardError, match="Nothing is left"):
            train_job(resume=run, **options)
    for options in ({"epochs": 4}, {"max_steps": 31}):
        assert train_job(resume=run, **options)


@pytest.mark.parametrize("change", [{"seed": 1}, {"max_length": 16}, {"text_column": "2"}, {"skip_bad_rows": True}])
def test_a_change_that_would_lose_the_place_in_the_rows_is_refused(tiny, corpus, tmp_path, change):
    run = stopped_here(tmp_path / "run", train_job(corpus, task="mlm", model=tiny))
    with pytest.raises(RankyardError, match="its checkpoint depends on that"):
        train_job(resume=run, **change)


def test_the_batch_size_may_change_only_if_the_checkpoint_holds_its_place(tiny, corpus, tmp_path):
    run = stopped_here(tmp_path / "run", train_job(corpus, task="mlm", model=tiny, epochs=5))
    assert "--batch-size=8" in train_job(resume=run, batch_size=8).command
    add_checkpoint(run.store, with_position=False)
    with pytest.raises(RankyardError, match=r"--batch-size is 8, but run .* had 32"):
        train_job(resume=run, batch_size=8)


def test_data_in_several_places_is_all_taken_over_and_all_compared(tiny, corpus, tmp_path):
    (more := tmp_path / "more.txt").write_text("more rows\n")
    run = stopped_here(tmp_path / "run", train_job([corpus, more], task="mlm", model=tiny))
    assert train_job(resume=run).inputs == run.record.job["inputs"]
    assert f"--data {corpus} --data {more}" in command_for(run)
    assert rerun_job(run).inputs == run.record.job["inputs"]
    assert rerun_job(run, data=more).inputs == {"data": str(more), "model": str(tiny)}
    for other in ([corpus], [more, corpus]):
        with pytest.raises(RankyardError, match="not what run"):
            train_job(other, resume=run)
