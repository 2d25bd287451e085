"""Each task learns, and its figures are those that scikit-learn, SciPy and seqeval give for its predictions."""

import random
import re

import pytest
import seqeval.metrics
import transformers
from scipy import stats
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from rankyard.runner.bert.data.vocabulary import Vocabulary
from rankyard.runner.bert.reading.report import Row
from rankyard.runner.bert.settings import Settings
from rankyard.runner.bert.tasks.entities import as_iob2
from rankyard.runner.bert.tasks.figures import correlations
from rankyard.runner.bert.tasks.registry import make_task
from rankyard.runner.bert.tasks.task import Outcome
from rankyard.runner.errors import RankyardError
from tests.support.bert import TOPICS, labelled_rows, run_here, write_csv
from tests.support.parity import bare_task
from tests.support.task_data import multilabel_rows, tagged_rows, write_conll, write_jsonl, write_task_data
from tests.support.tiny_model import make_tiny_model, tiny_config

pytestmark = pytest.mark.usefixtures("on_cpu")


def train(task, model, folder, steps):
    data = write_task_data(task, folder)
    options = {"max_steps": steps, "learning_rate": 5e-3, "batch_size": 12, "max_length": 24}
    return run_here("train", folder / "run", task=task, model=model, data=data, eval_data=data, **options), data


def predicted(run, data, **options):
    options = {"task": "predict", "model": run.path / "model", "model_task": run.summary["task"]} | options
    return run_here("predict", run.path.parent / "predicted", data=data, **options).lines("predictions.jsonl")


def assert_same_classes(ours, report):
    for label, figures in ours.items():
        theirs = report[label]
        assert figures == pytest.approx({"f1": theirs.pop("f1-score"), **theirs})


def test_classify_has_scikit_learns_figures(tmp_path):
    names = ["animal", "colour", "money", "never true", "never seen"]
    model = make_tiny_model(tmp_path / "model", labels=names, initializer_range=0.5)
    data = write_task_data("classify", tmp_path, 200)
    run = run_here("evaluate", tmp_path / "run", task="classify", model=model, data=data)
    lines = run_here("predict", tmp_path / "labels", task="predict", model=model, data=data).lines("predictions.jsonl")
    truth, guesses, found = (
        [row[1] for row in labelled_rows(200)],
        [line["label"] for line in lines],
        run.summary["eval"],
    )
    assert len(set(guesses)) > 2
    assert found["accuracy"] == metrics.accuracy_score(truth, guesses)
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(truth, guesses, average="macro"))
    assert_same_classes(
        found["classes"], metrics.classification_report(truth, guesses, output_dict=True, zero_division=0)
    )
    confusion = [[found["confusion"].get(one, {}).get(other, 0) for other in names] for one in names]
    assert confusion == metrics.confusion_matrix(truth, guesses, labels=names).tolist()

    mistakes = run.lines("mistakes.jsonl")
    assert len(mistakes) == 100 and mistakes == sorted(mistakes, key=lambda mistake: -mistake["loss"])
    for mistake in mistakes:
        n = mistake["line"] - 2
        assert (mistake["text"], mistake["truth"], mistake["predicted"]) == (lines[n]["text"], truth[n], guesses[n])
        assert truth[n] != guesses[n]


def test_multilabel_has_scikit_learns_figures_at_any_threshold(tiny, tmp_path):
    run, data = train("multilabel", tiny, tmp_path, 150)
    assert run.summary["eval"]["micro_f1"] > 0.7
    binarise = MultiLabelBinarizer(classes=sorted(TOPICS)).fit_transform
    truth, seen = binarise([labels for _, labels in multilabel_rows(60)]), set()
    for threshold in (None, 0.1):
        options = {"data": data, "threshold": threshold}
        found = run_here("evaluate", tmp_path / "scored", task="multilabel", model=run.path / "model", **options)
        guesses = binarise([line["chosen"] for line in predicted(run, **options)])
        for average in ("micro", "macro"):
            assert found.figures[f"{average}_f1"] == pytest.approx(metrics.f1_score(truth, guesses, average=average))
        report = metrics.classification_report(
            truth, guesses, target_names=sorted(TOPICS), output_dict=True, zero_division=0
        )
        assert_same_classes(found.summary["eval"]["classes"], report)
        seen.add(guesses.sum())
    assert len(seen) == 2


def test_regress_has_scipys_figures_and_transformers_gives_its_scores(tiny, tmp_path):
    run, data = train("regress", tiny, tmp_path, 120)
    lines = predicted(run, data)
    truth = [float(line.rpartition(",")[2]) for line in data.read_text().splitlines()[1:]]
    scores = [line["score"] for line in lines]
    wanted = {
        "pearson": stats.pearsonr(truth, scores).statistic,
        "spearman": stats.spearmanr(truth, scores).statistic,
        "mse": metrics.mean_squared_error(truth, scores),
    }
    assert run.figures == pytest.approx(wanted | {"loss": wanted["mse"], "examples": 60}, abs=1e-4)
    assert wanted["pearson"] > 0.8
    theirs = transformers.pipeline("text-classification", str(run.path / "model"))([line["text"] for line in lines])
    assert scores == pytest.approx([each["score"] for each in theirs], abs=1e-4)


def test_correlations_share_ranks_among_ties_and_are_undefined_for_a_constant():
    rng = random.Random(0)
    one, other = ([rng.randint(0, 4) for _ in range(50)] for _ in range(2))
    assert correlations(one, other)["spearman"] == pytest.approx(stats.spearmanr(one, other).statistic)
    assert correlations(one, [1] * 50) == {"spearman": None, "pearson": None}


@pytest.mark.parametrize("prefixes", ["BI", "I", "BIES"])
def test_entities_are_counted_as_seqeval_does_even_in_disordered_tags(prefixes):
    rng = random.Random(0)
    tags = ["O", "O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in ("PER", "creative-work"))]
    truth = [rng.choices(tags, k=rng.randint(1, 9)) for _ in range(300)]
    guesses = [[tag if rng.random() < 0.7 else rng.choice(tags) for tag in row] for row in truth]
    outcomes = [Outcome(0, 1, as_iob2(one), as_iob2(other)) for one, other in zip(truth, guesses, strict=True)]
    found, report = (
        bare_task("tag").metrics(outcomes),
        seqeval.metrics.classification_report(truth, guesses, output_dict=True),
    )
    assert_same_classes(found["classes"], report)
    micro = report["micro avg"]
    assert [found[name] for name in ("f1", "precision", "recall")] == pytest.approx(
        [micro[name] for name in ("f1-score", "precision", "recall")]
    )


@pytest.fixture(scope="module")
def tagger(tiny, tmp_path_factory):
    return train("tag", tiny, tmp_path_factory.mktemp("tagger"), 150)[0]


def test_a_tagger_learns_and_scores_iob1_and_lists_of_tokens_alike(tagger, tmp_path):
    assert tagger.figures["f1"] == 1 and tagger.figures["examples"] == 60
    rows = tagged_rows(60)
    in_iob1 = [
        (words, [tag if n and tags[n - 1][2:] == tag[2:] else tag.replace("B-", "I-") for n, tag in enumerate(tags)])
        for words, tags in rows
    ]
    assert in_iob1 != rows
    lists = write_jsonl(tmp_path / "a.jsonl", [{"tokens": words, "ner_tags": tags} for words, tags in rows])
    for data in (write_conll(tmp_path / "a.conll", in_iob1), lists):
        run = run_here("evaluate", tmp_path / "run", task="tag", model=tagger.path / "model", data=data, max_length=24)
        assert run.figures == pytest.approx(tagger.figures)


def test_the_first_token_of_each_piece_of_an_entity_is_a_target(tiny):
    task, words = make_task("tag", tiny, Settings(task="tag")), ("zo", "a.b/c", "cat")
    task.set_labels(["O", "B-X", "I-X"])
    rows = task.encode(Vocabulary(tiny), [Row(1, " ".join(words), labels=("B-X", "I-X", "O"), words=words)], 16)
    labels, count = task.targets(rows, 10)
    assert (labels.tolist(), count) == ([[-100, 1, -100, 2, 2, 2, 2, 2, 0, -100]], 7)
    rows = task.encode(Vocabulary(tiny), [Row(1, " ".join(words), labels=("B-X", "O", "O"), words=words)], 16)
    assert task.targets(rows, 10)[1] == 3  # An address would otherwise be a dozen O's, and drown the entities.


def test_a_tagger_finds_the_spans_that_transformers_pipeline_does(tagger, tmp_path):
    texts = ["The  BIG dog was in Paris", "zorro and a cat", "it is on the river park", "it was"]
    (tmp_path / "a.txt").write_text("\n".join(texts))
    pipeline = transformers.pipeline("token-classification", str(tagger.path / "model"), aggregation_strategy="first")
    lines = predicted(tagger, tmp_path / "a.txt")
    for line, theirs in zip(lines, pipeline(texts), strict=True):
        wanted = [
            (each["entity_group"], each["start"], each["end"], pytest.approx(each["score"], abs=1e-5))
            for each in theirs
        ]
        assert [(each["label"], each["start"], each["end"], each["score"]) for each in line["entities"]] == wanted
    assert [each["text"] for line in lines[:2] for each in line["entities"]] == ["BIG dog", "Paris", "zorro", "cat"]


def test_a_long_text_is_tagged_in_windows_to_its_very_end(tagger, tmp_path):
    words = [word for row in tagged_rows(40) for word in ["the", *row[0]]]
    (tmp_path / "a.txt").write_text(text := " ".join(words))
    (line,) = predicted(tagger, tmp_path / "a.txt", max_length=16)
    wanted = [found.span() for found in re.finditer("big dog|cat|paris|river park|zorro", text)]
    assert [(each["start"], each["end"]) for each in line["entities"]] == wanted and "truncated" not in line

    tags = [tag for row in tagged_rows(40) for tag in ["O", *row[1]]]
    data = write_conll(tmp_path / "a.conll", [(words, tags)])
    run = run_here("evaluate", tmp_path / "run", task="tag", model=tagger.path / "model", data=data, max_length=16)
    assert sum(each["support"] for each in run.summary["eval"]["classes"].values()) == len(wanted)
    assert (run.figures["f1"], run.figures["examples"], run.summary["data"]["cut"]) == (1, 1, 0)


@pytest.mark.parametrize(
    ("changes", "function"),
    [
        ({"num_labels": 1}, "sigmoid"),
        ({"num_labels": 1, "problem_type": "regression"}, "none"),
        ({"num_labels": 3, "problem_type": "regression"}, "none"),
        ({"num_labels": 3, "problem_type": "multi_label_classification"}, "sigmoid"),
    ],
)
def test_others_models_give_the_scores_of_transformers_pipeline(changes, function, tiny, topics, tmp_path):
    config = tiny_config(initializer_range=0.3, **changes)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny).save_pretrained(tmp_path)
    lines = run_here("predict", tmp_path / "run", task="predict", model=tmp_path, data=topics).lines(
        "predictions.jsonl"
    )
    pipeline, texts = transformers.pipeline("text-classification", str(tmp_path)), [line["text"] for line in lines]
    assert pipeline(texts[0]) == pipeline(texts[0], function_to_apply=function)
    for line, theirs in zip(lines, pipeline(texts), strict=True):
        assert (line["label"], line["score"]) == (theirs["label"], pytest.approx(theirs["score"], abs=1e-4))


@pytest.mark.parametrize("head", ["QuestionAnswering", "MultipleChoice", "NextSentencePrediction"])
def test_a_head_that_no_task_has_is_refused_but_its_encoder_can_be_trained(head, tiny, topics, tmp_path):
    getattr(transformers, f"BertFor{head}")(tiny_config()).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny).save_pretrained(tmp_path)
    for action, task in (("predict", "predict"), ("evaluate", "classify")):
        with pytest.raises(RankyardError, match=f"is a BertFor{head}, and rankyard has no task for that head"):
            run_here(action, tmp_path / "run", task=task, model=tmp_path, data=topics)
    assert run_here("train", tmp_path / "run", task="classify", model=tmp_path, data=topics, max_steps=1).losses


def test_a_tagger_is_not_taken_for_a_classifier(tagger, tmp_path):
    data = write_csv(tmp_path / "a.csv", [("a cat", "O"), ("a dog", "B-ANIMAL")])
    with pytest.raises(RankyardError, match="no trained head for --task classify"):
        run_here("evaluate", tmp_path, task="classify", model=tagger.path / "model", data=data)


@pytest.mark.parametrize(
    ("task", "rows", "header", "message"),
    [
        ("regress", [("a cat", 1), ("a dog", 1)], ("text", "score"), "nothing to learn"),
        ("regress", [("a cat", 90_000), ("a dog", 450_000)], ("text", "score"), "Scale them"),
        ("classify", [("a cat", "x"), ("a dog", "x")], ("text", "label"), "needs two or more"),
        ("embed", [("a cat", "x"), ("a dog", "x")], ("text", "label"), "labelled texts.*--task classify"),
        ("embed", [("a cat", "a dog", 0.5)] * 2, ("sentence1", "sentence2", "score"), "Every pair has the score"),
    ],
)
def test_data_that_the_task_cannot_learn_from_is_refused(task, rows, header, message, tiny, tmp_path):
    with pytest.raises(RankyardError, match=message):
        run_here("train", tmp_path, task=task, model=tiny, data=write_csv(tmp_path / "a.csv", rows, header))


@pytest.mark.parametrize(
    ("name", "truths", "guesses", "expected"),
    [
        ("classify", ["a", "a", "a", "b"], ["a", "a", "b", "b"], "'a', with accuracy 0.7500"),
        ("regress", [1, 5], [0.5, 0.5], "3, with mse 4.0000"),
        ("multilabel", [["a"], ["b"]], [[], []], "all labels, with micro_f1 0.6667"),
    ],
)
def test_a_model_that_is_no_better_than_one_fixed_answer_is_told(name, truths, guesses, expected):
    task = bare_task(name)
    task.set_labels(["a", "b"])

    def guess(answers):
        losses = [
            (truth - answer) ** 2 if name == "regress" else 0 for truth, answer in zip(truths, answers, strict=True)
        ]
        outcomes = [Outcome(loss, 1, *row) for loss, *row in zip(losses, truths, answers, strict=True)]
        return task.as_good_guess(outcomes, task.metrics(outcomes))

    assert (guess(guesses), guess(truths)) == (expected, None)
