"""What is read from each file in tests/inputs. Whether its labels make good classes is for the task to judge."""

import pytest

from rankyard.runner.errors import RankyardError

FIRST = "The ferry left the north pier ten minutes late"
SECOND = "The rye loaf was still warm at the counter"


@pytest.fixture
def plain(read_input):
    return read_input("plain.csv")


def test_the_clean_file(plain):
    assert plain.labelled[:2] == [(FIRST, "ferry"), (SECOND, "bakery")]
    assert [row.line for row in plain.rows] == list(range(2, 14))
    reading = plain.reading
    assert (reading.format, reading.header, reading.first_line, reading.rows) == ("csv", True, 2, 12)
    assert reading.columns == {"text": "text", "label": "label"}
    assert (reading.unused_columns, reading.skipped, reading.notices) == ([], {}, [])


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("array.json", "json"),
        ("fasttext.txt", "fasttext"),
        ("list-labels.jsonl", "jsonl"),
        ("long-headings.csv", "csv"),
        ("named-numbers.parquet", "parquet"),
        ("saved-to-disk", "arrow"),
        ("sheet.xlsx", "xlsx"),
        ("table.txt", "tsv"),
    ],
)
def test_the_same_rows_in_another_form(name, format, read_input, plain):
    found = read_input(name)
    assert (found.labelled, found.reading.format) == (plain.labelled, format)


def test_a_compressed_corpus(read_input, plain):
    assert read_input("corpus.jsonl.zst", "mlm").texts == plain.texts


def test_a_model_keeps_to_its_own_columns(read_input):
    trained = read_input("two-labels.csv", text_column="headline", label_column="urgent")
    assert trained.labelled[0] == (FIRST, "1")
    layout = trained.reading.layout
    assert read_input("two-labels.csv", model_layout=layout).rows == trained.rows
    assert read_input("two-labels.csv", "predict", model_layout=layout).texts == trained.texts
    assert read_input("plain.csv", model_layout=layout).reading.columns == {"text": "text", "label": "label"}


def test_the_names_of_numbered_labels_keep_their_order(read_input):
    assert read_input("named-numbers.parquet").reading.label_names == ["ferry", "bakery"]


def test_scores(read_input):
    rows = read_input("scores.csv", "regress").rows
    assert (rows[0].text, rows[0].pair) == (FIRST, SECOND)
    assert [row.score for row in rows[:3]] == [0.2, 4.75, 3.4]


def test_several_labels_are_split_only_for_multilabel(read_input):
    assert read_input("several-labels.tsv", "multilabel").labels[:3] == [("0",), ("1",), ("0", "2")]
    assert read_input("several-labels.tsv").labels[:3] == [("0",), ("1",), ("0,2",)]


def test_a_list_column_holds_the_labels(read_input):
    reading = read_input("list-labels.parquet").reading
    assert (reading.columns["label"], reading.unused_columns, reading.rows) == ("labels", ["channel"], 12)


def test_doubtful_labels_reach_the_task_as_written(read_input):
    assert read_input("no-gold-dash.jsonl").labels.count(("-",)) == 1
    assert set(read_input("hidden-test-labels.jsonl").labels) == {("-1",)}
    assert {("Bakery",), ("bakery",)} < set(read_input("label-case.csv").labels)


def test_no_text_of_a_pair_is_dropped_silently(read_input):
    assert read_input("query-document.csv").rows[0][1:4] == ("when does the ferry open today", FIRST, ("0",))
    notice = "The text in column 'Second wording' is not used. If each row is a pair, give --pair-column."
    assert notice in read_input("two-texts.tsv", text_column="2").notices
    with pytest.raises(RankyardError, match="with --pair-column too"):
        read_input("two-texts.tsv")


def test_a_heading_with_no_usual_name_needs_evidence_or_the_flag(read_input, plain):
    assert read_input("long-headings.csv").reading.header
    with pytest.raises(RankyardError, match="whether 'Feedback' is a header or data"):
        read_input("one-column.csv", "predict")
    assert read_input("one-column.csv", "predict", header=True).texts == plain.texts[:4]
    assert read_input("one-column.csv", "predict", header=False).texts == ["Feedback", *plain.texts[:4]]


def test_a_table_in_a_text_file_is_predicted_without_its_labels(read_input, plain):
    layout = read_input("table.txt").reading.layout
    assert read_input("table.txt", "predict", model_layout=layout).texts == plain.texts
    assert read_input("table.txt", "predict").texts == plain.texts
    assert read_input("fasttext.txt", "predict").texts == plain.texts


def test_a_hub_snapshot_gives_one_split(read_input, plain):
    found = read_input("hub-snapshot")
    assert found.labelled == plain.labelled[:8]
    assert found.passed_over == {
        "README.md": "it is documentation",
        "data/test-00000-of-00001.parquet": "it is in the test split",
    }
    assert read_input("hub-snapshot", split="test").labelled == plain.labelled[8:]


def test_a_text_that_spills_into_unnamed_columns_is_joined(read_input):
    found = read_input("utf8-spare-columns.csv")
    assert len(found.rows) == 12 and "Values under no heading are joined" in found.notices
    assert found.labelled[8] == ("The captain turned back because of the fog,or so they said", "ferry")


def test_another_encoding_needs_its_flag(read_input):
    with pytest.raises(RankyardError, match=r"line 5: this is not UTF-8.*--encoding"):
        read_input("latin1-spare-columns.csv")
    found = read_input("latin1-spare-columns.csv", encoding="latin-1")
    assert found.rows == read_input("utf8-spare-columns.csv").rows and found.texts[3].endswith("£4")


def test_a_folder_for_each_label(read_input):
    found = read_input("folder-per-label")
    assert found.labels == [("bakery",)] * 3 + [("ferry",)] * 3
    assert (found.rows[0].file, found.rows[0].text) == ("bakery/1.txt", f"{SECOND}.")


def test_an_empty_text_is_refused_or_skipped(read_input, plain):
    with pytest.raises(RankyardError, match=r"line 7: column 'text' has no text.*--skip-bad-rows"):
        read_input("one-empty-text.csv")
    found = read_input("one-empty-text.csv", skip_bad_rows=True)
    assert found.labelled == plain.labelled[:5] + plain.labelled[6:]
    assert (found.reading.rows, found.reading.skipped) == (11, {"no text": [1, 7]})


def test_rows_to_predict_keep_their_places_and_their_columns(read_input):
    rows = read_input("tickets.csv", "predict", keep_columns=["ticket_id"]).rows
    assert [(row.line, row.kept["ticket_id"], row.is_empty) for row in rows] == [
        (2, "T-001", False),
        (3, "T-002", False),
        (5, "T-003", True),
        (6, "T-004", False),
    ]
