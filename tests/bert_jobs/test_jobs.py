"""From options to a job, on the client. Nothing here starts a rank."""

import shlex
import shutil
import subprocess
import sys
from dataclasses import fields

import boto3
import pytest
import typer

from rankyard.runner.bert.settings import Settings, flag
from rankyard.runner.bert_jobs import data_check
from rankyard.runner.bert_jobs.jobs import evaluate_job, predict_job, prepare_job, train_job
from rankyard.runner.bert_jobs.models import resolve_model
from rankyard.runner.bert_jobs.options import TrainOptions
from rankyard.runner.cli.main import app
from rankyard.runner.errors import RankyardError
from rankyard.runner.target import Target
from tests.support.account import example_outputs
from tests.support.bert import write_csv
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


def test_every_setting_is_a_flag_and_a_keyword():
    flags = {name for parameter in typer.main.get_command(app).commands["train"].params for name in parameter.opts}
    names = {field.name for field in fields(Settings)}
    assert set(map(flag, names)) <= flags and names == set(TrainOptions.__annotations__)


def test_settings_survive_the_command_line():
    settings = Settings(task="classify", text_column="a=b $X", label_column="2", epochs=0.5, from_scratch=True)
    assert Settings.parse(settings.arguments()) == settings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "ner"}, "--task is ner, but it must be mlm or classify"),
        ({"task": None}, "--task is missing"),
        ({"batch_size": 0, "learning_rate": float("nan")}, "--batch-size is 0, but.*\n--learning-rate is nan, but"),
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


def test_the_printed_prepare_command_fills_the_cache_that_the_job_reads(tiny, topics):
    job = train_job(topics, task="classify", eval_data=topics, model=tiny, max_length=20, text_column="text")
    words = shlex.split(job.prepare_command)
    asked = {name[2:].replace("-", "_"): value for name, value in zip(words[2::2], words[3::2], strict=True)}
    preparing = prepare_job(**asked | {"max_length": int(asked["max_length"])})
    assert words[:2] == ["rankyard", "prepare"] and preparing.only_prepares
    assert (preparing.prepared, preparing.inputs) == (job.prepared, job.inputs)


def test_a_hub_model_is_fetched_as_plain_files_and_only_those_needed(tiny, tmp_path, monkeypatch):
    def download(name, allow_patterns):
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


def test_local_files_are_checked_before_a_cloud_job(cloud, tiny, classifier, topics, tmp_path):
    unseen = write_csv(tmp_path / "test.csv", [("a cat", "animal"), ("a tree", "plant")])
    with pytest.raises(RankyardError, match=r"^test.csv, line 3: the label 'plant'"):
        train_job(topics, eval_data=unseen, task="classify", model=tiny, target=cloud)
    with pytest.raises(RankyardError, match=r"^test.csv, line 3: the label 'plant'"):
        evaluate_job(tmp_path / "*.csv", model=classifier, target=cloud)
    (tmp_path / "_SUCCESS").touch()
    assert predict_job(tmp_path, model=classifier, target=cloud).inputs["data"] == str(tmp_path)
    assert train_job("s3://b/train.csv", eval_data=unseen, task="classify", model=tiny, target=cloud).name == "classify"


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
