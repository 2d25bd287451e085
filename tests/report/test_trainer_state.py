"""Curves from the files that the real Trainer writes."""

import shutil

import pytest
import torch

from rankyard.runner.api import open_run
from rankyard.runner.report.facts import read_facts
from rankyard.runner.report.runs_page import write_report
from tests.support.stored_runs import stored_run


class Line(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x).squeeze(1) - labels).square().mean()}


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    """It has trained 12 steps, saved at 5, 10 and 12, and called save_state."""
    from transformers import Trainer, TrainingArguments

    rows = [{"x": torch.tensor([n / 8]), "labels": n / 4} for n in range(8)]
    steps = {"max_steps": 12, "logging_steps": 1, "save_steps": 5, "eval_steps": 4, "eval_strategy": "steps"}
    arguments = TrainingArguments(tmp_path_factory.mktemp("out"), use_cpu=True, report_to="none", **steps)
    made = Trainer(Line(1, 1), arguments, train_dataset=rows, eval_dataset=rows)
    made.train()
    made.save_state()
    return made


@pytest.fixture
def run(trainer, tmp_path):
    shutil.copytree(trainer.args.output_dir, stored_run(tmp_path / "run") / "results/out")
    return open_run(tmp_path / "run")


def curves(facts):
    return {name: dict(zip(curve.steps, curve.values, strict=True)) for name, curve in facts.metrics.curves.items()}


def logged(trainer, name, last=12):
    return {row["step"]: row[name] for row in trainer.state.log_history if name in row and row["step"] <= last}


def test_all_that_it_logged_is_drawn_under_our_names(trainer, run, tmp_path):
    facts = read_facts(run)
    for ours, theirs in {"loss": "loss", "eval/loss": "eval_loss", "train/runtime": "train_runtime"}.items():
        assert curves(facts)[ours] == logged(trainer, theirs) != {}
    assert (facts.steps, facts.metrics.notes) == (12, [])
    write_report([facts], tmp_path / "page.html")
    assert all(title in (tmp_path / "page.html").read_text() for title in ("Evaluation loss", "Learning rate"))


def test_without_save_state_they_stop_at_the_last_readable_checkpoint_and_say_so(trainer, run):
    run.store.delete("results/out/trainer_state.json")
    run.store.write("results/out/checkpoint-12/trainer_state.json", b'{"global_st')
    facts = read_facts(run)
    assert curves(facts)["loss"] == logged(trainer, "loss", last=10)
    damaged, stopped = facts.metrics.notes
    assert "checkpoint-12/trainer_state.json cannot be read" in damaged and "last checkpoint, step 10" in stopped


def test_the_furthest_state_wins_and_what_is_left_out_is_named(trainer, run):
    early = run.read("results/out/checkpoint-5/trainer_state.json")
    for name in ("results/out/trainer_state.json", "checkpoint-5/trainer_state.json"):
        run.store.write(name, early)
    run.store.write("metrics.jsonl", b'{"step": 1, "loss": 7}')
    facts = read_facts(run)
    assert (curves(facts)["loss"], curves(facts)["eval/loss"]) == ({1: 7}, logged(trainer, "eval_loss"))
    notes = " ".join(facts.metrics.notes)
    assert "those of metrics.jsonl: loss." in notes and "not of checkpoint-5/trainer_state.json" in notes
