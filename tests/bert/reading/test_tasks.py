"""The shapes in which labels, scores and texts to embed are written."""

import pytest

from rankyard.runner.bert.data.labels import training_labels
from rankyard.runner.errors import RankyardError
from tests.bert.reading.writers import class_label, delimited, json_lines, parquet

TEXTS = [f"The ferry left pier {n} a little late" for n in range(8)]
OTHERS = [f"Loaf {n} was still warm at noon" for n in range(8)]
THIRDS = [f"Train {n} waits at the far platform" for n in range(8)]


def with_texts(name, cells):
    return delimited([("text", name), *zip(TEXTS, cells, strict=False)])


def test_labels_are_sorted_unless_the_model_knows_them():
    assert training_labels(["10", "9", "-1"], [], [], as_written=False) == ["-1", "9", "10"]
    assert training_labels(["b", "a"], [], ["c", "b", "a"], as_written=False) == ["c", "b", "a"]


def test_a_list_of_several_labels_is_no_class(read):
    with pytest.raises(RankyardError, match=r"line 1: column 'label' holds several labels.*--task multilabel"):
        read("a.jsonl", json_lines([{"text": "a b", "label": ["x", "y"]}]))


def test_an_accent_is_one_label_however_it_was_typed(read):
    assert read("a.csv", with_texts("label", ["caf\u00e9", "cafe\u0301"])).labels == [("caf\u00e9",)] * 2


def test_label_names_name_the_numbers(read):
    found = read("a.csv", with_texts("label", ["1", "0.0", "-1", "good"]), label_names=["bad", "good"])
    assert found.labels == [("good",), ("bad",), ("-1",), ("good",)]
    assert found.reading.label_names == ["bad", "good"]
    with pytest.raises(RankyardError, match="line 3: column 'label' holds 2, but the labels' names are for 0 to 1"):
        read("a.csv", with_texts("label", [1, 2]), label_names=["bad", "good"])


def test_label_names_win_over_the_files(read):
    content = parquet({"text": TEXTS[:2], "label": [1, 0]}, {"label": class_label("neg", "pos")})
    assert read("a.parquet", content).labels == [("pos",), ("neg",)]
    assert read("a.parquet", content, label_names=["bad", "good"]).labels == [("good",), ("bad",)]


LISTS = [["a"], ["b", "c"], [], ["c", "a"]]
MULTILABEL = {
    "commas.csv": with_texts("labels", ["a", "b, c", "", "c,a,a"]),
    "bars.csv": with_texts("genres", ["a", "b|c", "", "c|a"]),
    "semicolons.csv": with_texts("tags", ["a", "b; c", "", "c;a;"]),
    "python.csv": with_texts("labels", LISTS),
    "numpy.csv": with_texts("labels", ["['a']", "['b' 'c']", "[]", "[np.str_('c'), np.str_('a')]"]),
    "json.csv": with_texts("labels", ['["a"]', '["b", "c"]', "[]", '["c","a"]']),
    "lists.jsonl": json_lines({"text": text, "labels": each} for text, each in zip(TEXTS, LISTS, strict=False)),
    "named.parquet": parquet(
        {"text": TEXTS[:4], "labels": [[0], [1, 2], [], [2, 0]]}, {"labels": {"feature": class_label(*"abc")}}
    ),
    "fasttext.txt": "__label__a one\n__label__b __label__c two\nthree\n__label__c four __label__a\n",
}


@pytest.mark.parametrize("name", MULTILABEL)
def test_several_labels_in_a_cell(name, read):
    assert read(name, MULTILABEL[name], "multilabel").labels == list(map(tuple, LISTS))


def test_several_labels_with_no_header_and_an_id(read):
    rows = zip(TEXTS, ["27", "4,27", "27", "0"], ["eebbqej", "ed00q6i", "eezlygj", "ed7ypvh"], strict=False)
    found = read("a.tsv", delimited(rows, "\t"), "multilabel")
    assert found.labels == [("27",), ("4", "27"), ("27",), ("0",)] and "split at ','" in found.notices


def test_a_first_row_with_no_labels_is_no_title(read):
    content = delimited(zip(TEXTS, ["", "a,b", "a", "a"], strict=False))
    assert read("a.csv", content, "multilabel").labels == [(), ("a", "b"), ("a",), ("a",)]


def test_spaces_do_not_split_labels_but_are_pointed_out(read):
    found = read("a.csv", with_texts("tags", ["clear", "clear water"]), "multilabel")
    assert found.labels == [("clear",), ("clear water",)] and "'clear water' is taken for one label" in found.notices


def test_lists_of_zeros_and_ones_have_a_place_for_each_label(read):
    found = read("a.csv", with_texts("labels", [[1, 0, 1], [0.0, 0.0, 0.0]]), "multilabel", label_names=list("abc"))
    assert found.labels == [("a", "c"), ()] and "a 0 or 1 for each label" in found.notices


def switches(on, off, odd=None):
    rows = [[n, text, on if n % 2 else off, on if n > 5 else off, off] for n, text in enumerate(TEXTS)]
    rows[2][2] = off if odd is None else odd
    return delimited([("id", "comment_text", "toxic", "rude", "threat"), *rows])


@pytest.mark.parametrize(("on", "off"), [(1, 0), (1.0, 0.0), ("1.00E+00", "0.00E+00"), ("TRUE", "FALSE"), (1, "")])
def test_a_column_for_each_label(on, off, read):
    found = read("a.csv", switches(on, off), "multilabel")
    assert found.labels[4:] == [(), ("toxic",), ("rude",), ("toxic", "rude")]
    assert found.reading.label_names[:2] == ["toxic", "rude"]


@pytest.mark.parametrize("odd", ["NaN", "n/a", "#DIV/0!", "2", "-1"])
def test_one_odd_cell_is_a_bad_row_and_does_not_drop_its_label(odd, read):
    with pytest.raises(RankyardError, match=r"line 4: column 'toxic' holds .*, but it must be 0 or 1"):
        read("a.csv", switches(1, 0, odd), "multilabel")
    found = read("a.csv", switches(1, 0, odd), "multilabel", skip_bad_rows=True)
    assert (found.reading.label_names, found.reading.rows) == (["toxic", "rude", "threat"], 7)


def test_the_labels_columns_can_be_listed_and_are_remembered(read):
    trained = read("a.csv", switches(1, 0), "multilabel", label_column="threat,toxic")
    assert trained.labels[6:] == [(), ("toxic",)] and trained.reading.unused_columns == ["id", "rude"]
    assert read("a.csv", switches(1, 0), "multilabel", model_layout=trained.reading.layout).rows == trained.rows


@pytest.mark.parametrize(
    ("cells", "scores"),
    [
        (["3", "-0.5", "1e-2", ".5", "\u22122"], [3, -0.5, 0.01, 0.5, -2]),
        (["3,5", "1,234", "1.200,5"], [3.5, 1.234, 1200.5]),
        (["3.5", "1,234", "1 200.5"], [3.5, 1234, 1200.5]),
        (["1.234", "2"], [1.234, 2]),
    ],
)
def test_scores(cells, scores, read):
    assert [row.score for row in read("a.csv", with_texts("rating", cells), "regress").rows] == scores


def test_a_decimal_comma_is_said(read):
    assert "read as decimal points" in read("a.csv", "text;score\na b;3,5\n", "regress").notices


@pytest.mark.parametrize(
    ("cell", "message"),
    [("1,234", "may be 1234 or 1.234"), ("NaN", "no finite number"), ("1e999", "no finite"), ("", "has no score")],
)
def test_a_doubtful_score_is_refused(cell, message, read):
    with pytest.raises(RankyardError, match=f"line 4: .*{message}"):
        read("a.csv", with_texts("score", [1, 2, cell]), "regress")


def table(header, *columns):
    rows = list(zip(*columns, strict=False))
    return delimited([header.split(), *rows] if header else rows)


@pytest.mark.parametrize("header", ["anchor positive", "question answer", "sentence1 sentence2", "title body", ""])
def test_pairs_to_embed(header, read):
    rows = read("a.csv", table(header, TEXTS, OTHERS), "embed").rows
    assert [row[1:6] for row in rows] == [(*pair, (), None, ()) for pair in zip(TEXTS, OTHERS, strict=True)]


@pytest.mark.parametrize("header", ["anchor positive negative", "query pos neg", "sent0 sent1 hard_neg", ""])
def test_triplets(header, read):
    rows = read("a.csv", table(header, TEXTS, OTHERS, THIRDS), "embed").rows
    assert [(row.text, row.pair, *row.negatives) for row in rows] == list(zip(TEXTS, OTHERS, THIRDS, strict=True))


def test_triplets_whose_short_queries_repeat_need_the_flags_that_are_named(read):
    content = table("", ["ferry times", "rye bread"] * 4, OTHERS, THIRDS)
    with pytest.raises(RankyardError, match="For triplets, give those two flags and --negative-column"):
        read("a.csv", content, "embed")
    flags = {"text_column": "1", "pair_column": "2"}
    assert "The text in column '3' is not used" in read("a.csv", content, "embed", **flags).notices
    assert read("a.csv", content, "embed", negative_column="3", **flags).rows[0].negatives == (THIRDS[0],)


@pytest.mark.parametrize(
    "row",
    [
        {"pos": OTHERS[:2], "neg": THIRDS[:2], "pos_scores": [9, 8], "neg_scores": [1, -2.5]},
        {"positive": OTHERS[:2], "negative_1": THIRDS[0], "negative_2": THIRDS[1], "scores": [9, 8, 1, -2.5]},
    ],
)
def test_every_right_and_wrong_answer_is_read_with_its_teachers_score(row, read):
    content = json_lines([{"query": TEXTS[0]} | row])
    found = [(each.pair, each.negatives, each.teacher) for each in read("a.jsonl", content, "embed").rows]
    assert found == [(OTHERS[n], tuple(THIRDS[:2]), (9 - n, 1, -2.5)) for n in range(2)]
    pairs = [(each.pair, each.grade, each.score) for each in read("a.jsonl", content, "rerank").rows]
    assert pairs == [(OTHERS[0], 1, 9), (OTHERS[1], 1, 8), (THIRDS[0], 0, 1), (THIRDS[1], 0, -2.5)]
    with pytest.raises(RankyardError, match="line 1: this row has 4 documents, but not as many scores"):
        read("a.jsonl", content.replace(", -2.5", ""), "embed")


@pytest.mark.parametrize(
    ("header", "flags", "wanted"),
    [
        ("query positive", {}, OTHERS),
        ("query positive", {"as_": "query"}, TEXTS),
        ("title text", {"model_layout": {"columns": {"text": "title", "pair": "text"}}}, OTHERS),
        ("title text", {"pair_column": "text"}, OTHERS),
        (
            "title text",
            {"text_column": "title", "pair_column": "text"},
            list(map(" ".join, zip(TEXTS, OTHERS, strict=True))),
        ),
    ],
)
def test_an_embedder_is_given_the_documents(header, flags, wanted, read):
    assert read("a.csv", table(header, TEXTS, OTHERS), "predict", model_task="embed", **flags).texts == wanted


@pytest.mark.parametrize("header", ["sentence1 sentence2 score", ""])
def test_scored_pairs(header, read):
    rows = read("a.csv", table(header, TEXTS, OTHERS, [0.5, 4, 2.25]), "embed").rows
    assert [(row.pair, row.score) for row in rows] == list(zip(OTHERS, [0.5, 4, 2.25], strict=False))


def test_naming_a_pair_leaves_other_numbers_unused(read):
    content = table("title body year", TEXTS, OTHERS, [2020, 2021])
    assert read("a.csv", content, "embed", text_column="title", pair_column="body").reading.unused_columns == ["year"]


def test_labelled_texts_evaluate_a_model_of_pairs(read):
    layout = read("a.csv", table("anchor positive", TEXTS, OTHERS), "embed").reading.layout
    found = read("b.csv", table("text category", TEXTS, "abab"), "embed", model_layout=layout)
    assert found.labelled == list(zip(TEXTS, "abab", strict=False))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            table("premise hypothesis label", TEXTS, OTHERS, ["entailment", "contradiction"]),
            "takes every pair for a match",
        ),
        (table("text", TEXTS), "needs a second text"),
    ],
    ids=["classes", "one text"],
)
def test_what_cannot_be_embedded(content, message, read):
    with pytest.raises(RankyardError, match=message):
        read("a.csv", content, "embed")
