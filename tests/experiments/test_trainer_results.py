"""Transformers' example scripts evaluate after they have saved Trainer's state, into eval_results.json."""

import json
import math

import pytest

from rankyard.components.iam.controller_policy import controller_statements
from rankyard.components.iam.policies import Account
from rankyard.runner.api import RankyardError, Target, open_run
from rankyard.runner.contract.control.dependencies import Dependencies
from rankyard.runner.contract.control.ledger import Outcome
from rankyard.runner.contract.control.sweeps import SweepRecord, TrialEntry
from rankyard.runner.contract.metrics.score import Metric, Ranking, read_metric
from rankyard.runner.contract.storage.stores import FolderStore
from rankyard.runner.controller.sweeps import advance
from rankyard.runner.experiments.comparison import compare
from tests.support.iam import allows
from tests.support.rig import ROOT
from tests.support.stored_runs import stored_run


@pytest.mark.parametrize(
    ("results", "wanted"),
    [({}, 0.5), ({"out": 0.9}, 0.9), ({"out": math.nan}, None), ({"fold-1": 0.9, "fold-2": 0.8}, 0.5)],
)
def test_the_finished_models_figure_comes_before_the_last_one_of_its_training(tmp_path, results, wanted):
    store = FolderStore(tmp_path)
    state = {"global_step": 1, "log_history": [{"step": 1, "eval_accuracy": 0.5}]}
    store.write("out/trainer_state.json", json.dumps(state).encode())
    for folder, value in results.items():
        store.write(f"{folder}/eval_results.json", json.dumps({"eval_accuracy": value}).encode())

    assert read_metric(store, "accuracy") == Metric("eval/accuracy", wanted)


def test_the_controller_may_read_every_file_that_a_metric_comes_from():
    stack = Target(outputs=ROOT / "tests/promises/0.2/outputs.json").stack_outputs
    policy = {"Statement": controller_statements(stack, [], Account(stack.account, stack.region))}
    for name in (
        "summary.json",
        "metrics.jsonl",
        "run.json",
        "attempts/1.json",
        "out/eval_results.json",
        "out/checkpoint-1/trainer_state.json",
    ):
        assert allows(policy, "s3:GetObject", f"arn:aws:s3:::{stack.bucket}/runs/job-1/{name}", {}), name


@pytest.mark.parametrize(
    ("last", "loss", "accuracy"),
    [
        ({"loss": 0.0, "grad_norm": math.nan}, None, None),
        ({"loss": "NaN"}, None, None),
        ({"loss": None}, None, 0.5),
        ({"loss": 0.3, "grad_norm": math.inf}, 0.3, 0.5),
    ],
    ids=["as Trainer hides it", "as text", "not measured", "a step that fp16 skipped"],
)
@pytest.mark.parametrize("file", ["metrics.jsonl", "out/trainer_state.json"])
def test_a_run_that_diverged_has_no_figure_to_be_ranked_by(tmp_path, file, last, loss, accuracy):
    store, rows = FolderStore(tmp_path), [{"step": 1, "loss": 0.7, "grad_norm": 1.0}, {"step": 2} | last]
    state = json.dumps({"global_step": 2, "log_history": rows})
    store.write(file, ("\n".join(map(json.dumps, rows)) if file == "metrics.jsonl" else state).encode())
    store.write("out/eval_results.json", b'{"eval_accuracy": 0.5}')
    assert (read_metric(store, "loss").value, read_metric(store, "accuracy").value) == (loss, accuracy)


def test_null_in_a_summary_is_not_passed_over_for_an_earlier_value(tmp_path):
    store = FolderStore(tmp_path)
    store.write("summary.json", b'{"error": NaN}')
    store.write("metrics.jsonl", b'{"step": 1, "error": 0.1}')
    assert read_metric(store, "error") == Metric("error", None)


def test_trainers_loss_is_not_compared_across_numbers_of_ranks(tmp_path):
    def trained(name, ranks, loss):
        state = {"global_step": 1, "log_history": [{"step": 1, "loss": loss, "eval_error": 1 / ranks}]}
        files = {f"out/checkpoint-1/rng_state_{rank}.pth": b"" for rank in range(ranks)}
        return open_run(stored_run(tmp_path / name, files | {"out/trainer_state.json": json.dumps(state).encode()}))

    runs = [trained("one", 1, 3.0), trained("two", 2, 5.0)]
    assert [str(run.metric()) for run in runs] == ["loss 3", "loss 5 on 2 ranks"]
    assert not compare(runs, None).ranked
    with pytest.raises(RankyardError, match="multiplies its training loss"):
        compare(runs, Ranking("loss", "min"))
    assert [each.id for each in compare(runs, Ranking("eval_error", "min")).ranked] == ["two", "one"]

    trials = [TrialEntry(run.id, {}, outcome=Outcome(1, None), metric=run.metric()) for run in runs]
    sweep = SweepRecord("sweep", "local", "", 0, trials, 1, rank_by=Ranking("loss", "min"))
    advance(sweep, {}, Dependencies(), set(), 0)
    assert not sweep.winner and "different numbers of ranks" in sweep.outcome.failure.message
