"""Headers and columns are found where the evidence allows, a guess is said, and a flag settles it."""

import pytest

from rankyard.runner.errors import RankyardError
from tests.bert.reading.writers import delimited, json_lines

TEXTS = [f"The ferry left pier {n} a little late" for n in range(12)]
OTHERS = [f"Loaf {n} was still warm at noon" for n in range(12)]
ROWS = [(text, "ab"[n % 2]) for n, text in enumerate(TEXTS)]


def test_a_label_that_looks_like_a_heading_is_still_data(read):
    assert len(read("a.csv", "how so,question\nit is so,statement\nand why,question\n").rows) == 3


@pytest.mark.parametrize("spell", [str.lower, str.title])
def test_a_header_is_known_by_the_rows_below_it_and_not_by_capitals(spell, read):
    assert read("a.csv", delimited([first := (spell("thanks"), "a"), *ROWS])).labelled == [first, *ROWS]
    assert read("a.csv", delimited([(spell("customer query"), "queue"), *ROWS])).labelled == ROWS
    for rows in ([(spell("what the customer wrote"), "queue"), *ROWS], [(spell("query text"), "queue"), *ROWS[:3]]):
        with pytest.raises(RankyardError, match=r"line 1: it is not plain.*Give --header or --no-header"):
            read("a.csv", delimited(rows))
        assert read("a.csv", delimited(rows), header=True).labelled == rows[1:]


def test_a_flag_settles_the_header(read):
    found = read("a.csv", delimited(ROWS), header=True)
    assert found.labelled == ROWS[1:] and (found.reading.first_line, found.notices) == (2, "")
    found = read("a.csv", delimited([("text", "label"), *ROWS]), header=False)
    assert found.labelled == [("text", "label"), *ROWS]
    assert found.reading.columns == {"text": "1", "label": "2"}


def test_a_title_and_a_repeated_header_are_named(read):
    found = read("a.csv", "Harbour notes\ntext,label\na b,x\ntext,label\nc d,y\n")
    assert "1 row(s) above the table are passed over as its title, starting with 'Harbour notes'" in found.notices
    assert found.reading.skipped == {"the header again": [1, 4]}


def test_pairs_are_found_or_named(read):
    assert read("a.csv", "idx,premise,hypothesis,label\n0,a b,c d,yes\n").rows[0][1:4] == ("a b", "c d", ("yes",))
    named = {"text_column": "Left", "pair_column": "3", "label_column": "same"}
    assert read("b.csv", "same,left,right\nno,a b,c d\n", **named).rows[0][1:4] == ("a b", "c d", ("no",))


def test_a_missing_column_lists_those_that_there_are(read):
    with pytest.raises(RankyardError, match=r"--text-column is 'txt'.*It has 'text', 'label'"):
        read("a.csv", "text,label\na b,x\n", text_column="txt")


def test_two_columns_of_one_name_are_told_apart_by_number(read):
    content = "text,text,label\na b,c d,x\n"
    with pytest.raises(RankyardError, match="several columns of that name, so give its number"):
        read("a.csv", content, text_column="text")
    assert read("a.csv", content, text_column="2").labelled == [("c d", "x")]


@pytest.mark.parametrize(
    ("header", "row", "task", "columns"),
    [
        (
            "index question sentence label",
            lambda n: (n, TEXTS[n], OTHERS[n], n % 2),
            "classify",
            "question sentence label",
        ),
        (
            "index genre sentence1_parse sentence1 sentence2 label1 gold_label",
            lambda n: (n, "fiction", "(ROOT (S a b c))", TEXTS[n], OTHERS[n], "neutral", "neutral"),
            "classify",
            "sentence1 sentence2 gold_label",
        ),
        (
            "index year old_index sentence1 sentence2 score",
            lambda n: (n, 2012, 7 * n, TEXTS[n], OTHERS[n], n / 4),
            "regress",
            "sentence1 sentence2 score",
        ),
        ("PhraseId SentenceId Phrase Sentiment", lambda n: (n, 1, TEXTS[n], n % 5), "classify", "Phrase Sentiment"),
        ("id text valence", lambda n: (n, TEXTS[n], n / 4), "regress", "text valence"),
        ("question answer", lambda n: (TEXTS[n], "yes" if n % 2 else "no"), "classify", "question answer"),
    ],
    ids=["QNLI", "MNLI", "STS-B", "Rotten Tomatoes", "EmoBank", "an answer that is a label"],
)
def test_well_known_shapes_need_no_flags(header, row, task, columns, read):
    found = read("a.tsv", delimited([header.split(), *map(row, range(12))], "\t"), task)
    assert list(found.reading.columns.values()) == columns.split() and found.texts == TEXTS


def test_text_without_spaces_is_told_from_a_label_with_them(read):
    rows = [("今天的渡轮晚点了十分钟" + "啊" * n, "very good" if n % 2 else "very bad") for n in range(6)]
    assert read("a.csv", delimited(rows)).labelled == rows


def test_labels_that_never_repeat_are_pointed_out(read):
    found = read("a.tsv", delimited(enumerate(TEXTS), "\t"))
    assert "No two of the first 12 rows have the same label. If column '1' holds no classes" in found.notices


def test_a_models_column_numbers_hold_only_for_a_table_of_the_same_shape(read):
    layout = read("a.csv", delimited(ROWS)).reading.layout
    assert read("b.csv", delimited(row[::-1] for row in ROWS), model_layout=layout).labelled == ROWS
    assert read("c.csv", delimited((n, *row) for n, row in enumerate(ROWS)), model_layout=layout).labelled == ROWS


def test_a_model_of_pairs_finds_two_texts_under_any_names_and_misses_one(read):
    layout = read("a.csv", "premise,hypothesis,label\na b,c d,x\n").reading.layout
    objects = [{"left": TEXTS[0], "right": OTHERS[0]}]
    assert read("b.jsonl", json_lines(objects), "predict", model_layout=layout).rows[0][1:3] == (TEXTS[0], OTHERS[0])
    assert "The model was trained on pairs" in read("c.csv", "text\na b\n", "predict", model_layout=layout).notices
