"""What the page says about a run's best step, classes, mistakes and data."""

import json
import struct

import pytest

from rankyard.runner.bert.tasks import TASKS
from rankyard.runner.bert.tasks.classify import Classify
from rankyard.runner.bert.tasks.task import Outcome
from rankyard.runner.contract.metrics.tasks import TASK_METRICS
from rankyard.runner.report.eval_figures import FIGURES
from rankyard.runner.report.facts import read_facts
from rankyard.runner.report.runs_page import write_report
from rankyard.runner.report.tensorboard import write_events
from rankyard.runner.runs.find import open_run
from tests.support.bert import run_here
from tests.support.commands import rankyard_here
from tests.support.rig import ROOT
from tests.support.stored_runs import stored_run
from tests.support.tiny_model import make_tiny_model

MARKUP = '"></td></style><img src="x.png"><script>document.title="changed"</script>'
FILE = {
    "name": "train.csv",
    "format": "csv",
    "header": True,
    "first_line": 2,
    "columns": {"text": "body", "label": "kind"},
    "unused_columns": ["id"],
    "rows": 1200,
}
DATA = {
    "file_count": 3,
    "files": [FILE],
    "passed_over_count": 1,
    "passed_over": {"README.md": "it describes the data"},
    "rows": 3600,
    "held_out": 360,
    "labels": {"cat": 2400, "dog": 1200},
    "skipped": {"it has no text": 7},
    "cut": 1,
    "notices": ["The label -1 is taken for a class."],
}
MISTAKE = {"file": "test.csv", "line": 9, "text": "a dog", "truth": "dog", "predicted": "cat", "loss": 2.5}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def classified(cells):
    """The trainer's own figures, for counts by (truth, predicted)."""
    task = Classify.__new__(Classify)
    task.set_labels(sorted({label for pair in cells for label in pair}))
    outcomes = [Outcome(0, 1, *pair) for pair, count in cells.items() for _ in range(count)]
    return task.metrics(outcomes) | {"examples": len(outcomes)}


def with_neighbours(count):
    """Each class has three rows right, and one to three taken for the next class."""
    names = [f"a_class_with_a_long_name_{n:04}" for n in range(count)]
    wrong = {(name, names[(n + 1) % count]): 1 + n % 3 for n, name in enumerate(names)}
    return classified({(name, name): 3 for name in names} | wrong)


def tagger(is_model, f1=(0.2, 0.6, 0.4), **summary):
    """The files of a run of 30 steps, whose second evaluation was the best."""
    rows = [{"step": step, "loss": 1 / step} for step in range(1, 31)]
    rows += [{"step": 10 * n, "eval": {"loss": 1, "f1": value}} for n, value in enumerate(f1, 1)]
    best = {"step": 20, "metric": "f1", "value": f1[1], "is_model": is_model}
    summary = {"task": "tag", "steps": 30, "eval": {"loss": 1, "f1": f1[1 if is_model else 2]}, "best": best} | summary
    return {"metrics.jsonl": lines(rows), "summary.json": summary}


@pytest.fixture
def facts_of(tmp_path):
    return lambda files: read_facts(open_run(stored_run(tmp_path / f"run-{len(list(tmp_path.iterdir()))}", files)))


@pytest.fixture
def page_of(facts_of, show, tmp_path):
    def page(*runs, **settings):
        write_report([facts_of(files) for files in runs], tmp_path / "page.html")
        return show(tmp_path / "page.html", **settings)

    return page


def cells(page, rows):
    return page.locator(rows).evaluate_all("rows => rows.map(row => [...row.cells].map(c => c.textContent.trim()))")


def test_every_figure_of_every_task_has_a_name():
    assert {name for task in TASKS for name in TASK_METRICS[task]} <= FIGURES.keys()


def test_the_best_step_is_marked_and_the_figures_are_the_models(page_of):
    page = page_of(tagger(is_model=True, stopped_early=True))
    assert "The model is step 20 of 30" in page.inner_text("#choice") and "stopped early" in page.inner_text("#choice")
    assert "0.600" in page.inner_text("#evaluations") and "0.400" not in page.inner_text("#evaluations")
    chart = page.locator(".chart", has_text="Evaluation F1")
    mark, dot = chart.locator(".best .line").bounding_box(), chart.locator(".dot").nth(1).bounding_box()
    assert mark["x"] + mark["width"] / 2 == pytest.approx(dot["x"] + dot["width"] / 2, abs=1)
    assert page.locator(".best .line").count() == page.locator(".chart").count() == 3


@pytest.mark.parametrize(
    ("f1", "words"), [((0.2, 0.6, 0.4), "train with --best f1"), ((0.2, 0.6, 0.6), "already had the same F1")]
)
def test_without_best_the_model_is_the_last_step(facts_of, f1, words):
    facts = facts_of(tagger(is_model=False, f1=f1))
    assert (facts.choice.best_step, facts.choice.model_step, facts.eval_figures["f1"]) == (20, 30, f1[2])
    assert words in facts.choice.sentence


def test_an_undefined_figure_is_named_and_no_earlier_one_stands_in_for_it(facts_of):
    facts = facts_of(tagger(is_model=False, f1=(0.2, 0.6, None)))
    assert facts.eval_figures["f1"] is None
    assert facts.metrics.notes == ["eval/f1 is not a finite number at step 30."]


def test_a_small_matrix_has_true_classes_as_rows(page_of):
    counts = {("cat", "cat"): 5, ("cat", "dog"): 2, ("dog", "dog"): 1, ("dog", "bird"): 3}
    page = page_of({"summary.json": {"eval": classified(counts)}}, width=380, color_scheme="dark")
    assert cells(page, ".matrix tr") == [["", "cat", "dog", "bird"], ["cat", "5", "2", ""], ["dog", "", "1", "3"]]
    assert cells(page, ".classes tbody tr") == [
        ["bird", "0.000", "0.000", "0", "0.000"],
        ["dog", "0.333", "0.250", "4", "0.286"],
        ["cat", "1.000", "0.714", "7", "0.833"],
    ]
    assert "No metrics" not in page.inner_text("main")


def test_77_classes_fit_the_page(page_of):
    page = page_of({"summary.json": {"eval": with_neighbours(77)}})
    assert page.locator(".matrix td").count() == 77 * 77
    assert page.locator(".wide:has(.matrix)").evaluate("box => box.scrollWidth <= box.clientWidth")
    assert cells(page, ".pairs tbody tr")[0][2:] == ["3", "50%"]


def test_thousands_of_classes_give_the_most_confused_pairs_and_say_what_is_left_out(page_of, tmp_path):
    page = page_of({"summary.json": {"eval": with_neighbours(3000)}})
    assert page.locator(".matrix").count() == 0 and (tmp_path / "page.html").stat().st_size < 100_000
    assert "2,950 more pairs, with 5,850 rows" in page.inner_text(".pairs")
    assert "3,000 classes is too large" in page.inner_text(".pairs")
    assert "The weakest 100 of 3,000" in page.inner_text(".classes")


def test_mistakes_of_every_kind_and_what_was_read(page_of):
    changes = [{}, {"truth": 4.3, "predicted": 2.97658}, {"truth": ["joy", "love"], "predicted": [], "pair": "a cat"}]
    page = page_of({"summary.json": {"data": DATA}, "mistakes.jsonl": lines(MISTAKE | each for each in changes)})
    assert [[" ".join(cell.split()) for cell in row] for row in cells(page, ".mistakes tbody tr")] == [
        ["a dog test.csv:9", "dog", "cat", "2.5"],
        ["a dog test.csv:9", "4.3", "2.977", "2.5"],
        ["a dog a cat test.csv:9", "joylove", "none", "2.5"],
    ]
    said = page.inner_text(".read")
    expected = [
        "3,600 rows in 3 files",
        "csv with a header, rows from line 2; text from column body, label from column kind; unused: id",
        "not listed: 2 more files",
        "it describes the data",
        "Held out 360 rows",
        "Cut 1 row ",
        "Skipped 7 rows: it has no text",
        "The label -1",
        "cat 2,400",
    ]
    assert [words for words in expected if words not in said] == []


def test_runs_are_compared_class_by_class(page_of):
    good = classified({("cat", "cat"): 2, ("dog", "dog"): 2, ("fish", "fish"): 1})
    bad = classified({("cat", "cat"): 2, ("dog", "cat"): 2})
    page = page_of(tagger(is_model=True), *({"summary.json": {"eval": each}} for each in (good, bad)), width=380)
    assert cells(page, "#classes tbody tr") == [["dog", "1.000", "0.000"], ["cat", "1.000", "0.667"]]
    titles, *rows = cells(page, "#evaluations tr")
    assert [row[titles.index("Eval accuracy")] for row in rows] == ["\N{EN DASH}", "100.0%", "50.0%"]
    assert page.locator("details.run .matrix").count() == 2


def test_users_text_stays_text(page_of):
    text = MARKUP + "\ud800\x1b[2J"
    file = FILE | {"name": text, "format": text, "columns": {text: text}, "unused_columns": [text]}
    data = DATA | {"files": [file], "labels": {text: 1}, "skipped": {text: 1}, "notices": [text]}
    figures = classified({(text, str(n)): 1 for n in range(9)})
    best = {"step": 1, "metric": text, "value": 1, "is_model": False}
    summary = {"task": text, "steps": 2, "best": best, "eval": figures, "data": data}
    mistake = MISTAKE | {"file": text, "text": text, "pair": text, "truth": text, "predicted": [text]}
    page = page_of({"summary.json": summary, "mistakes.jsonl": lines([mistake])}, width=380)
    for part in ("#choice", ".classes", ".pairs", ".matrix", ".mistakes", ".read"):
        assert MARKUP in page.text_content(part), part
    assert page.get_attribute(".matrix td[title]", "title").startswith(MARKUP)


def places(value, path=()):
    """The keys that lead to each value within it."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key)
        yield from places(item, (*path, key))


def replaced(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = replaced(value[path[0]], path[1:], new)
    return copy


def test_a_program_may_write_anything_under_the_same_keys(tmp_path):
    figures = classified({("cat", "dog"): 1})
    whole = {"summary": tagger(is_model=True, eval=figures, data=DATA)["summary.json"], "mistake": MISTAKE}
    run, noted = open_run(stored_run(tmp_path / "run")), set()
    for path in places(whole):
        for odd in (None, 0, -(10**400), [{}], {"x": "y"}):
            files = replaced(whole, path, odd)
            run.store.write("summary.json", json.dumps(files["summary"]).encode())
            run.store.write("mistakes.jsonl", lines([files["mistake"]]))
            facts = read_facts(run)
            write_report([facts], tmp_path / "page.html")
            noted |= {note.split()[0] for note in facts.metrics.notes}
    assert noted == {"best", "data", "eval.classes", "eval.confusion", "Rows", "summary.json"}


def test_mistakes_that_are_not_shown_are_named(facts_of):
    facts = facts_of({"mistakes.jsonl": b"\n\xff\n" + lines([MISTAKE] * 150)})
    unreadable, too_many = facts.metrics.notes
    assert len(facts.mistakes) == 99 and "1, the first being line 2" in unreadable and "first 100 rows" in too_many


def test_tensorboard_gets_the_figures_of_a_run_that_only_evaluates(facts_of, tmp_path):
    event = pytest.importorskip("tensorboardX.proto.event_pb2").Event
    figures = classified({("cat", "cat"): 1, ("\ud800", "cat"): 1}) | {"spearman": None}
    (file,) = write_events(facts_of({"summary.json": {"eval": figures}}), tmp_path / "events").iterdir()
    content, found = file.read_bytes(), {}
    while content:
        (length,) = struct.unpack_from("<Q", content)
        record, content = event.FromString(content[12 : 12 + length]), content[16 + length :]
        found.update((value.tag, value.simple_value) for value in record.summary.value)
    single = {"eval/accuracy": 0.5, "eval/macro_f1": 1 / 3, "eval/examples": 2}
    assert found == pytest.approx(single | {"eval_class_f1/cat": 2 / 3, "eval_class_f1/\\ud800": 0})


def test_a_run_of_the_first_release_needs_no_note():
    facts = read_facts(open_run(ROOT / "tests/promises/0.1/run"))
    assert (facts.steps, facts.choice, facts.inputs, facts.metrics.notes) == (4, None, {}, [])


def test_all_that_the_trainer_writes_is_understood(tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(f"a {n},cat\na {n},dog\n" for n in range(4)))
    files = {"data": tmp_path / "rows.csv", "model": make_tiny_model(tmp_path / "tiny")}
    settings = {"task": "classify", "eval_split": 0.5, "max_steps": 2, "eval_every": 1, "best": "accuracy"}
    run_here("train", stored_run(tmp_path / "run"), **files, **settings)
    (run,) = json.loads(rankyard_here("report", tmp_path / "run", "--json").stdout)["runs"]
    assert (run["notes"], run["task"], run["model_step"], run["eval"]["accuracy"]) == ([], "classify", 1, 0.5)
    assert run["classes"].keys() == run["confusion"].keys() == {"cat", "dog"}
    assert (len(run["mistakes"]), run["inputs"]["data"]["held_out"]) == (2, 4)
