"""On this machine, `delete` and `download` take nothing that is the user's, or that something else needs."""

import io
import json
import os
from dataclasses import replace

import pytest

from rankyard.runner.api import RankyardError, delete_run, open_run
from rankyard.runner.backends.local.locks import take_lock
from rankyard.runner.backends.local.watcher import local_user
from rankyard.runner.contract.control.ledger import Outcome
from rankyard.runner.contract.control.sweeps import SweepRecord, TrialEntry
from rankyard.runner.contract.records import dump
from rankyard.runner.contract.run.checkpoints import whole_checkpoints
from rankyard.runner.contract.run.own_files import record_own_files
from rankyard.runner.contract.storage.stores import FolderStore
from rankyard.runner.runs.remembered import remember
from tests.node.nodes import Node
from tests.runs.checkpoints import lightnings, marked, trainers
from tests.support.commands import rankyard_here
from tests.support.stored_runs import stored_run

MODEL = {"model/model.safetensors": b"1"}


@pytest.fixture(autouse=True)
def no_other_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def own_run(folder, files=MODEL, *, is_recorded=True, state="succeeded", inputs=None, **record):
    """Its id is its folder's name, unless `record` gives another."""
    run = open_run(stored_run(folder, files, state=state))
    job = run.record.job | {"inputs": {name: str(path) for name, path in (inputs or {}).items()}}
    changed = replace(run.record, **{"submitter": local_user(), "job": job} | record)
    run.store.write("run.json", changed.to_json())
    remember(changed, str(folder), None)
    if is_recorded:
        record_own_files(folder, files)
    return open_run(changed.id)


def add(folder, *names):
    for name in names:
        FolderStore(folder).write(name, b"the user's")


def names_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()}


@pytest.mark.parametrize(
    ("files", "state", "left"),
    [
        (marked(1) | marked(2) | MODEL, "succeeded", []),
        (marked(1) | marked(2) | MODEL, "cancelled", ["step-2"]),
        (marked(1) | marked(2) | {"model/config.json": b"", "model/training_args.bin": b""}, "succeeded", ["step-2"]),
        (marked(1) | marked(9) | marked(10, mark="DONE.0-of-2"), "failed", ["step-9"]),
        (
            marked(1) | marked(2) | marked(3, {"best.json": {"step": 1, "is_kept": True}}),
            "failed",
            ["step-3", "step-1"],
        ),
        (lightnings("model/final.ckpt", 9) | lightnings("out/a.ckpt", 5), "succeeded", ["model/final.ckpt"]),
        (lightnings("out/last.ckpt", 9) | lightnings("out/a.ckpt", 5), "succeeded", ["out/last.ckpt"]),
        (
            trainers("a", 1) | trainers("a", 2) | trainers("a", 30, best=1) | trainers("b", 4) | trainers("b", 5),
            "succeeded",
            ["a/checkpoint-30", "b/checkpoint-5", "a/checkpoint-1"],
        ),
    ],
)
def test_a_runs_last_weights_stay(tmp_path, files, state, left):
    run = own_run(tmp_path / "run", files, state=state)
    assert delete_run(run, only_checkpoints=True).files
    whole = list(whole_checkpoints(run.store))
    assert [each.label for each in whole] == left
    kept = {name for each in whole for name in (*each.manifests, *(each.folder + file for file in each.hashes))}
    assert names_in(tmp_path / "run") & files.keys() == kept | {name for name in files if name.startswith("model/")}


def test_with_no_whole_checkpoint_none_is_deleted(tmp_path):
    run = own_run(tmp_path / "run", {"checkpoints/step-1/weights": b"1", "checkpoints/step-2/weights": b"2"})
    assert "has no checkpoints to spare" in rankyard_here("delete", run.id, "--only-checkpoints", "--yes").stderr


def test_only_what_the_nodes_stored_is_deleted(tmp_path):
    folder = tmp_path / "chosen"
    run = own_run(folder, {}, is_recorded=False, id="run")
    (folder / ".rankyard").mkdir()
    add(folder, "early.py", "model/notes.md", ".git/config")
    node = Node(run.store).write("model/weights", "checkpoints/step-1/DONE", ".hidden", "run.json", "edited.txt")
    assert node.finish() == []
    record_own_files(folder)
    add(folder, "train.py", "edited.txt", "logs/mine.log")
    nested = own_run(folder / "runs/nested", marked(1))
    lock, of_nested = (
        take_lock(folder / "runs/nested"),
        {f"runs/nested/{name}" for name in names_in(nested.store.folder)},
    )

    done = rankyard_here("delete", run.id, "--yes")

    os.close(lock)
    users = {"early.py", "model/notes.md", ".git/config", "train.py", "edited.txt", "logs/mine.log"}
    assert names_in(folder) == users | of_nested and "chosen stays, as it holds files that run did not" in done.stderr


@pytest.mark.parametrize("is_a_copy", [False, True])
def test_with_no_record_a_chosen_folder_is_listed_and_asked_about(tmp_path, monkeypatch, is_a_copy):
    folder = tmp_path / "chosen"
    own_run(folder, is_recorded=is_a_copy, id="run")
    if is_a_copy:
        os.utime(folder / "run.json", (1, 1))
        os.utime(folder / "model/model.safetensors", (1, 1))
    add(folder, "train.py", ".git/config")
    own_run(folder / "nested")
    before = names_in(folder)

    refused = rankyard_here("delete", "run", "--yes")
    assert refused.returncode == 1 and f"{folder}/train.py" in refused.stderr and names_in(folder) == before
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    asked = rankyard_here("delete", "run").stderr
    assert f"may be yours:\n  {folder}/model/model.safetensors\n  {folder}/train.py\n" in asked
    assert names_in(folder) == {name for name in before if name.startswith((".git/", "nested/"))}


def test_a_folder_that_was_made_for_the_run_goes_whole_but_no_link_is_followed(tmp_path):
    run, other = own_run(tmp_path / "run", is_recorded=False), own_run(tmp_path / "other", marked(1) | marked(2))
    (tmp_path / "run/checkpoints").symlink_to(tmp_path / "other/checkpoints")
    before = other.store.list()
    assert not delete_run(run, only_checkpoints=True).files and delete_run(run).files
    assert not (tmp_path / "run").exists() and other.store.list() == before


@pytest.mark.parametrize("given", ["first", "first/model", "first/model/model.safetensors", "f*/model/*"])
def test_a_kept_runs_input_goes_only_by_force(tmp_path, given):
    first = own_run(tmp_path / "first")
    for name in ("second", "third"):
        own_run(tmp_path / name, inputs={"model": tmp_path / given})
    with pytest.raises(RankyardError, match=r"as run second, run third need it\. Add --force"):
        delete_run(first)
    lock = take_lock(tmp_path / "third")
    with pytest.raises(RankyardError, match=r"as run third needs it\.$"):
        delete_run(first, force=True)
    os.close(lock)
    assert rankyard_here("delete", "first", "--yes", "--force").returncode == 0 and not (tmp_path / "first").exists()


def test_an_input_holds_back_only_what_it_reads(tmp_path):
    first = own_run(tmp_path / "first", marked(1) | lightnings("model/final.ckpt", 2))
    add(tmp_path / "first", "rows.csv")
    second = own_run(tmp_path / "second", inputs={"model": tmp_path / "first/model/final.ckpt"})
    own_run(tmp_path / "third", inputs={"data": tmp_path / "first/rows.csv"}, resumed_from="first")
    assert delete_run(first, only_checkpoints=True).files == 3 and first.read("model/final.ckpt")
    delete_run(second)
    delete_run(first)
    assert names_in(tmp_path / "first") == {"rows.csv"}


def test_a_sweeps_winner_goes_only_by_force_or_with_its_sweep(tmp_path):
    folder = tmp_path / "sweep"
    best, other = (own_run(folder / name, sweep="sweep") for name in ("best", "other"))
    trials = [TrialEntry(run.id, {}, outcome=Outcome(1, None)) for run in (best, other)]
    sweep = SweepRecord("sweep", "local", local_user(), 1, trials, 1, outcome=Outcome(0, None), winner="best")
    FolderStore(folder).write(SweepRecord.NAME, dump(sweep))
    (folder / "winner").symlink_to("best")
    for name in ("best", folder / "winner"):
        assert "as sweep sweep, whose winner it is, needs it" in rankyard_here("delete", name, "--yes").stderr
    delete_run(other)
    assert json.loads(rankyard_here("delete", folder, "--yes", "--json").stdout)["runs"] == ["best"]
    assert not folder.exists()


def test_a_download_overwrites_only_what_it_fetched(tmp_path):
    files = dict.fromkeys((".gitignore", ".git/hooks/pre-commit", ".tool/state", "a.txt", "b.txt"), b"1")
    run, copy = own_run(tmp_path / "run", files), tmp_path / "copy"
    add(copy, ".gitignore", ".git/config")
    with pytest.raises(RankyardError, match=r"(?s)2 file.*pre-commit would go into a folder of yours.*\.gitignore is"):
        run.download(copy)
    add(copy, "a.txt")
    for name in files:
        run.store.write(name, b"2")
    with pytest.raises(RankyardError, match=r"(?s)3 file.*a\.txt is not as it was fetched"):
        run.download(copy)
    assert [(copy / name).read_bytes() for name in (".gitignore", "a.txt")] == [b"the user's"] * 2
    assert [(copy / name).read_bytes() for name in (".tool/state", "b.txt")] == [b"2"] * 2

    delete_run(open_run(copy))
    assert names_in(copy) == {".gitignore", ".git/config", "a.txt"}


def test_a_download_into_the_runs_own_folder_claims_nothing(tmp_path):
    run = own_run(tmp_path / "run")
    add(tmp_path / "run", "notes.md")
    run.download(tmp_path / "run")
    delete_run(run)
    assert names_in(tmp_path / "run") == {"notes.md"}


def test_deleting_a_stores_last_file_leaves_the_folders_above_it(tmp_path):
    store = FolderStore(tmp_path / "empty/store")
    store.write("a/b", b"")
    store.delete("a/b")
    assert os.listdir(store.folder) == []
