"""Prepared data in a bucket, from the plan to a node and on to retention. The nodes' part runs in this process."""

import os
import shutil
import time
from unittest import mock

import pytest

from rankyard.components import RetentionSettings
from rankyard.components.iam.controller_policy import retention_statements
from rankyard.runner.api import RankyardError, plan, submit
from rankyard.runner.backends.batch.planning import fit
from rankyard.runner.bert.data import tokenising
from rankyard.runner.bert.prepare import prepare
from rankyard.runner.bert.settings import Settings
from rankyard.runner.bert_jobs import building
from rankyard.runner.bert_jobs.jobs import prepare_job, train_job
from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.controller.retention import RetentionPlan, expire
from rankyard.runner.controller.sweeps import TrialsInBucket
from rankyard.runner.node.logs.log import Log
from rankyard.runner.node.staging.inputs import StagedInputs
from tests.support.bert import write_text
from tests.support.iam import allows

DAY = 86400


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(building, "check_data", lambda *_, **__: {})
    (tmp_path / "data/sub").mkdir(parents=True)
    write_text(tmp_path / "data/b.txt", 20), write_text(tmp_path / "data/sub/c.txt", 30)
    return tmp_path / "data"


def staged(stack, run, folder):
    spec = Spec.from_json(stack.bucket.read(f"blobs/{run.record.digests['spec']}"))
    inputs = StagedInputs(spec, 0, folder / run.id, Log())
    inputs.fetch()
    return inputs


def as_its_node(stack, run, folder):
    """Prepare its data. Returns the files that it tokenised, and those whose prepared data it stored."""
    inputs, before = staged(stack, run, folder), set(stack.bucket.list("prepared/"))
    with (
        mock.patch.dict(os.environ, inputs.variables),
        mock.patch("rankyard.runner.bert.data.cache.write_shard", wraps=tokenising.write_shard) as written,
    ):
        prepare(Settings())
    (uploader,) = inputs.uploaders
    uploader.upload()
    assert stack.bucket.list("prepared/").keys() - before == {
        f"prepared/{uploader.name_in_store(name)}" for name in uploader.hashes
    }
    return [call.args[0].name for call in written.call_args_list], sources_in(set(stack.bucket.list()) - before)


def sources_in(names):
    marks = [name for name in names if name.startswith("prepared/") and name.endswith("/DONE")]
    return sorted(name.split("/", 3)[3].removesuffix("/DONE") for name in marks)


def training(stack, data, model):
    return train_job(data, task="mlm", model=model, target=stack.target)


def test_one_more_file_is_all_that_is_fetched_tokenised_and_stored(stack, tiny, data, tmp_path):
    first = submit(prepare_job(data, task="mlm", model=tiny, target=stack.target), stack.target)
    assert as_its_node(stack, first, tmp_path) == (["b.txt", "sub/c.txt"],) * 2
    assert plan(training(stack, data, tiny), stack.target).unprepared == []

    write_text(data / "a.txt", 10)
    (folder,) = plan(training(stack, data, tiny), stack.target).unprepared
    assert not TrialsInBucket(stack.bucket).is_prepared(folder)
    second = submit(training(stack, data, tiny), stack.target)
    assert as_its_node(stack, second, tmp_path) == (["a.txt"],) * 2
    assert os.listdir(tmp_path / second.id / "inputs/data") == ["a.txt"]
    assert TrialsInBucket(stack.bucket).is_prepared(folder)

    write_text(data / "b.txt", 21)
    assert as_its_node(stack, submit(training(stack, data, tiny), stack.target), tmp_path) == (["b.txt"],) * 2


def test_it_is_found_beside_more_than_one_listing_holds(stack, tiny, data, tmp_path):
    def one_to_a_page(params, **_):
        params["MaxKeys"] = 1

    as_its_node(stack, submit(training(stack, data, tiny), stack.target), tmp_path)
    target = stack.target
    target.aws.client("s3").meta.events.register("provide-client-params.s3.ListObjectsV2", one_to_a_page)
    assert plan(training(stack, data, tiny), target).unprepared == []


@pytest.mark.slow
def test_gpus_refuse_only_what_is_neither_prepared_nor_promised(stack, tiny, data, tmp_path, monkeypatch):
    def on_gpus(*after):
        return plan(training(stack, data, tiny).replace(pool="gpu"), stack.target, after=after)

    small = write_text(tmp_path / "a.txt", 2)
    monkeypatch.setattr(fit, "LARGEST_UNPREPARED_ON_GPUS", small.stat().st_size)
    earlier = submit(prepare_job(data, task="mlm", model=tiny, target=stack.target), stack.target)
    shutil.copy(small, data)
    with pytest.raises(RankyardError, match="is not prepared"):
        on_gpus()
    on_gpus(earlier)
    as_its_node(stack, earlier, tmp_path)
    on_gpus()
    write_text(data / "z.txt", 2)
    with pytest.raises(RankyardError, match="is not prepared"):
        on_gpus(earlier)


@pytest.mark.slow
def test_retention_keeps_the_very_files_that_a_kept_run_reads(stack, tiny, data, tmp_path):
    def left_after(days):
        expire(
            RetentionPlan(stack.bucket.bucket, "rankyard/dev", prepared=30 * DAY),
            stack.bucket,
            time.time() + days * DAY,
        )
        return sources_in(stack.bucket.list())

    def forget(run):
        stack.finish(run)
        stack.bucket.delete_many([name for name in stack.bucket.list() if run.id in name])

    first = submit(training(stack, data, tiny), stack.target)
    as_its_node(stack, first, tmp_path)
    (data / "b.txt").rename(data / "a.txt")
    second = submit(training(stack, data, tiny), stack.target)
    as_its_node(stack, second, tmp_path)
    assert left_after(31) == ["a.txt", "b.txt", "sub/c.txt"]
    forget(first)
    assert left_after(29) == ["a.txt", "b.txt", "sub/c.txt"]

    listed = f"blobs/{second.record.digests['folders of prepared data']}"
    policy = retention_statements(stack.outputs, [], stack.account, RetentionSettings(prepared=30 * DAY))
    assert allows({"Statement": policy}, "s3:GetObject", stack.account.s3_arn(f"{stack.bucket.bucket}/{listed}"))
    content = stack.bucket.read(listed)
    stack.bucket.delete(listed)
    assert left_after(31) == ["a.txt", "b.txt", "sub/c.txt"]
    stack.bucket.write(listed, content)
    assert left_after(31) == ["a.txt", "sub/c.txt"]
    forget(second)
    assert left_after(31) == [] and not stack.bucket.list("prepared/")


@pytest.mark.parametrize("is_in_s3", [False, True])
def test_a_checkpoint_given_as_the_model_leaves_its_optimizer_behind(stack, tiny, data, tmp_path, is_in_s3, capfd):
    model = shutil.copytree(tiny, tmp_path / "step-4")
    for name in ("optimizer.safetensors", "best.safetensors"):
        (model / name).write_bytes(b"moments")
    if is_in_s3:
        for path in model.iterdir():
            stack.bucket.write(f"runs/a/checkpoints/step-4/{path.name}", path.read_bytes())
        model = f"{stack.bucket.address}/runs/a/checkpoints/step-4"
    run = submit(training(stack, data, model), stack.target)
    assert "stays behind: best.safetensors, optimizer.safetensors." in capfd.readouterr().err
    assert sorted(os.listdir(staged(stack, run, tmp_path).variables["RANKYARD_INPUT_MODEL"])) == sorted(
        os.listdir(tiny)
    )
    assert b"moments" not in [stack.bucket.read(name) for name in stack.bucket.list("blobs/")]

    own = stack.queued(inputs={"model": str(model)})  # A user's program may want all of it.
    assert "optimizer.safetensors" in os.listdir(staged(stack, own, tmp_path).variables["RANKYARD_INPUT_MODEL"])
