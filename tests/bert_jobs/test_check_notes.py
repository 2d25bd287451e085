"""Data that was hashed and checked is not read again, and no change to it is missed."""

import json
import os
import shutil

import pytest

from rankyard.runner.base.folders import cache_folder
from rankyard.runner.bert.data import check
from rankyard.runner.bert_jobs import check_notes, data_check
from rankyard.runner.bert_jobs.jobs import train_job
from rankyard.runner.contract.storage import files
from rankyard.runner.errors import RankyardError
from rankyard.runner.target import Target
from tests.support.account import example_outputs
from tests.support.bert import labelled_rows, write_csv


class Client:
    """Makes jobs for a stack, with the check in this process. It notes what each one hashed, checked and parsed."""

    def __init__(self, model, data, monkeypatch, capsys):
        self.model, self.data, self._capsys = model, data, capsys
        sha256_of, read_rows = files.sha256_of, check.read_rows
        monkeypatch.setattr(files, "sha256_of", lambda path: self.hashed.add(path.name) or sha256_of(path))
        monkeypatch.setattr(
            check, "read_rows", lambda source, *rest: self.parsed.append(source.name) or read_rows(source, *rest)
        )
        monkeypatch.setattr(data_check, "_run_check", self._check)
        self.while_checking = lambda: None

    def _check(self, request):
        self.was_checked = True
        self.while_checking()
        return json.loads(json.dumps(check.check(json.loads(json.dumps(request)))))

    def submit(self, task="mlm", **options):
        """What it says of the data, and what the job holds of it."""
        self.hashed, self.parsed, self.was_checked = set(), [], False
        job = train_job(self.data, task=task, model=self.model, target=Target(outputs=example_outputs()), **options)
        return self._capsys.readouterr().err.splitlines()[1:], job.data_read, job.digests


@pytest.fixture
def client(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "data").mkdir()
    for name in ("a", "b"):
        write_csv(tmp_path / f"data/{name}.csv", labelled_rows(12, seed=ord(name)))
    return Client(tiny, tmp_path / "data", monkeypatch, capsys)


@pytest.fixture
def files_are_old(monkeypatch):
    monkeypatch.setattr(files, "_CLOCK_TICK_SECONDS", 0)


@pytest.mark.parametrize("task", ["mlm", "classify"])
def test_unchanged_data_is_not_read_again_and_is_described_alike(client, files_are_old, task):
    first = client.submit(task)
    assert client.was_checked and client.hashed >= {"a.csv", "b.csv"} and "24 rows" in first[0][0]
    assert client.submit(task, learning_rate=0.1, batch_size=8, epochs=1, seed=3) == first
    assert not client.was_checked and not client.hashed


def test_one_more_file_of_a_corpus_is_all_that_is_read(client, files_are_old):
    client.submit()
    write_csv(client.data / "c.csv", labelled_rows(5))
    found = client.submit()
    assert client.parsed == ["c.csv"] and client.hashed == {"c.csv"}
    shutil.rmtree(cache_folder())
    assert client.submit() == found and len(client.parsed) == 3


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(client, files_are_old):
    path = client.data / "b.csv"
    path.write_text("text,label\na cat,x\na dog,y\n")
    before = path.stat()
    client.submit("classify")
    path.write_text("text,label\na cat,x\na dog,z\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "z" in client.submit("classify")[1]["data"]["labels"]


def test_a_file_that_was_just_written_is_hashed_again(client, monkeypatch):
    """Where the clock is coarse, the next write could leave its times as they are."""
    monkeypatch.setattr(files, "_CLOCK_TICK_SECONDS", 3600)
    client.submit(), client.submit()
    assert client.hashed == {"a.csv", "b.csv"} and not client.was_checked


@pytest.mark.parametrize(
    "options", [{"max_length": 4}, {"eval_split": 0.25}, {"text_column": "text"}, {"labels_as_written": True}]
)
def test_a_setting_that_bears_on_the_data_is_checked_anew(client, options):
    client.submit("classify"), client.submit("classify", **options)
    assert client.was_checked


def test_so_are_other_names_another_model_and_other_code(client, tmp_path, monkeypatch):
    def edit_model():
        client.model = shutil.copytree(client.model, tmp_path / "model")
        (client.model / "config.json").write_text((client.model / "config.json").read_text() + " ")

    client.submit()
    for change in (
        lambda: (client.data / "a.csv").rename(client.data / "c.csv"),
        (client.data / "README.md").touch,
        edit_model,
        lambda: monkeypatch.setattr(check_notes, "own_code_digest", lambda: "later"),
        lambda: monkeypatch.setattr(check_notes, "_version", lambda library: "later"),
    ):
        change()
        client.submit()
        assert client.was_checked


def test_a_refusal_comes_again(client):
    write_csv(client.data / "a.csv", [(f"a cat {n}", f"the dog {n}") for n in range(4)], header=("anchor", "positive"))
    (client.data / "b.csv").unlink()
    client.submit("embed")
    for _ in range(2):
        with pytest.raises(RankyardError, match="--batch-size 2"):
            client.submit("embed", batch_size=1)


def test_a_file_that_changes_while_it_is_checked_leaves_no_note(client):
    whole = (client.data / "a.csv").read_bytes()
    client.while_checking = lambda: write_csv(client.data / "a.csv", labelled_rows(3))
    assert client.submit()[1]["data"]["rows"] == 15
    client.while_checking = lambda: None
    (client.data / "a.csv").write_bytes(whole)
    assert client.submit()[1]["data"]["rows"] == 24


def test_damaged_notes_are_passed_over(client, files_are_old):
    first = client.submit()
    for note in filter(os.path.isfile, cache_folder().rglob("*")):
        note.write_bytes(note.read_bytes()[:20])
    assert client.submit() == first and client.was_checked
