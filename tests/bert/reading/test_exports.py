"""Files as labelling tools and public data sets have them."""

import pytest

from rankyard.runner.errors import RankyardError


def tagged(found):
    return [list(zip(row.words, row.labels, strict=True)) for row in found.rows]


def test_character_spans_become_tags(read_input):
    first, nothing, _ = tagged(read_input("spans.jsonl", "tag"))
    assert first == [("Mara", "B-PER"), ("flew", "O"), ("to", "O"), ("Oslo", "B-LOC")]
    assert {tag for _, tag in nothing} == {"O"}
    assert read_input("tokens-spans.jsonl", "tag").labels == [("B-PER", "O", "O", "O"), ("B-LOC", "O", "O", "O")]


@pytest.mark.parametrize(
    ("spans", "problem"),
    [
        ('[[0, 9, "A"], [5, 9, "B"]]', "overlaps another"),
        ('[[20, 24, "A"]]', "holds no word"),
        ('[{"start": 1, "end": 5, "label": "A", "text": "Mara"}]', "is not at 1 to 5"),
    ],
)
def test_spans_that_tags_cannot_express_are_bad_rows(spans, problem, read):
    with pytest.raises(RankyardError, match=f"line 1: .*{problem}"):
        read("a.jsonl", f'{{"text": "Mara Holt", "label": {spans}}}\n', "tag")


def test_a_sentence_may_start_as_a_list_does(read_input):
    assert [len(row.words) for row in read_input("bracket.tsv", "tag", header=False).rows] == [4, 4, 4]


def test_only_accepted_rows_count(read_input):
    found = read_input("accept-reject.jsonl")
    assert found.labels == [("FERRY",), ("BAKERY",)] and found.reading.skipped == {"it was not accepted": [3, 2]}


def test_a_zero_or_one_for_each_name_is_a_list_of_labels(read_input):
    found = read_input("cats.jsonl", "multilabel", label_column="cats")
    assert found.labels == [("ferry",), ("bakery",), ("ferry", "bakery")]


@pytest.mark.parametrize(("name", "task"), [("nested-export.json", "predict"), ("no-text.xlsx", "regress")])
def test_a_date_or_an_id_is_never_the_text(name, task, read_input):
    with pytest.raises(RankyardError, match=r"no column seems to hold the text.*--text-column"):
        read_input(name, task)


def test_a_flag_reaches_a_nested_key(read_input):
    label = "annotations.0.result.0.value.choices"
    found = read_input("nested-export.json", text_column="data.text", label_column=label)
    assert found.labelled[0] == ("the boat is late", "ferry")


def test_late_rows_may_have_more_fields_than_are_used(read):
    lines = [f"news\t{n}\t{n % 5}.5\ta boat number {n} sails\ta ship leaves\n" for n in range(600)]
    content = "".join(lines) + "forum\t600\t2.0\tthe bread is warm\tthe loaf is hot\tsite-a\tsite-b\n"
    found = read("a.tsv", content, "regress", text_column="4", pair_column="5", label_column="3")
    assert len(found.rows) == 601 and "fields after the first 5" in found.notices


def test_a_label_may_start_with_an_underscore(read):
    files = {label: {f"{n}.txt": f"text {n}" for n in range(3)} for label in ("_other", "ferry")}
    assert set(read("data", files).labels) == {("_other",), ("ferry",)}
