"""From options to a job, on the client. Nothing here starts a rank."""

import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import boto3
import pytest

from rankyard.runner.bert.data.check import check
from rankyard.runner.bert.settings import Settings
from rankyard.runner.bert_jobs import data_check
from rankyard.runner.bert_jobs.jobs import evaluate_job, predict_job, prepare_job, train_job
from rankyard.runner.bert_jobs.models import resolve_model
from rankyard.runner.cli.commands import launch
from rankyard.runner.errors import RankyardError
from rankyard.runner.target import Target
from tests.support.account import example_outputs
from tests.support.bert import write_csv
from tests.support.commands import rankyard_here
from tests.support.rig import INPUTS, ROOT
from tests.support.stored_runs import stored_run
from tests.support.tiny_model import make_tiny_model


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("classifier"), labels=["animal", "colour", "money"])


@pytest.fixture
def cloud():
    return Target(outputs=example_outputs())


def settings_of(job):
    return Settings.parse(job.command[4:])


def test_one_field_gives_a_flag_its_help_and_its_rules(tmp_path):
    """In a copy of the package, in which only settings.py is changed."""
    shutil.copytree(ROOT / "runner", tmp_path / "copy/runner", ignore=shutil.ignore_patterns("__pycache__"))
    added = '    noise: float = option(0.25, Group.TRAINING, "How much noise.", POSITIVE)\n'
    file = tmp_path / "copy/runner/bert/settings.py"
    file.write_text(file.read_text().replace("    mask_probability: float", added + "    mask_probability: float"))

    def run(*words):
        command = [sys.executable, "-c", "from runner.cli.main import main; main()", *words]
        done = subprocess.run(command, cwd=tmp_path / "copy", capture_output=True, text=True)
        return " ".join((done.stdout + done.stderr).split())

    assert "--noise NUMBER How much noise. Default: 0.25." in run("train", "--help")
    assert "--noise" in run("rerun", "--help") and "--noise" not in run("evaluate", "--help")
    refusal = run("train", "--task", "mlm", "--data", "a.txt", "--sweep", "noise=-1,1")
    assert "--noise is -1.0, but it must be a number above 0" in refusal


def test_an_option_of_another_command_or_of_none_is_refused():
    with pytest.raises(RankyardError, match=r"train has no option learning_rte\. Did you mean learning_rate"):
        train_job("a.txt", task="mlm", learning_rte=1e-4)
    with pytest.raises(RankyardError, match="evaluate has no option epochs"):
        evaluate_job("a.txt", model="m", epochs=2)


def test_a_teammates_run_is_not_looked_for_on_the_hub(topics):
    with pytest.raises(RankyardError, match="--stack"):
        evaluate_job(topics, model="classify-20260101-120000-0a1b2c")


def test_settings_survive_the_command_line():
    settings = Settings(task="classify", text_column="a=b $X", label_column="2", epochs=0.5, from_scratch=True)
    settings = replace(settings, label_names=["a, b", "'"], header=False, model_layout={"columns": {"text": "="}})
    assert Settings.parse(settings.arguments()) == settings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "ner"}, "--task is ner, but it must be mlm, classify, multilabel, regress, tag, embed or rerank"),
        ({"best": "loss"}, "--best needs something to evaluate"),
        ({"best": "f1", "eval_split": 0.1}, "for mlm it must be loss or accuracy"),
        ({"eval_split": 0.1, "eval_data": "a.txt"}, "Give one of them"),
        ({"eval_split": 10}, "above 0 and below 1"),
        ({"threshold": 0, "pooling": "cls"}, "--threshold is for multilabel, but.*\n--pooling is for embed"),
        ({"encoding": "zlib"}, "the name of an encoding"),
        ({"task": "tag", "label_names": "no-such.txt"}, "names with commas between them, or a UTF-8 file"),
        ({"task": "tag", "label_names": "a,b,a"}, "a list of different names"),
        ({"task": None}, "--task is missing"),
        ({"batch_size": 0, "learning_rate": float("nan")}, "--learning-rate is nan, but.*\n--batch-size is 0, but"),
        ({"max_steps": 3, "epochs": 1}, "Give one of them"),
        ({"max_length": 131}, "the model has 130 positions"),
        ({"eval_every": 5}, "Add --eval-data"),
        ({"model_def": "a.f"}, "--model-zoo"),
        ({"model_zoo": "."}, "--model-def"),
        ({"model_zoo": ".", "model_def": "a.b.f"}, "there is no a/b.py"),
        ({"model": "no-such/model"}, "no folder or run, and the hub did not give it"),
        ({"model": "./no/such/folder"}, "no folder or run"),
    ],
)
def test_bad_options_are_refused_on_the_client(options, message, tiny, corpus):
    with pytest.raises(RankyardError, match=message):
        train_job(corpus, **{"task": "mlm", "model": tiny} | options)


@pytest.mark.parametrize(("missing", "message"), [("model.*", "--from-scratch"), ("tokenizer*", "no tokenizer")])
def test_a_folder_that_lacks_something_says_what(missing, message, tiny, corpus, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model", ignore=shutil.ignore_patterns(missing))
    with pytest.raises(RankyardError, match=message):
        train_job(corpus, task="mlm", model=folder)


def test_evaluate_takes_its_task_from_the_model(tiny, classifier, topics):
    assert [settings_of(evaluate_job(topics, model=model)).task for model in (tiny, classifier)] == ["mlm", "classify"]


def with_notes(model, folder, **notes):
    config = shutil.copytree(model, folder) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rankyard": notes}))
    return folder


def test_the_printed_prepare_command_fills_the_cache_that_the_job_reads(
    tiny, classifier, topics, tmp_path, monkeypatch
):
    launched = []
    monkeypatch.setattr(launch, "launch_and_follow", lambda job, *_: launched.append(job))
    old = with_notes(classifier, tmp_path / "old", task="classify", max_length=20)
    new = with_notes(classifier, tmp_path / "new", task="classify", max_length=20, layout={"columns": {"text": "a"}})
    reading = {"text_column": "text", "header": False, "skip_bad_rows": True, "encoding": "cp1252"}
    for job in (
        train_job(topics, task="classify", eval_data=topics, model=tiny, max_length=20, label_names="a,b", **reading),
        train_job(topics, task="embed", eval_data=topics, model=tiny, pair_column="b", split="all", header=True),
        predict_job(topics, task="embed", model=tiny, keep_columns=["id"]),
        *(make(topics, model=model) for make in (evaluate_job, predict_job) for model in (tiny, old, new)),
        train_job(topics, task="classify", model=old),
    ):
        assert rankyard_here(*shlex.split(job.prepare_command)[1:]).returncode == 0
        preparing = launched.pop()
        assert preparing.only_prepares and (preparing.prepared, preparing.inputs) == (job.prepared, job.inputs)
    assert prepare_job(topics, model=new).prepared == train_job(topics, task="classify", model=new).prepared


def test_a_model_answers_with_its_own_task_length_and_columns(tiny, classifier, topics, tmp_path):
    layout = {"task": "classify", "columns": {"text": "headline"}}
    trained = with_notes(classifier, tmp_path / "new", task="classify", max_length=20, layout=layout)
    for model, wanted in ((trained, ("classify", 20, layout)), (classifier, ("classify", 130, None))):
        settings = settings_of(predict_job(topics, model=model))
        assert (settings.model_task, settings.max_length, settings.model_layout) == wanted
    with pytest.raises(RankyardError, match="The model's task is classify, so it has no trained head for tag"):
        evaluate_job(topics, task="tag", model=classifier)
    with pytest.raises(RankyardError, match="--top-k is for mlm and classify"):
        predict_job(topics, task="embed", model=tiny, top_k=2)


def test_label_names_may_come_from_a_file_as_windows_saves_it(tiny, topics, tmp_path):
    (tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfa, b\r\nc \r\n\r\n")
    job = train_job(topics, task="classify", model=tiny, label_names=str(tmp_path / "names.txt"))
    assert settings_of(job).label_names == ["a, b", "c"]


def test_a_dry_run_says_what_is_read_here_and_in_s3(emulator, tiny):
    boto3.client("s3").create_bucket(Bucket="rows")
    boto3.client("s3").upload_file(str(INPUTS / "one-empty-text.csv"), "rows", "a.csv")
    inputs = ["--data", INPUTS / "hub-snapshot", "--eval-data=s3://rows/a.csv", "--model", tiny]
    done = rankyard_here("train", "--task=classify", *inputs, "--skip-bad-rows", "--max-length=8", "--dry-run")
    assert done.returncode == 0, done.stderr
    for said in ("passed over README.md", "test split", "text from column 'text'", "'ferry' 4", "cut 8 rows"):
        assert said in done.stderr
    plan = json.loads(done.stdout)
    assert (plan["data"]["rows"], plan["data"]["cut"], plan["eval_data"]["skipped"]) == (8, 8, {"no text": 1})


def test_a_hub_model_is_fetched_as_plain_files_and_only_those_needed(tiny, tmp_path, monkeypatch):
    def download(name, revision, allow_patterns, tqdm_class):
        (tmp_path / "abc").mkdir(exist_ok=True)
        for path in (path for pattern in allow_patterns for path in tiny.glob(pattern)):
            (tmp_path / "abc" / path.name).unlink(missing_ok=True)
            (tmp_path / "abc" / path.name).symlink_to(path)
        assert "pytorch_model.bin" not in allow_patterns
        return tmp_path / "abc"

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    whole, bare = resolve_model("some/model"), resolve_model("some/model", weights=False)
    assert whole.has_weights and not bare.has_weights and bare.config == whole.config
    assert not any(path.is_symlink() for path in whole.store.folder.iterdir())


def test_a_model_in_s3_stays_there_and_shares_prepared_data(emulator, tiny, corpus):
    boto3.client("s3").create_bucket(Bucket="models")
    for path in tiny.iterdir():
        boto3.client("s3").upload_file(str(path), "models", f"tiny/{path.name}")
    job = train_job(corpus, task="mlm", model="s3://models/tiny")
    assert job.inputs["model"] == "s3://models/tiny/"
    assert job.prepared == train_job(corpus, task="mlm", model=tiny).prepared
    with pytest.raises(RankyardError, match="nothing there"):
        resolve_model("s3://models/tin")


def test_local_files_are_checked_before_a_cloud_job(cloud, tiny, classifier, topics, tmp_path, monkeypatch):
    unseen = write_csv(tmp_path / "test.csv", [("a cat", "beast"), ("a tree", "plant")])
    # The check's own process is tried by the dry run. Starting one for each case would take most of a minute.
    monkeypatch.setattr(data_check, "_run_check", lambda request: check(json.loads(json.dumps(request))))
    with pytest.raises(RankyardError, match=r"^test.csv, line 2: the model has none of the labels"):
        train_job(topics, eval_data=unseen, task="classify", model=tiny, target=cloud)
    with pytest.raises(RankyardError, match=r"^test.csv, line 2: the model has none of the labels"):
        evaluate_job(tmp_path / "*.csv", model=classifier, target=cloud)
    (tmp_path / "_SUCCESS").touch()
    assert predict_job(tmp_path, model=classifier, target=cloud, max_length=4).data_read["data"]["cut"] == 1
    with pytest.raises(RankyardError, match=r"^test.csv, line 2: this row holds 0 \[MASK\]"):
        predict_job(unseen, model=tiny, target=cloud)
    with pytest.raises(RankyardError, match="--task regress"):
        train_job(INPUTS / "scores.csv", task="classify", model=tiny, target=cloud)
    assert train_job("s3://b/train.csv", eval_data=unseen, task="classify", model=tiny, target=cloud).name == "classify"


def test_the_checks_refusal_reaches_the_user_without_a_traceback(cloud, tiny, tmp_path, capsys):
    (tmp_path / "a.jsonl").write_text('{"text": "a cat"}\n{"text"')
    with pytest.raises(RankyardError, match=r"^a.jsonl, line 2: this is not JSON"):
        train_job(tmp_path / "a.jsonl", task="mlm", model=tiny, target=cloud)
    assert "Traceback" not in capsys.readouterr().err


def test_without_the_bert_extra_it_says_so_and_goes_on(cloud, tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(data_check, "find_spec", lambda _: None)
    (tmp_path / "empty.txt").touch()
    assert train_job(tmp_path / "empty.txt", task="mlm", model=tiny, target=cloud).name == "mlm"
    assert "not checked" in capsys.readouterr().err


def test_the_client_loads_none_of_the_trainers_libraries(tiny, corpus):
    program = (
        "import sys; from rankyard.runner.bert_jobs.jobs import train_job;"
        "train_job(sys.argv[1], task='mlm', model=sys.argv[2]);"
        "assert not {'torch', 'transformers', 'numpy', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, corpus, tiny], check=True)


@pytest.mark.parametrize("target", [".", "link", "nothing"])
def test_a_bad_link_among_the_data_is_refused_on_every_backend(target, cloud, tiny, corpus, tmp_path):
    shutil.copy(corpus, tmp_path)
    (tmp_path / "link").symlink_to(target)
    for where in (Target(), cloud):
        with pytest.raises(RankyardError, match="link in it is a link"):
            predict_job(tmp_path, model=tiny, target=where)


def test_the_last_model_is_that_of_the_newest_run_which_has_one(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    stored_run(tmp_path / "predict-1")
    with pytest.raises(RankyardError, match="None of your runs has a model"):
        resolve_model("last")
    for name in ("older", "newer"):
        shutil.copytree(tiny, stored_run(tmp_path / name) / "model")
    stored_run(tmp_path / "predict-2")
    assert resolve_model("last").location == str(tmp_path / "newer/model")
    said = capsys.readouterr().err
    assert "`last` is run newer" in said and "predict-2 (succeeded)" in said
    with pytest.raises(RankyardError, match=r"has no finished model\. Choose a run that trained one"):
        resolve_model("predict-2")


def test_a_mistyped_path_is_refused_before_the_model_is_looked_for(tmp_path):
    with pytest.raises(RankyardError, match=r"tickets\.csv, but there is no such file"):
        train_job(tmp_path / "tickets.csv", task="classify", model=tmp_path / "no model")


@pytest.mark.slow
def test_an_output_that_is_named_like_a_file_is_said_to_be_a_folder(classifier, tmp_path):
    output = tmp_path / "answers.csv"
    result = rankyard_here("predict", "--model", classifier, "--data", INPUTS / "plain.csv", "-o", output, "--dry-run")
    assert f"{output}/predictions.jsonl. For a spreadsheet, give --format csv" in " ".join(result.stderr.split())
