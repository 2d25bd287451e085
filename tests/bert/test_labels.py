"""Labels and columns as they come in users' files, from the file to the summary."""

import json
import shutil

import pytest

from rankyard.runner.errors import RankyardError
from tests.support.bert import run_here, write_csv
from tests.support.rig import INPUTS

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.fixture
def train(tiny, tmp_path):
    def train(data, task="classify", **options):
        return run_here("train", tmp_path / "run", task=task, model=tiny, data=data, max_steps=1, **options)

    return train


@pytest.fixture
def with_labels(tmp_path):
    return lambda *labels, name="a.csv": write_csv(tmp_path / name, [(f"a {each} cat", each) for each in labels])


def config_of(run):
    return json.loads((run.path / "model/config.json").read_text())


def classes_of(run):
    return list(config_of(run)["id2label"].values())


def notices_of(run):
    return " ".join(run.summary["data"]["notices"])


@pytest.fixture(scope="module")
def plain(tiny, tmp_path_factory):
    data, options = INPUTS / "plain.csv", {"max_steps": 60, "learning_rate": 5e-3}
    run = run_here(
        "train", tmp_path_factory.mktemp("plain"), task="classify", model=tiny, data=data, eval_data=data, **options
    )
    assert run.figures["accuracy"] == 1
    return run


def use(action, run, data, folder, **options):
    """With the layout that the client takes from the model."""
    options = {"model_layout": config_of(run)["rankyard"]["layout"]} | options
    task = "predict" if action == "predict" else "classify"
    return run_here(action, folder / action, task=task, model=run.path / "model", data=data, **options)


def test_what_was_read_is_said_again_from_the_cache(train, tmp_path, capsys):
    folder = shutil.copytree(INPUTS / "hub-snapshot", tmp_path / "data")
    runs = [
        (train(folder, max_length=20).summary["data"], capsys.readouterr().out.split("training")[0]) for _ in range(2)
    ]
    (account, said), again = runs
    assert (account, said) == again
    assert (account["rows"], account["labels"], account["cut"]) == (8, {"ferry": 4, "bakery": 4}, 8)
    assert sorted(account["passed_over"]) == ["README.md", "data/test-00000-of-00001.parquet"]
    assert account["files"][0]["columns"] == {"text": "text", "label": "label"}
    assert "cut 8 rows to --max-length 20" in said and "passed over README.md" in said


def test_a_model_is_given_its_own_columns(train, tmp_path):
    data = INPUTS / "two-labels.csv"
    run = train(data, text_column="headline", label_column="urgent")
    assert use("evaluate", run, data, tmp_path).summary["data"]["files"][0]["columns"] == {
        "text": "headline",
        "label": "urgent",
    }
    assert use("predict", run, data, tmp_path).lines("predictions.jsonl")[0]["text"].startswith("The ferry left")


def test_numbers_are_matched_by_the_files_names_for_them(plain, tmp_path):
    run = use("evaluate", plain, INPUTS / "named-numbers.parquet", tmp_path, model_layout={"columns": {}})
    assert run.figures["accuracy"] == 1


def test_numbers_are_not_matched_to_names_without_evidence(plain, with_labels, tmp_path):
    with pytest.raises(RankyardError, match=r"none of the labels '1', '0'.*--label-names"):
        use("evaluate", plain, with_labels(1, 0, 1), tmp_path)
    named = use("evaluate", plain, with_labels(1, 0, 1), tmp_path, label_names=["ferry", "bakery"])
    assert named.summary["data"]["labels"] == {"bakery": 2, "ferry": 1} and not notices_of(named)


@pytest.mark.parametrize(
    ("name", "task"),
    [("scores.csv", "regress"), ("several-labels.tsv", "multilabel")],
)
def test_scores_and_lists_do_not_become_classes(name, task, train):
    with pytest.raises(RankyardError, match=f"{name}, line \\d+: .*--task {task}"):
        train(INPUTS / name)
    assert train(INPUTS / name, task).summary["data"]["rows"] == 12


@pytest.mark.parametrize(("name", "classes"), [("jsonl", ["bakery", "ferry"]), ("parquet", ["0", "1"])])
def test_lists_of_one_label_are_plain_labels(name, classes, train):
    assert classes_of(train(INPUTS / f"list-labels.{name}")) == classes


def test_classes_that_look_like_those_stay_possible(train, with_labels):
    for labels in (["0.5", "1.5"], ["Smith, A", "Smith, J"]):
        with pytest.raises(RankyardError, match="--labels-as-written"):
            train(with_labels(*labels))
        assert classes_of(train(with_labels(*labels), labels_as_written=True)) == labels
    assert classes_of(train(with_labels(10, 2, 1))) == ["1", "2", "10"]


@pytest.mark.parametrize("mark", ['"-"', "-1"])
def test_a_mark_for_no_label_is_no_class(mark, train, tmp_path):
    data = tmp_path / "a.jsonl"
    data.write_text((INPUTS / "no-gold-dash.jsonl").read_text().replace('"-"', mark))
    run = train(data, eval_data=data)
    assert classes_of(run) == ["contradiction", "entailment", "neutral"]
    assert run.summary["data"]["rows"] == run.figures["examples"] == 11
    assert list(run.summary["data"]["skipped"].values()) == [1]


@pytest.mark.parametrize("labels", [["-1", "1"], ["-1", "0", "1"]])
def test_minus_one_is_kept_where_it_may_be_a_class(labels, train, with_labels):
    run = train(with_labels(*labels))
    assert classes_of(run) == labels and "-1 is taken for a class" in notices_of(run)


def test_a_spelling_of_nothing_is_pointed_out(train, with_labels):
    assert "'NaN' is taken for a class" in notices_of(train(with_labels("a", "b", "NaN")))


def test_hidden_labels_point_to_predict(train, with_labels, tmp_path):
    with pytest.raises(RankyardError, match=r"no row has a label.*rankyard predict"):
        use("evaluate", train(with_labels(0, 1)), INPUTS / "hidden-test-labels.jsonl", tmp_path)


def test_labels_that_differ_in_case_are_named_and_equal_numbers_are_one(train, with_labels, tmp_path):
    assert "'Bakery' and 'bakery'" in notices_of(train(INPUTS / "label-case.csv"))
    (tmp_path / "both").mkdir()
    with_labels("0", "1", name="both/a.csv"), with_labels("0.0", "1.0", name="both/b.csv")
    run = train(tmp_path / "both")
    assert classes_of(run) == ["0", "1"] and run.summary["data"]["labels"] == {"0": 2, "1": 2}


def test_predict_reads_a_table_as_training_did(train, tmp_path):
    lines = use("predict", train(INPUTS / "table.txt"), INPUTS / "table.txt", tmp_path).lines("predictions.jsonl")
    assert (len(lines), lines[0]["text"]) == (12, "The ferry left the north pier ten minutes late")


def test_an_empty_row_keeps_its_place_and_its_id_but_gets_no_label(plain, tmp_path):
    run = use("predict", plain, INPUTS / "tickets.csv", tmp_path, keep_columns=["ticket_id"])
    found = [(line["ticket_id"], line["label"] is None) for line in run.lines("predictions.jsonl")]
    assert found == [("T-001", False), ("T-002", False), ("T-003", True), ("T-004", False)]
    assert run.summary["unanswered"] == 1
