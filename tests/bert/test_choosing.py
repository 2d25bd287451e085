"""--eval-split, --best and --patience."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch

from rankyard.runner.bert.data import inputs
from rankyard.runner.bert.tasks.classify import Classify
from rankyard.runner.errors import RankyardError
from tests.support.bert import labelled_rows, run_here, run_ranks, write_csv
from tests.support.task_data import write_task_data

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.fixture
def splits(monkeypatch):
    """For each run, the numbers of the rows that it trains on, and of those held out."""
    found, hold_out = [], inputs.hold_out

    def noted(*arguments):
        parts = hold_out(*arguments)
        found.append([part.rows_in_whole(np.arange(len(part))).tolist() for part in parts])
        return parts

    monkeypatch.setattr(inputs, "hold_out", noted)
    return found


def test_held_out_rows_are_stratified_and_the_same_for_every_seed(splits, tiny, tmp_path):
    labels = ["common"] * 80 + ["rare"] * 20 + ["alone"]
    data = write_csv(tmp_path / "a.csv", [(f"row {n}", label) for n, label in enumerate(labels)])
    for seed in (1, 2):
        run = run_here(
            "train", tmp_path, task="classify", model=tiny, data=data, eval_split=0.1, max_steps=1, seed=seed
        )
        kept, held = splits[-1]
        assert sorted(kept + held) == list(range(101))
        assert Counter(labels[n] for n in held) == {"common": 8, "rare": 2}
        assert run.summary["eval"]["examples"] == run.summary["data"]["held_out"] == 10
    assert splits[0] == splits[1]
    assert all(mistake["text"] == f"row {mistake['line'] - 2}" for mistake in run.lines("mistakes.jsonl"))
    assert {mistake["line"] - 2 for mistake in run.lines("mistakes.jsonl")} <= set(held)


@pytest.mark.parametrize("task", ["mlm", "multilabel", "regress", "tag", "embed"])
def test_every_task_holds_out_its_share(task, splits, tiny, tmp_path):
    options = {"task": task, "model": tiny, "data": write_task_data(task, tmp_path), "max_length": 12}
    run = run_here("train", tmp_path, eval_split=0.25, max_steps=1, **options)
    kept, held = splits[0]
    assert sorted(kept + held) == list(range(len(kept + held)))
    assert run.figures["examples"] == len(held) == pytest.approx(len(kept) / 3, abs=1)


def test_a_share_that_leaves_no_row_is_refused(tiny, topics, tmp_path):
    with pytest.raises(RankyardError, match="leaves none of the 60 rows to evaluate on"):
        run_here("train", tmp_path, task="classify", model=tiny, data=topics, eval_split=0.001)


def test_a_metric_that_the_rows_do_not_give_is_refused_before_training(tiny, topics, tmp_path):
    data = write_task_data("embed", tmp_path)
    with pytest.raises(RankyardError, match=r"--best is spearman, but .* give only accuracy, loss"):
        run_here("train", tmp_path, task="embed", model=tiny, data=data, eval_data=topics, best="spearman")
    assert not (tmp_path / "metrics.jsonl").exists()


@pytest.fixture
def options(tiny, topics):
    shared = {"task": "classify", "model": tiny, "data": topics, "eval_data": topics, "learning_rate": 3e-3}
    return shared | {"max_steps": 12, "eval_every": 2, "batch_size": 4, "keep_checkpoints": 1}


@pytest.fixture
def scripted(monkeypatch):
    """Has the next evaluations give these accuracies."""
    metrics = Classify.metrics

    def script(*values):
        left = iter(values)
        monkeypatch.setattr(Classify, "metrics", lambda *given: metrics(*given) | {"accuracy": next(left)})

    return script


def checkpoints(run):
    return sorted(int(path.name.removeprefix("step-")) for path in (run.path / "checkpoints").iterdir())


def evaluated(run):
    return [line["step"] for line in run.lines("metrics.jsonl") if "eval" in line]


def assert_same(one, other):
    torch.testing.assert_close(one, other, atol=0, rtol=0)


def test_best_makes_the_model_of_its_step_and_keeps_that_checkpoint(scripted, options, tmp_path):
    scripted(0.1, 0.5, 0.5, 0.3, 0.2, 0.4)
    run = run_here("train", tmp_path, best="accuracy", checkpoint_every=3, **options)
    assert run.summary["best"] == {"step": 4, "metric": "accuracy", "value": 0.5, "is_model": True}
    assert (run.summary["steps"], run.summary["stopped_early"], checkpoints(run)) == (12, False, [4, 12])
    assert_same(run.weights(), run.weights("checkpoints/step-4"))
    assert [line["eval"] for line in run.lines("metrics.jsonl") if "eval" in line][1] == run.figures


def test_without_best_the_model_is_the_last_and_the_log_names_a_better_step(scripted, options, tmp_path, capsys):
    scripted(0.1, 0.5, 0.5, 0.3, 0.2, 0.4)
    run = run_here("train", tmp_path / "run", **options)
    assert (
        "Step 4 was better than the last, with accuracy 0.5000. To keep it: --best accuracy" in capsys.readouterr().out
    )
    assert (run.figures["accuracy"], run.summary["best"]["is_model"], checkpoints(run)) == (0.4, False, [12])
    assert_same(run.weights(), run.weights("checkpoints/step-12"))
    scripted(0.1, 0.5, 0.5, 0.3, 0.2, 0.5)
    run_here("train", tmp_path / "equal", **options)
    assert "was better" not in capsys.readouterr().out


@pytest.mark.parametrize(("resumed_from", "left"), [(3, 1), (4, 1), (5, 2), (6, 2), (7, 3), (8, 3)])
def test_best_and_patience_survive_a_retry_from_any_one_checkpoint(resumed_from, left, scripted, options, tmp_path):
    values = (0.1, 0.5, 0.4, 0.3)
    options |= {"best": "accuracy", "patience": 2, "checkpoint_every": 1, "keep_checkpoints": 9}
    scripted(*values)
    whole = run_here("train", tmp_path / "whole", **options)
    assert (whole.summary["steps"], whole.summary["stopped_early"], whole.summary["best"]["step"]) == (8, True, 4)

    name = f"checkpoints/step-{resumed_from}"
    checkpoint = shutil.copytree(whole.path / name, tmp_path / "retry" / name)
    lines = (whole.path / "metrics.jsonl").read_text().splitlines(keepends=True)
    kept = [
        line for line, parsed in zip(lines, whole.lines("metrics.jsonl"), strict=True) if parsed["step"] <= resumed_from
    ]
    (tmp_path / "retry/metrics.jsonl").write_text("".join(kept))
    scripted(*values[left:])
    retry = run_here("train", tmp_path / "retry", checkpoint=checkpoint, **options)
    assert_same(retry.weights(), whole.weights("checkpoints/step-4"))
    assert all(retry.summary[key] == whole.summary[key] for key in ("steps", "best", "eval", "stopped_early"))
    assert retry.lines("mistakes.jsonl") == whole.lines("mistakes.jsonl") and evaluated(retry) == [2, 4, 6, 8]


def test_figures_from_other_rows_are_not_compared(scripted, options, tmp_path, capsys):
    scripted(0.9, 0.1)
    first = run_here("train", tmp_path / "first", best="accuracy", **options | {"max_steps": 4})
    options |= {"max_steps": 6, "eval_data": write_csv(tmp_path / "other.csv", labelled_rows(9))}
    scripted(0.2, 0.3)
    run = run_here("train", tmp_path / "run", best="accuracy", checkpoint=first.path / "checkpoints/step-4", **options)
    assert run.summary["best"]["step"] == 6 and "The best step is chosen from here on" in capsys.readouterr().out


@pytest.mark.slow
def test_two_ranks_stop_together_when_the_loss_stops_falling(options, tmp_path, capfd):
    rows = labelled_rows(60)
    wrong = [(text, rows[n - 20][1]) for n, (text, _) in enumerate(rows)]
    options |= {"eval_data": write_csv(tmp_path / "wrong.csv", wrong), "eval_every": None, "max_steps": 600}
    run = run_ranks("train", tmp_path / "run", 2, best="loss", patience=1, **options)
    losses = {line["step"]: line["eval"]["loss"] for line in run.lines("metrics.jsonl") if "eval" in line}
    assert run.summary["stopped_early"] and list(losses) == list(range(15, run.summary["steps"] + 1, 15))
    assert run.summary["best"]["step"] == min(losses, key=losses.get) == run.summary["steps"] - 15
    scored = run_here("evaluate", tmp_path, task="classify", model=run.path / "model", data=options["eval_data"])
    assert scored.figures == pytest.approx(run.figures)
