"""A flag that is given twice adds up, or is refused. Neither value is ever dropped."""

import json

import pytest

from rankyard.runner.api import train_job
from tests.support.bert import labelled_rows, run_here, write_csv
from tests.support.commands import rankyard_here
from tests.support.reference import commands


@pytest.mark.parametrize(("name", "command"), list(commands()), ids=lambda each: each if isinstance(each, str) else "")
def test_every_command_refuses_a_second_value(name, command):
    option = next(each for each in command.params if each.param_type_name == "option" and not each.multiple)
    words = [option.opts[0], *([] if option.is_flag else ["1"])]
    done = rankyard_here(*name.split(), *words, *words)
    assert done.returncode == 2 and f"{option.opts[0]} is given 2 times" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --header --no-header", "--header or --no-header is given 2 times"),
        ("run -o a --output b", "--output is given 2 times"),
        ("run -e A=1 --env A=2 -- true", "--env gives A twice"),
        ("run --input data=a --input data=b -- true", "--input gives data twice"),
        ("run --resources cpu=1,cpu=2 -- true", "a resource is given twice"),
    ],
)
def test_so_it_is_under_another_spelling_or_within_a_value(words, message):
    done = rankyard_here(*words.split())
    assert done.returncode != 0 and message in done.stderr


def test_a_programs_own_flags_may_repeat(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert rankyard_here("run", "--dry-run", "--", "true", "--name", "a", "--name", "b").returncode == 0


@pytest.fixture
def files(tmp_path):
    """Two of one name, and one that a folder's reader would pass over as another split."""
    rows = labelled_rows(60)
    parts = {"a/train.csv": rows[:30], "b/train.csv": rows[30:50], "b/test.csv": rows[50:]}
    for folder in "ab":
        (tmp_path / folder).mkdir()
    return [write_csv(tmp_path / name, part) for name, part in parts.items()]


def test_all_data_is_trained_on_as_if_it_were_one_file(files, tiny, topics, tmp_path, on_cpu):
    options = {"task": "classify", "model": tiny, "max_steps": 3}
    joined = run_here("train", tmp_path / "joined", data=files, eval_data=files[:2], **options)
    assert joined.losses == run_here("train", tmp_path / "one", data=topics, **options).losses
    assert [each["name"] for each in joined.summary["data"]["files"]] == ["train.csv", "train.csv (2)", "test.csv"]
    assert joined.summary["eval"]["examples"] == 50


def test_each_is_an_input_with_the_recipe_of_its_flag(files, tiny):
    job = train_job([*files, files[0]], eval_data=files[:2], task="classify", model=tiny)
    assert list(job.inputs) == ["data", "data_2", "data_3", "eval_data", "eval_data_2", "model"]
    splits = [json.loads(recipe)["split"] for recipe in job.prepared.values()]
    assert splits == ["train", "train", "train", "validation", "validation"]


@pytest.mark.slow
def test_the_command_checks_all_of_it(files, tiny):
    flags = [f"--data={path}" for path in files]
    done = rankyard_here("train", "--task=classify", f"--model={tiny}", *flags, "--dry-run")
    assert "--data: 60 rows from train.csv, train.csv (2), test.csv" in done.stderr
