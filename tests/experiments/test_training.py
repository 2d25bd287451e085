"""A chain of the built-in jobs on this machine, all submitted before the first is over."""

import json
import shlex

import pytest
import torch

from rankyard.runner.api import (
    Target,
    command_for,
    evaluate_job,
    open_run,
    predict_job,
    submit,
    submit_sweep,
    train_job,
)
from rankyard.runner.bert.settings import Settings
from rankyard.runner.experiments.ranking import ranking_for
from tests.support.bert import RunFolder, labelled_rows, write_csv
from tests.support.commands import rankyard_here


@pytest.mark.slow
def test_a_sweep_s_winner_predicts_and_its_rerun_has_the_same_weights(tiny, topics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def trial(**values):
        return train_job(topics, task="classify", model=tiny, max_steps=40, eval_split=0.2, **values)

    sweep = submit_sweep(trial, {"learning_rate": [1e-7, 3e-3]}, rank_by="loss:min", at_once=2)
    predicting = submit(predict_job(topics, model=sweep.id))
    assert predicting.record.after == [sweep.id]
    assert predicting.wait(timeout=600).state == "succeeded"

    winner = sweep.winner()
    assert winner.id == sweep.record.trials[1].id and winner.metric().name == "eval/loss"
    labels = {line["label"] for line in RunFolder(predicting.location).lines("predictions.jsonl")}
    assert labels <= {"animal", "colour", "money"} and len(labels) > 1
    assert evaluate_job(topics, model=sweep.id).inputs["model"] == f"{winner.location}/model"

    loser = sweep.record.trials[0].id
    result = rankyard_here("rerun", loser, "--learning-rate=3e-3", "--detach")
    again = open_run(result.stdout.strip())
    assert again.wait(timeout=600).state == "succeeded"
    torch.testing.assert_close(
        RunFolder(again.location).weights(), RunFolder(winner.location).weights(), rtol=0, atol=0
    )

    pasted = json.loads(rankyard_here(*shlex.split(command_for(again))[1:], "--dry-run").stdout)
    assert pasted["run"]["job"] == again.record.job
    assert command_for(predicting) == f"rankyard predict --data {topics} --model {sweep.location}/winner/model"
    by_epochs = json.loads(rankyard_here("rerun", loser, "--epochs=2", "--dry-run").stdout)["run"]["job"]
    settings = Settings.parse(by_epochs["command"][4:])
    assert (settings.epochs, settings.max_steps, settings.learning_rate) == (2, None, 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "metric"), [(60, "accuracy"), (41, "macro_f1")])
def test_with_a_rare_class_a_sweep_ranks_by_macro_f1(rows, metric, tiny, tmp_path):
    data = write_csv(tmp_path / "a.csv", labelled_rows(60)[:rows])
    job = train_job(data, task="classify", model=tiny, eval_split=0.2)
    assert str(ranking_for([job], None, Target())[0]) == f"{metric}:max"
