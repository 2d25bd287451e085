"""A checkpoint holds its place in the rows, and knows which rows those are."""

import json
import shutil
from itertools import pairwise

import pytest

from rankyard.runner.bert.loop.loader import BatchLoader
from rankyard.runner.errors import RankyardError
from tests.support.bert import labelled_rows, run_here, write_csv

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.fixture(scope="module")
def options(tiny, topics):
    return {"task": "classify", "model": tiny, "data": topics, "epochs": 2, "batch_size": 7, "precision": "fp32"}


@pytest.fixture(scope="module")
def first(options, tmp_path_factory):
    """Its 60 rows make 9 steps an epoch, and it keeps a checkpoint of every third."""
    return run_here("train", tmp_path_factory.mktemp("first"), checkpoint_every=3, keep_checkpoints=9, **options)


@pytest.fixture
def rows_of_steps(monkeypatch):
    found, rows_of = {}, BatchLoader.global_batch_rows

    def noted(loader, step):
        rows = rows_of(loader, step)
        if step <= loader.total_steps:  # One more is prefetched.
            found[step] = rows.tolist()
        return rows

    monkeypatch.setattr(BatchLoader, "global_batch_rows", noted)
    return found


def in_order(rows_of_steps):
    return [row for step in sorted(rows_of_steps) for row in rows_of_steps[step]]


@pytest.mark.parametrize(("step", "seen", "batch_size"), [(3, 21, 32), (12, 81, 64), (9, 60, 16), (15, 102, 4)])
def test_another_batch_size_trains_just_the_rows_that_were_left(
    first, options, rows_of_steps, tmp_path, step, seen, batch_size
):
    run_here("train", tmp_path / "whole", **options | {"batch_size": 60})
    whole = in_order(rows_of_steps)
    assert sorted(whole) == sorted([*range(60)] * 2)
    rows_of_steps.clear()

    checkpoint = first.path / f"checkpoints/step-{step}"
    resumed = run_here("train", tmp_path / "run", checkpoint=checkpoint, **options | {"batch_size": batch_size})

    assert in_order(rows_of_steps) == whole[seen:]
    assert resumed.summary["steps"] == step + len(rows_of_steps)


def test_the_learning_rate_goes_on_from_where_it_was_and_a_retry_changes_nothing(first, options, tmp_path):
    options = options | {"batch_size": 3, "checkpoint_every": 7, "keep_checkpoints": 9}
    resumed = run_here("train", tmp_path / "run", checkpoint=first.path / "checkpoints/step-6", **options)
    rates = [line["learning_rate"] for line in resumed.lines("metrics.jsonl")]
    assert rates[0] == pytest.approx(first.lines("metrics.jsonl")[6]["learning_rate"], rel=0.05)
    assert all(later < earlier for earlier, later in pairwise(rates))
    retried = run_here("train", tmp_path / "retry", checkpoint=resumed.path / "checkpoints/step-7", **options)
    assert retried.losses == resumed.losses[1:]


def test_a_checkpoint_of_format_1_goes_on_from_its_step(first, options, tmp_path):
    checkpoint = shutil.copytree(first.path / "checkpoints/step-12", tmp_path / "step-12")
    state = json.loads((checkpoint / "state.json").read_text()) | {"format": 1}
    del state["position"]
    (checkpoint / "state.json").write_text(json.dumps(state))
    assert run_here("train", tmp_path / "run", checkpoint=checkpoint, **options).losses == first.losses[12:]


def test_the_same_rows_are_known_under_another_name_and_at_another_length(first, options, tmp_path):
    changes = {"data": shutil.copy(options["data"], tmp_path / "moved.csv"), "max_length": 8}
    resumed = run_here("train", tmp_path / "run", checkpoint=first.path / "checkpoints/step-15", **options | changes)
    assert len(resumed.losses) == 3


@pytest.mark.parametrize("change", ["order", "a text", "a label", "seed"])
def test_other_rows_are_refused_before_the_first_step(first, options, tmp_path, change):
    rows = labelled_rows(60)
    rows[:2] = {
        "order": rows[1::-1],
        "a text": [("a red dog", rows[0][1]), rows[1]],
        "a label": [rows[0], (rows[1][0], "money")],
    }.get(change, rows[:2])
    changes = {"data": write_csv(tmp_path / "topics.csv", rows), "seed": int(change == "seed")}
    with pytest.raises(RankyardError, match="not the rows that the checkpoint trained on"):
        run_here("train", tmp_path / "run", checkpoint=first.path / "checkpoints/step-3", **options | changes)
    assert not (tmp_path / "run/metrics.jsonl").exists()


def test_packed_text_is_compared_too(tiny, corpus, tmp_path):
    options = {"model": tiny, "max_length": 16, "checkpoint": None}
    options["checkpoint"] = run_here("train", tmp_path, data=corpus, max_steps=1, **options).path / "checkpoints/step-1"
    (other := tmp_path / "other.txt").write_text(corpus.read_text().replace("cat", "dog"))
    with pytest.raises(RankyardError, match="not the rows"):
        run_here("train", tmp_path / "run", data=other, max_steps=2, **options)
