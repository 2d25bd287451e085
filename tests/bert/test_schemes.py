"""Tags in every usual scheme give seqeval's entities, and `predict` finds words as training did."""

import json
import string

import pytest
import tokenizers
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval import scheme

from rankyard.runner.bert.reading.files import find_sources
from rankyard.runner.bert.reading.report import Reading
from rankyard.runner.bert.reading.rows import read_rows
from rankyard.runner.bert.settings import Settings
from rankyard.runner.bert.tasks.entities import find_entities, standard_tags
from rankyard.runner.bert.words import find_words
from rankyard.runner.errors import RankyardError
from tests.support.bert import run_here
from tests.support.rig import INPUTS
from tests.support.task_data import write_conll
from tests.support.tiny_model import make_tiny_model

pytestmark = pytest.mark.usefixtures("on_cpu")
# The marks of an entity of one word, and of the first, middle and last words of a longer one.
MARKS = {
    "IOB1": "IIII",
    "IOB2": "BBII",
    "IOE1": "IIII",
    "IOE2": "EIIE",
    "IOBES": "SBIE",
    "BILOU": "UBIL",
    "BMES": "SBME",
}
TYPES = ["PER", "LOC", "MISC", "creative-work", "WORK_OF_ART", "ORG.NAM"]
SENTENCE = st.lists(st.tuples(st.sampled_from([None, *TYPES]), st.integers(1, 4)), min_size=1, max_size=6)


def marked(runs, name):
    """Each word's mark and type. The first two schemes mark an edge only between two entities of one type."""
    alone, first, middle, last = MARKS[name]
    kinds, words = [None, *(kind for kind, _ in runs), None], []
    for n, (kind, length) in enumerate(runs, 1):
        marks = [alone] if length == 1 else [first, *middle * (length - 2), last]
        if name == "IOB1" and kinds[n - 1] == kind:
            marks[0] = "B"
        if name == "IOE1" and kinds[n + 1] == kind:
            marks[-1] = "E"
        words += [(mark, kind) for mark in marks]
    return words


@settings(max_examples=200, deadline=None)
@given(
    st.lists(SENTENCE, min_size=1, max_size=4), st.sampled_from(list(MARKS)), st.booleans(), st.sampled_from("-_.:/|+")
)
def test_random_entities_in_each_scheme_are_seqevals(tmp_path_factory, sentences, name, is_suffix, separator):
    def spelled(mark, kind):
        return separator.join((kind, mark) if is_suffix else (mark, kind)) if kind else "O"

    sentences = [marked(runs, name) for runs in sentences]
    file = tmp_path_factory.getbasetemp() / "random.conll"
    write_conll(file, [(["word"] * len(words), [spelled(*word) for word in words]) for words in sentences])
    [source], _ = find_sources(file, task="tag", split="train")
    rows = list(read_rows(source, Settings(task="tag"), Reading()))
    standard = standard_tags({tag for row in rows for tag in row.labels})
    found = [[tuple(each) for each in find_entities([standard[tag] for tag in row.labels])] for row in rows]

    plain = [[f"{mark.replace('M', 'I')}-{kind}" if kind else "O" for mark, kind in words] for words in sentences]
    if name in ("IOB1", "IOE1"):  # seqeval's strict reading of these loses entities, unlike its default one.
        from seqeval.metrics.sequence_labeling import get_entities

        wanted = [[(kind, start, end + 1) for kind, start, end in get_entities(tags)] for tags in plain]
    else:
        entities = scheme.Entities(plain, getattr(scheme, name.replace("BMES", "IOBES"))).entities
        wanted = [[(each.tag, each.start, each.end) for each in row] for row in entities]
    assert found == wanted


def learned(model, data, folder):
    options = {"max_steps": 60, "learning_rate": 1e-2, "precision": "fp32"}
    return run_here("train", folder / "run", task="tag", model=model, data=data, eval_data=data, **options)


def entities_in(run, data, folder):
    found = run_here("predict", folder, task="predict", model_task="tag", model=run.path / "model", data=data)
    lines = found.lines("predictions.jsonl")
    return [[(each["label"], each["text"], each["start"], each["end"]) for each in line["entities"]] for line in lines]


@pytest.mark.parametrize(("name", "kind"), [("bmes", "PER"), ("suffix", "PER"), ("bare-bio", "ENTITY")])
def test_a_name_of_three_words_is_one_entity(name, kind, tiny, tmp_path):
    run = learned(tiny, INPUTS / f"{name}.conll", tmp_path)
    assert {label: each["support"] for label, each in run.summary["eval"]["classes"].items()} == {kind: 8}
    assert entities_in(run, INPUTS / "people.txt", tmp_path) == [[(kind, "mara jane holt", 7, 21)]]


@pytest.mark.parametrize("tags", [["B-PER", "Q-PER"], ["B-PER", "PER-I"], ["BEGIN_PER", "INSIDE_PER"]])
def test_a_scheme_that_cannot_be_placed_is_refused(tags, tiny, tmp_path):
    data = write_conll(tmp_path / "a.conll", [(["we", "mara", "holt"], ["O", *tags])] * 2)
    with pytest.raises(RankyardError, match=r"a.conll, line 1: the tag is .* does not fit any scheme"):
        learned(tiny, data, tmp_path)


def test_words_are_found_with_a_tokenizer_that_splits_only_at_spaces(tmp_path):
    letters = sorted(set((INPUTS / "cities.conll").read_text()) - set(string.whitespace))
    pieces = ["<pad>", "<unk>", "<s>", "</s>", "\u2581", *letters, "\u5317\u4eac", "\u2581Paris"]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 1))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 3), ("<s>", 2))
    model = make_tiny_model(tmp_path / "model", dropout=0.0)
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>").save_pretrained(model)
    run = learned(model, INPUTS / "cities.conll", tmp_path)
    assert entities_in(run, INPUTS / "cities.txt", tmp_path) == [
        [("LOC", "北京", 3, 5)],
        [("LOC", "上海", 4, 6)],
        [("LOC", "Paris", 11, 16)],
    ]


def test_a_word_is_letters_and_digits_or_one_sign_or_one_character_of_an_unspaced_script():
    text = "U.S. café42, 在北京 เรือ 👍🏽"
    assert [text[start:end] for start, end in find_words(text)] == [
        *("U", ".", "S", ".", "café42", ",", "在", "北", "京", "เ", "รื", "อ", "👍🏽"),
    ]


def test_spans_are_learned_and_predicted_at_the_same_places(tiny, tmp_path):
    run = learned(tiny, INPUTS / "spans.jsonl", tmp_path)
    wanted = [json.loads(line)["label"] for line in (INPUTS / "spans.jsonl").read_text().splitlines()]
    found = entities_in(run, INPUTS / "spans.jsonl", tmp_path)
    assert [[[start, end, kind] for kind, _, start, end in row] for row in found] == wanted
