"""The values that a sweep tries, and what is refused before any of them is paid for."""

import json
import math

import pytest

from rankyard.runner.api import Job, Range, RankyardError, plan_sweep, train_job
from rankyard.runner.bert.settings import Settings
from rankyard.runner.experiments.search import combinations, parse_values
from tests.support.commands import rankyard_here


def test_a_grid_has_every_combination_once():
    assert combinations({"a": [1, 2], "b": ["x", "y"]}, None, 0) == [
        {"a": 1, "b": "x"},
        {"a": 1, "b": "y"},
        {"a": 2, "b": "x"},
        {"a": 2, "b": "y"},
    ]


def test_a_seed_decides_a_random_search_and_more_trials_only_add_to_it():
    space = {"rate": Range(1e-6, 1e-2, log=True), "layers": Range(1, 4), "kind": ["a", "b"]}
    many = combinations(space, 100, 7)
    assert many[:5] == combinations(space, 5, 7) != combinations(space, 5, 8)
    assert {each["layers"] for each in many} == {1, 2, 3, 4} and {each["kind"] for each in many} == {"a", "b"}
    powers = [math.floor(math.log10(each["rate"])) for each in many]
    assert set(powers) == {-6, -5, -4, -3} and min(map(powers.count, set(powers))) > 15


def test_a_narrow_range_is_not_rounded_away():
    drawn = [each["beta"] for each in combinations({"beta": Range(0.999, 0.9999)}, 20, 0)]
    assert len(set(drawn)) == 20 and 0.999 <= min(drawn) < max(drawn) <= 0.9999


@pytest.mark.parametrize(
    ("text", "convert", "wanted"),
    [
        ("1e-4, 3e-4", float, [1e-4, 3e-4]),
        ("007,1.10", None, ["007", "1.10"]),
        ('"64,64", 128', None, ["64,64", "128"]),
        ("../a,../b", None, ["../a", "../b"]),
        ("1..8", None, Range(1, 8)),
        ("1e-5..1e-3:log", float, Range(1e-5, 1e-3, log=True)),
    ],
)
def test_values_are_read_as_they_were_typed(text, convert, wanted):
    assert parse_values("name", text, convert) == wanted


def test_whole_ends_give_fractions_to_a_setting_that_takes_them():
    assert not parse_values("warmup", "0..1", float).is_whole


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--sweep A", "has no values"),
        ("--sweep A=1,,2", "empty value"),
        ("--sweep A=1,1", "paid for twice"),
        ("--sweep A=1 --sweep A=2", "has A twice"),
        ("--sweep A=1,2 -e A=3", "also has one value"),
        ("--sweep A=1..5", "Add --trials N"),
        ("--sweep A=5..1 --trials 2", "smaller end first"),
        ("--sweep A=0..1:log --trials 2", "starts above 0"),
        ("--sweep A=1..9:ln --trials 2", "the only scale is :log"),
        ("--sweep A=1,2 --trials 3", "only 2 combinations"),
        ("--sweep A=1..999 --trials 101", "1 to 100"),
        ("--sweep A=1,2,3,4,5 --sweep B=1,2,3,4,5 --sweep C=1,2,3,4,5", "125 combinations"),
        ("--sweep learning-rate=1,2", "a variable's name"),
        ("--sweep A=1,2 --rank-by loss", "loss:max or loss:min"),
        ("--sweep A=1,2 --sweep-seed 1", "for a random search"),
        ("--rank-by loss:min", "is for a sweep"),
    ],
)
def test_a_sweep_that_makes_no_sense_starts_nothing(flags, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = rankyard_here("run", *flags.split(), "--", "true")
    assert result.returncode and said in result.stderr and not list(tmp_path.iterdir())


@pytest.fixture
def dry_training(tiny, corpus):
    return lambda *flags: rankyard_here(
        "train", "--task=mlm", f"--data={corpus}", f"--model={tiny}", "--dry-run", *flags
    )


def test_each_trial_of_training_gets_its_values_and_the_task_gives_the_metric(dry_training):
    result = dry_training("--sweep=learning-rate=1e-4,3e-4", "--sweep=--batch_size=8,16", "--eval-split=0.2")
    planned = json.loads(result.stdout)
    settings = [Settings.parse(trial["spec"]["command"][4:]) for trial in planned["trials"]]
    assert [(each.learning_rate, each.batch_size) for each in settings] == [
        (1e-4, 8),
        (1e-4, 16),
        (3e-4, 8),
        (3e-4, 16),
    ]
    assert planned["sweep"]["rank_by"] == {"metric": "loss", "direction": "min"}
    assert "It is ranked by loss" in result.stderr
    assert result.stderr.count("120 rows") == 1


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--sweep=learning-rat=1,2", "learning-rate"),
        ("--sweep=batch-size=8,8.5", "does not take"),
        ("--sweep=learning-rate=1e-4,-1", "--learning-rate"),
        ("--sweep=seed=1,2 --rank-by=accuracy:max", "needs something to evaluate"),
        ("--sweep=seed=1,2 --rank-by=acuracy:max --eval-split=0.2", "accuracy"),
    ],
)
def test_a_trial_or_a_metric_that_would_fail_is_refused_first(dry_training, flags, said):
    result = dry_training(*flags.split())
    assert result.returncode and said in result.stderr


def test_ranking_the_wrong_way_round_is_pointed_out(dry_training):
    assert "picks the worst trial" in dry_training("--sweep=seed=1,2", "--eval-split=0.2", "--rank-by=loss:max").stderr


def test_the_api_varies_variables_or_calls_a_function(tiny, topics):
    planned = plan_sweep(Job(command=["true"], environment={"KEPT": "1"}), {"RATE": [0.1, 0.2]})
    assert [trial.record.job["environment"] for trial in planned.trials] == [
        {"KEPT": "1", "RATE": "0.1"},
        {"KEPT": "1", "RATE": "0.2"},
    ]
    with pytest.raises(RankyardError, match="Give a function"):
        plan_sweep(train_job(topics, task="classify", model=tiny), {"seed": [1, 2]})
    with pytest.raises(RankyardError, match="a list of values"):
        plan_sweep(Job(command=["true"]), {"RATE": "0.1,0.2"})
