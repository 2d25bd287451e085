"""Figures that can be trusted, heads that keep what they knew, rare classes and long texts."""

import json
import random

import pytest
import torch
import transformers
from sklearn.utils.class_weight import compute_class_weight

from rankyard.runner.errors import RankyardError
from tests.support.bert import FILLER, labelled_rows, run_here, write_csv
from tests.support.task_data import write_task_data
from tests.support.tiny_model import make_tiny_model

pytestmark = pytest.mark.usefixtures("on_cpu")
LEARNS = {"max_steps": 150, "learning_rate": 5e-3, "precision": "fp32"}


def train(folder, model, data, task="classify", **options):
    return run_here("train", folder, task=task, model=model, data=data, **{"max_steps": 1} | options)


@pytest.fixture(scope="module")
def knows_topics(tiny, topics, tmp_path_factory):
    return train(tmp_path_factory.mktemp("knows"), tiny, topics, **LEARNS).path / "model"


def test_a_text_is_never_on_both_sides_of_the_split_whatever_the_seed(tiny, tmp_path, monkeypatch):
    from rankyard.runner.bert.data import inputs

    rng = random.Random(0)
    texts = [(" ".join(rng.choices(FILLER, k=6)), rng.choice("ab")) for _ in range(40)]
    data = write_csv(
        tmp_path / "a.csv", [(spell(text), label) for spell in (str, str.upper, str) for text, label in texts]
    )
    splits, hold_out = [], inputs.hold_out
    monkeypatch.setattr(inputs, "hold_out", lambda *given: splits.append(hold_out(*given)) or splits[-1])
    for seed in (0, 1):
        train(tmp_path / str(seed), tiny, data, eval_split=0.25, seed=seed)
    (kept, held), (_, held_again) = (
        [part.rows_in_whole(torch.arange(len(part)).numpy()).tolist() for part in split] for split in splits
    )
    assert len(held) == 30 and held == held_again
    assert not {row % 40 for row in kept} & {row % 40 for row in held}


def test_rows_to_evaluate_on_that_are_trained_on_too_are_counted(tiny, topics, tmp_path, capsys):
    rows = [*labelled_rows(60)[::20], ("hello world", "money")]
    run = train(tmp_path / "run", tiny, topics, eval_data=write_csv(tmp_path / "a.csv", rows))
    assert run.summary["eval_data"]["also_in_data"] == 3
    assert "the text of 3 rows is in --data too" in capsys.readouterr().out


def test_a_model_that_has_the_head_is_measured_first_and_may_be_the_best(knows_topics, tiny, topics, tmp_path):
    wrong = write_csv(
        tmp_path / "a.csv", [(text, "money" if label == "animal" else "animal") for text, label in labelled_rows(60)]
    )
    run = train(tmp_path / "run", knows_topics, wrong, eval_data=topics, best="accuracy", **LEARNS)
    assert run.summary["best"]["step"] == 0 and run.summary["eval_before"]["accuracy"] == run.figures["accuracy"] > 0.9
    before = run_here("evaluate", tmp_path / "before", task="classify", model=run.path / "model", data=topics)
    assert before.figures == run.figures
    assert "eval_before" not in train(tmp_path / "new", tiny, topics, eval_data=topics).summary


def test_a_new_class_keeps_what_the_head_knew_and_counts_as_wrong_until_it_is_learned(knows_topics, tmp_path, capsys):
    data = write_csv(tmp_path / "a.csv", [*labelled_rows(60), *[("hello world", "a greeting")] * 20])
    old = run_here("evaluate", tmp_path / "old", task="classify", model=knows_topics, data=data)
    assert 0.7 < old.figures["accuracy"] <= 0.75 and "count as wrong: 'a greeting'" in old.summary["data"]["notices"][0]
    run = train(tmp_path / "run", knows_topics, data, eval_data=data, learning_rate=1e-9)
    assert run.figures["accuracy"] >= old.figures["accuracy"] - 0.05
    assert "labels that keep their weights: 'animal', 'colour', 'money'" in capsys.readouterr().out


def test_other_classes_get_a_new_head_although_they_are_as_many(tmp_path, capsys):
    model = make_tiny_model(tmp_path / "model", labels=["bakery", "ferry"])
    data = write_csv(tmp_path / "a.csv", [("a cat", "angry"), ("a dog", "happy")])
    found = train(tmp_path / "run", model, data, learning_rate=1e-9).weights()["classifier.weight"]
    old = transformers.AutoModelForSequenceClassification.from_pretrained(model).classifier.weight
    assert (found - old).abs().max() > 0.01 and "new weights, at random: classifier" in capsys.readouterr().out


@pytest.mark.parametrize("twin", ["Card Arrival", "card-arrival", "card_arrival.", "\uff43ard_arrival"])
def test_labels_that_differ_only_in_spelling_are_named(twin, tiny, tmp_path):
    data = write_csv(tmp_path / "a.csv", [("a cat", "card_arrival"), ("a dog", twin), ("a bird", "other")])
    [notice] = train(tmp_path / "run", tiny, data).summary["data"]["notices"]
    assert "differ only in spelling" in notice and repr(twin) in notice


def test_files_of_one_folder_must_be_parts_of_one_table(tiny, tmp_path):
    (folder := tmp_path / "data").mkdir()
    write_csv(folder / "a.csv", rows := labelled_rows(6))
    (folder / "a.jsonl").write_text("".join(json.dumps({"text": text, "label": name}) + "\n" for text, name in rows))
    assert train(tmp_path / "run", tiny, folder).summary["data"]["passed_over"] == {
        "a.jsonl": "it is a copy of another file"
    }
    write_csv(folder / "a.csv", rows[1:])
    with pytest.raises(RankyardError, match=r"a.jsonl has the name of a.csv, but other rows"):
        train(tmp_path / "run", tiny, folder)
    (folder / "a.jsonl").unlink()
    write_csv(folder / "b.csv", rows, ("review", "sentiment"))
    with pytest.raises(RankyardError, match=r"a.csv has its text from 'text'.*but b.csv its text from 'review'"):
        train(tmp_path / "run", tiny, folder)


@pytest.mark.parametrize("form", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("task", "columns"),
    [("classify", {"pair": "pair", "label": "label"}), ("multilabel", {"pair": "pair", "label": "chosen"})],
)
def test_train_reads_what_predict_writes(task, columns, form, knows_topics, tiny, tmp_path):
    pairs = write_csv(tmp_path / "a.csv", [(text, text) for text, _ in labelled_rows(9)], ("sentence1", "sentence2"))
    options = {"task": "predict", "model_task": task, "format": form}
    run_here("predict", tmp_path, model=knows_topics, data=pairs, **options)
    account = train(tmp_path / "run", tiny, tmp_path / f"predictions.{form}", task).summary["data"]
    assert account["files"][0]["columns"] == {"text": "text"} | columns and account["rows"] == 9


def test_balanced_weights_are_scikit_learns_and_a_rare_class_makes_macro_f1_the_main_figure(tmp_path):
    model = make_tiny_model(
        tmp_path / "model", labels=["animal", "colour", "money"], dropout=0.0, initializer_range=0.3
    )
    texts, labels = zip(*(rows := labelled_rows(60)[:41]), strict=True)
    data = write_csv(tmp_path / "a.csv", rows)
    options = {"class_weights": "balanced", "batch_size": 41, "precision": "fp32"}
    run = train(tmp_path / "run", model, data, eval_data=data, **options)
    peer = transformers.AutoModelForSequenceClassification.from_pretrained(model)
    logits = peer(**transformers.AutoTokenizer.from_pretrained(model)(texts, padding=True, return_tensors="pt")).logits
    truth = torch.tensor([peer.config.label2id[label] for label in labels])
    weights = torch.tensor(compute_class_weight("balanced", classes=truth.unique().numpy(), y=truth.numpy()))
    assert run.losses == pytest.approx(
        [torch.nn.functional.cross_entropy(logits, truth, weights.float()).item()], abs=1e-4
    )
    assert run.summary["best"]["metric"] == "macro_f1"


def test_balanced_weights_make_a_multilabel_model_choose_more(tiny, tmp_path):
    data = write_task_data("multilabel", tmp_path)
    plain, balanced = (
        train(tmp_path / each, tiny, data, "multilabel", class_weights=each) for each in ("none", "balanced")
    )
    # At logits of 0, the rows that have a label weigh as much as the two thirds that lack it.
    assert balanced.losses[0] / plain.losses[0] == pytest.approx(4 / 3, abs=0.1)


def test_in_windows_a_classifier_reads_the_end_of_a_long_text(tiny, tmp_path):
    data = write_csv(tmp_path / "a.csv", [("the " * 30 + text, label) for text, label in labelled_rows(30)])
    options = {"eval_data": data, "max_length": 16} | LEARNS | {"max_steps": 120}
    cut = train(tmp_path / "cut", tiny, data, **options | {"max_steps": 1})
    assert cut.summary["data"]["cut"] == 30 and cut.figures["accuracy"] == pytest.approx(1 / 3)
    whole = train(tmp_path / "whole", tiny, data, long_texts="windows", **options)
    assert whole.summary["data"]["cut"] == 0 and whole.figures["accuracy"] > 0.9
    asked = {"task": "predict", "model_task": "classify", "long_texts": "windows", "max_length": 16, "batch_size": 2}
    lines = run_here("predict", tmp_path, model=whole.path / "model", data=data, **asked).lines("predictions.jsonl")
    right = [line["label"] == label for line, (_, label) in zip(lines, labelled_rows(30), strict=True)]
    assert sum(right) / 30 == whole.figures["accuracy"] and not any("truncated" in line for line in lines)
