"""The result depends on neither the number of ranks nor on interruptions. These run on the CPU."""

import os
import signal

import pytest
import torch

from rankyard.runner.bert.tasks import TASKS
from tests.support import parity
from tests.support.bert import RunFolder, exit_codes, forks, labelled_rows, run_here, run_ranks, start_ranks, write_csv
from tests.support.rig import wait_until
from tests.support.task_data import write_task_data
from tests.support.tiny_model import make_tiny_model
from tests.support.uneven_ranks import uneven_rank, uneven_rows

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.mark.parametrize(
    ("task", "precision", "tolerance"),
    [*((task, "fp32", 1e-4) for task in TASKS), ("mlm", "bf16", 0.01), ("classify", "bf16", 0.01)],
)
@pytest.mark.slow
def test_one_and_three_ranks_give_the_same_loss(task, precision, tolerance, tiny_without_dropout, tmp_path):
    data = write_task_data(task, tmp_path, 57)  # An epoch's last batch has one row, so two ranks have none.
    options = {"task": task, "model": tiny_without_dropout, "data": data, "eval_data": data, "max_length": 12}
    options |= {"precision": precision, "max_steps": 12, "batch_size": 7, "learning_rate": 3e-3}
    one = run_here("train", tmp_path / "one", **options)
    three = run_ranks("train", tmp_path / "three", 3, micro_batch_size=2, **options)
    assert three.losses == pytest.approx(one.losses, abs=tolerance) and len(one.losses) == 12
    assert three.figures == pytest.approx(one.figures, abs=tolerance * 2)
    assert three.summary["tokens"] == one.summary["tokens"]
    assert [rank["rank"] for rank in three.summary["ranks"]] == [0, 1, 2]


@pytest.mark.parametrize(("rows", "task", "steps"), [(5, "classify", 6), (1, "mlm", 2)])
@pytest.mark.slow
def test_ranks_with_no_rows_do_not_hang(rows, task, steps, tiny, tmp_path):
    data = write_csv(tmp_path / "few.csv", labelled_rows(rows))
    run = run_ranks(
        "train", tmp_path / "run", 2, task=task, model=tiny, data=data, eval_data=data, batch_size=2, epochs=2
    )
    assert (run.summary["steps"], run.summary["eval"]["examples"]) == (steps, rows)


@pytest.mark.slow
def test_3080_rows_on_three_ranks_are_each_evaluated_and_predicted_once(tmp_path):
    rows = labelled_rows(3080)
    model = make_tiny_model(tmp_path / "model", labels=["animal", "colour", "money"], initializer_range=0.5)
    shared = {"model": model, "data": write_csv(tmp_path / "test.csv", rows), "batch_size": 20}
    result = run_ranks("evaluate", tmp_path / "scored", 3, task="classify", **shared).summary["eval"]
    predictions = run_ranks("predict", tmp_path / "three", 3, task="predict", **shared).lines("predictions.jsonl")
    assert result["examples"] == 3080
    assert [(line["line"], line["text"]) for line in predictions] == [(n, row[0]) for n, row in enumerate(rows, 2)]
    assert (
        result["accuracy"] == sum(line["label"] == row[1] for line, row in zip(predictions, rows, strict=True)) / 3080
    )

    from transformers import pipeline

    theirs = pipeline("text-classification", str(model), device="cpu")([text for text, _ in rows[::77]])
    assert len({line["label"] for line in theirs}) > 1
    assert [line["label"] for line in predictions[::77]] == [line["label"] for line in theirs]
    assert [line["score"] for line in predictions[::77]] == pytest.approx([line["score"] for line in theirs], abs=1e-4)


def test_a_batch_with_nothing_masked_keeps_everything_finite(tiny, corpus, tmp_path):
    run = run_here("train", tmp_path, model=tiny, data=corpus, eval_data=corpus, mask_probability=1e-12, max_steps=3)
    assert run.losses == [0, 0, 0] and run.summary["eval"]["loss"] == 0
    assert all(torch.equal(weight, RunFolder(tiny).weights("")[name]) for name, weight in run.weights().items())


def test_ranks_with_one_and_five_masked_tokens_give_the_gradient_of_one_process(tmp_path):
    ranks = [forks().Process(target=uneven_rank, args=(n, f"file://{tmp_path}/meet", tmp_path)) for n in range(2)]
    for rank in ranks:
        rank.start()
    assert exit_codes(ranks) == [0, 0]
    model = parity.random_model("bert", "mlm")
    wanted = parity.gradients(model, parity.reference(model, "mlm", uneven_rows().all))
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), wanted, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize(
    ("task", "ranks", "own"),
    [
        *((task, 1, {}) for task in TASKS),
        ("mlm", 2, {"optimizer": "lamb", "whole_word_masking": True}),
        ("classify", 2, {"batch_size": 20}),  # At an epoch's end.
        ("embed", 2, {"micro_batch_size": 1, "pooling": "max"}),
    ],
)
@pytest.mark.slow
def test_resuming_gives_the_same_weights_bit_for_bit(task, ranks, own, tiny, tmp_path):
    options = {"task": task, "model": tiny, "data": write_task_data(task, tmp_path), "batch_size": 4, "max_length": 16}
    options |= {"max_steps": 6, "checkpoint_every": 3, "learning_rate": 3e-3, **own}
    whole = run_ranks("train", tmp_path / "whole", ranks, **options)
    resumed = run_ranks("train", tmp_path / "resumed", ranks, checkpoint=whole.path / "checkpoints/step-3", **options)
    torch.testing.assert_close(resumed.weights(), whole.weights(), atol=0, rtol=0)
    assert resumed.losses == whole.losses[3:]
    assert small_files(resumed.path / "model") == small_files(whole.path / "model")
    assert resumed.summary["first_loss"] == whole.losses[0]


def small_files(folder):
    return {path.relative_to(folder): path.read_text() for path in folder.rglob("*.json")}


def test_a_signal_to_one_rank_saves_a_checkpoint_that_another_number_of_ranks_resumes(
    tiny_without_dropout, corpus, tmp_path
):
    options = {"model": tiny_without_dropout, "data": corpus, "max_length": 16, "batch_size": 5, "precision": "fp32"}
    options |= {"schedule": "constant", "warmup_steps": 0, "learning_rate": 1e-3}
    ranks = start_ranks("train", tmp_path / "stopped", 2, max_steps=10**6, **options)
    wait_until((tmp_path / "stopped/metrics.jsonl").exists, 120, "the first step")
    os.kill(ranks[1].pid, signal.SIGTERM)
    assert exit_codes(ranks) == [143, 143]
    done = len(RunFolder(tmp_path / "stopped").losses)
    checkpoint = tmp_path / f"stopped/checkpoints/step-{done}"
    assert (checkpoint / "DONE").exists() and not (tmp_path / "stopped/model").exists()
    resumed = run_here("train", tmp_path / "resumed", checkpoint=checkpoint, max_steps=done + 3, **options)
    whole = run_here("train", tmp_path / "whole", max_steps=done + 3, **options)
    assert resumed.losses == pytest.approx(whole.losses[done:], abs=1e-4)
