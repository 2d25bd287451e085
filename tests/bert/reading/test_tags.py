"""Tagged words, as CoNLL columns or as lists."""

import pytest

from rankyard.runner.errors import RankyardError
from tests.bert.reading.writers import class_label, delimited, json_lines, parquet

WORDS = [["Ana", "Lima", "sails"], ["#", "1", "in", "Oslo"]]
TAGS = [["B-PER", "I-PER", "O"], ["O", "O", "O", "B-LOC"]]
NAMES = ["O", "B-PER", "I-PER", "B-LOC"]
NUMBERS = [[NAMES.index(tag) for tag in tags] for tags in TAGS]
SENTENCES = list(zip(WORDS, TAGS, strict=True))


def conll(line, between="\n", before=""):
    sentences = []
    for words, tags in SENTENCES:
        lines = [line.format(n=n + 1, word=word, tag=tags[n]) + "\n" for n, word in enumerate(words)]
        sentences.append(before + "".join(lines))
    return between.join(sentences)


def tagged(found):
    return [(list(row.words), list(row.labels)) for row in found.rows]


FORMS = {
    "tabs.conll": conll("{word}\t{tag}"),
    "spaces.txt": conll("{word} {tag}"),
    "aligned.txt": conll("{word:10}{tag}  ").rstrip(),
    "crlf.tsv": conll("{word}\t{tag}").replace("\n", "\r\n"),
    "tab-between.conll": conll("{word}\t{tag}", between="\t\n"),
    "conll-2003.train": "-DOCSTART- -X- -X- O\n\n" + conll("{word} NNP I-NP {tag}", "\n-DOCSTART- -X- -X- O\n\n"),
    "header.tsv": "token\ttag\tpos\n" + conll("{word}\t{tag}\tNN"),
    "tag-first.bio": conll("{tag}\t{word}"),
    "germeval.tsv": conll("{n}\t{word}\t{tag}\tO", before="#\thttp://example.org\t[2009-10-17]\n"),
    "universal-ner.iob2": conll("{n}\t{word}\t{tag}\t-\tana", before="# sent_id = 1\n# text = Ana Lima sails\n"),
    "multiconer.conll": conll("{word} _ _ {tag}", before="# id 5f3a\tdomain=en\n"),
    "lists.jsonl": json_lines({"id": 0, "tokens": words, "ner_tags": tags} for words, tags in SENTENCES),
    "other-names.jsonl": json_lines({"x": words, "y": tags} for words, tags in SENTENCES),
    "python.csv": delimited([("tokens", "tags"), *SENTENCES]),
    "numpy.tsv": delimited(
        [("tokens", "tags"), *([str(items).replace(", ", "\n ") for items in each] for each in SENTENCES)], "\t"
    ),
    "spaced.tsv": delimited([("text", "labels"), *(map(" ".join, each) for each in SENTENCES)], "\t"),
    "hub.parquet": parquet(
        {"tokens": WORDS, "pos_tags": [[7] * len(words) for words in WORDS], "ner_tags": NUMBERS},
        {"ner_tags": {"_type": "List", "feature": class_label(*NAMES)}},
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_sentences(name, read):
    found = read(name, FORMS[name], "tag")
    assert tagged(found) == SENTENCES and found.texts == ["Ana Lima sails", "# 1 in Oslo"]


def test_iob1_reaches_the_task_as_written(read):
    found = read("a.conll", "Ana I-PER\nLima B-PER\n\n\nOslo I-LOC\n", "tag")
    assert [(row.line, row.labels) for row in found.rows] == [(1, ("I-PER", "B-PER")), (5, ("I-LOC",))]


def test_a_choice_among_columns_of_tags_is_said_and_can_be_changed(read):
    content = FORMS["conll-2003.train"]
    assert "Columns '3', '4' all hold tags, and '4' is used" in read("a.txt", content, "tag").notices
    trained = read("a.txt", content, "tag", label_column="2")
    assert trained.labels[0] == ("NNP",) * 3
    assert read("a.txt", content, "tag", model_layout=trained.reading.layout).rows == trained.rows


def test_conllu_gives_parts_of_speech_without_its_contractions(read):
    lines = ["1-2 don't _", "1 do AUX", "2 n't PART"]
    rows = [(n, word, "_", tag, *"______") for n, word, tag in map(str.split, lines)]
    found = read("a.conllu", "# text = don't\n" + delimited(rows, "\t"), "tag")
    assert tagged(found) == [(["do", "n't"], ["AUX", "PART"])] and "1 line(s) that start with #" in found.notices


def test_numbered_tags_need_their_names(read):
    content = json_lines({"tokens": words, "ner_tags": tags} for words, tags in zip(WORDS, NUMBERS, strict=True))
    with pytest.raises(RankyardError, match=r"line 1: the tags in column 'ner_tags' are numbers.*--label-names"):
        read("a.jsonl", content, "tag")
    assert tagged(read("a.jsonl", content, "tag", label_names=NAMES)) == SENTENCES


def test_a_bad_line_costs_its_whole_sentence(read):
    content = "Bo B-PER\nrows\nhome O\n\n" + FORMS["spaces.txt"]
    with pytest.raises(RankyardError, match=r"line 2: the other lines have 2 column\(s\), but 'rows' has 1"):
        read("a.conll", content, "tag")
    found = read("a.conll", content, "tag", skip_bad_rows=True)
    assert tagged(found) == SENTENCES and found.reading.skipped == {"too many or too few fields": [1, 2]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}', "2 words but 1 tags"),
        ("a.csv", "tokens,tags\n\"['a' ... 'b']\",O O\n", "the list in column 'tokens' is not whole"),
        ("a.csv", "Sentence #,Word,Tag\nSentence: 1,Ana,B-PER\n,sails,O\n", "does not show where sentences end"),
        ("a.conll", "Ana\nsails\n", "there is no column for the tags"),
        ("a.conll", "-DOCSTART- O\n\n", "the file is empty"),
    ],
)
def test_a_fault_is_named(name, content, message, read):
    with pytest.raises(RankyardError, match=message):
        read(name, content, "tag")


@pytest.mark.parametrize("name", ["tabs.conll", "spaces.txt", "tag-first.bio", "lists.jsonl", "python.csv"])
def test_a_tagger_predicts_on_the_words_alone(name, read):
    assert read(name, FORMS[name], "predict", model_task="tag").texts == ["Ana Lima sails", "# 1 in Oslo"]


def test_a_tagger_predicts_on_prose_line_by_line(read):
    lines = ["Ana sails today", "Bo rows home"]
    assert read("a.txt", "\n".join(lines), "predict", model_task="tag").texts == lines
