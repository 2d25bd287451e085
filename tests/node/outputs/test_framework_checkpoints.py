"""Checkpoints in the layouts of Trainer and Lightning. tests/frameworks has them written by the real ones."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.node.nodes import Node, RecordingStore, steps


@pytest.fixture
def store(tmp_path):
    return RecordingStore(tmp_path / "store")


def node(store, index=0, **settings):
    return Node(store, index, **{"nodes": 2} | settings)


def save_as_trainer(node, step, ranks, *, main=True, **state):
    folder = node.source / f"out/checkpoint-{step}"
    folder.mkdir(parents=True, exist_ok=True)
    if main:
        (folder / "model.safetensors").write_text(f"weights {step}")
    for rank in ranks:
        torch.save({}, folder / f"rng_state_{rank}.pth")
    if main:
        (folder / "trainer_state.json").write_text(json.dumps({"global_step": step} | state))
    return folder


def store_whole(store, step, **state):
    for index in range(2):
        save_as_trainer(writer := node(store, index), step, [index], main=index == 0, **state)
        writer.upload()


def save_as_lightning(path, step, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = {"epoch": 0, "global_step": step, "pytorch-lightning_version": "2.6", "state_dict": {"w": torch.ones(9)}}
    torch.save(content | more, path)


def test_trainers_is_whole_once_its_state_is_written_and_every_node_has_sent_its_part(store):
    main = node(store)
    child = node(store, 1, main=main)
    folder = save_as_trainer(main, 10, [0, 1])
    (folder / "trainer_state.json").write_text('{"global_st')
    save_as_trainer(child, 10, [2], main=False)
    main.upload(), child.upload()
    assert steps(store) == []
    save_as_trainer(main, 10, [0, 1])
    main.upload()
    assert steps(store) == [], "three ranks cannot be those of two nodes"
    save_as_trainer(child, 10, [3], main=False)
    child.upload()

    retry = node(store, attempt=2)
    restored = retry.restore()
    assert restored == retry.source / "out/checkpoint-10" and len(list(restored.iterdir())) == 6


def test_a_node_that_is_still_writing_its_own_copy_does_not_spoil_the_main_nodes(store):
    store_whole(store, 10)
    child = node(store, 1)
    (save_as_trainer(child, 10, [1], main=False) / "model.safetensors").write_text("weig")
    child.upload()
    assert store.read("out/checkpoint-10/model.safetensors") == b"weights 10"


def test_trainers_best_checkpoint_comes_back_with_the_newest(store):
    store_whole(store, 10)
    store_whole(store, 20)
    store_whole(store, 30, best_model_checkpoint="/elsewhere/out/checkpoint-10")
    retry = node(store, attempt=2)
    retry.restore()
    assert sorted(path.name for path in (retry.source / "out").iterdir()) == ["checkpoint-10", "checkpoint-30"]


def test_trainers_pruning_is_followed(store):
    main = node(store, nodes=1)
    old = save_as_trainer(main, 10, [0])
    main.upload()
    save_as_trainer(main, 20, [0])
    shutil.rmtree(old)
    main.upload()
    assert steps(store) == [20] and not store.list("out/checkpoint-10/") and not main.warnings


def test_checkpoints_that_came_with_the_source_are_not_this_runs(store):
    save_as_trainer(later := node(store), 500, [0, 1])
    later.files.note_start()
    (later.source / "out/checkpoint-500/model.safetensors").write_text("half of a new one")
    later.upload().finish(succeeded=False)
    assert steps(store) == []


def test_half_of_a_first_checkpoint_is_kept_but_does_not_come_back(store):
    main = node(store)
    main.uploader.plain.interval = 15
    (save_as_trainer(main, 10, [], main=False) / "model.safetensors").write_text("weig")
    assert main.upload().finish(succeeded=False) == [] and store.stored == ["out/checkpoint-10/model.safetensors"]
    retry = node(store, attempt=2)
    assert retry.restore() is None and not list(retry.source.iterdir())


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        (["p"], "Have it use --resume_from_checkpoint=$(RANKYARD_CHECKPOINT)"),
        (["p", "--resume=$(RANKYARD_CHECKPOINT)"], "It gets the checkpoint in its command, so see that it loads it"),
    ],
)
def test_a_program_that_ignores_its_checkpoint_is_told_so(store, command, remedy):
    store_whole(store, 20)
    (retry := node(store, attempt=2, command=command)).restore()
    save_as_trainer(retry, 30, [0])
    assert retry.upload().warnings == []
    save_as_trainer(retry, 10, [0])
    assert remedy in retry.upload().warnings[0]


def test_lightnings_last_whole_version_survives_a_write_that_is_cut_short(store):
    main = node(store)
    last = main.source / "out/last.ckpt"
    for step in (300, 70_000):
        save_as_lightning(last, step, optimizer_states=[{}])
        main.upload()
    assert steps(store) == [70_000]
    last.write_bytes(last.read_bytes()[:-30])
    assert main.finish(succeeded=False) == []
    restored = node(store, attempt=2).restore()
    assert restored.match("source/out/last.ckpt") and torch.load(restored)["global_step"] == 70_000


def test_lightnings_is_restored_if_the_node_is_lost_at_any_moment_of_replacing_it(store, tmp_path):
    main, moments = node(store), []
    save_as_lightning(main.source / "out/last.ckpt", 1, optimizer_states=[{}])
    main.upload()
    store.before_put = lambda _: moments.append(shutil.copytree(store.folder, tmp_path / "before/store"))
    store.delete = lambda _: moments.append(shutil.copytree(store.folder, tmp_path / "after/store"))
    save_as_lightning(main.source / "out/last.ckpt", 2, optimizer_states=[{}])
    main.upload()
    stores = [RecordingStore(Path(moment)) for moment in moments]
    assert [torch.load(node(each, attempt=2).restore())["global_step"] for each in stores] == [1, 2]


def test_other_files_with_those_names_are_kept_as_they_are(store):
    main = node(store)
    save_as_lightning(main.source / "out/weights-only.ckpt", 5)
    (main.source / "out/tensorflow.ckpt").write_text("no zip")
    (main.source / "out/checkpoint-3").mkdir()
    (main.source / "out/checkpoint-3/anything").touch()
    assert main.upload().finish() == [] and steps(store) == [] and len(store.stored) == 3
    (retry := node(store, attempt=2)).restore()
    assert len(list((retry.source / "out").iterdir())) == 3
