"""From a program's marks to a whole checkpoint in the store, and back."""

import shutil

import pytest

from rankyard.runner.contract import checkpoints
from rankyard.runner.contract.files import Entry
from rankyard.runner.contract.inputs import Listing, already_prepared, share_of
from rankyard.runner.contract.stores import FolderStore
from rankyard.runner.node.uploads import RunUploader, Uploader


class RecordingStore(FolderStore):
    def __init__(self, folder):
        super().__init__(folder)
        self.order = []

    def put(self, name, path, sha256):
        super().put(name, path, sha256)
        self.order.append(name)

    def write(self, name, content):
        super().write(name, content)
        self.order.append(name)


@pytest.fixture
def store(tmp_path):
    return RecordingStore(tmp_path / "store")


def node(store, index=0, attempt=1, built_in=False):
    folder = store.folder.parent / f"node-{index}-{attempt}"
    return RunUploader(folder, store, node=index, attempt=attempt, interval=1000, built_in=built_in)


def write(uploader, *names):
    for name in names:
        FolderStore(uploader.folder).write(name, name.encode())
    uploader.upload(final=False)


def steps(store):
    return [checkpoint.step for checkpoint in checkpoints.whole_checkpoints(store)]


def test_a_checkpoint_goes_once_it_is_marked_with_its_manifest_last(store):
    main = node(store)
    write(main, "metrics.jsonl", "checkpoints/step-1/weights", "checkpoints/step-2.tmp/DONE")
    assert store.order == []
    write(main, "checkpoints/step-1/DONE")
    assert store.order[-2:] == ["metrics.jsonl", "checkpoints/step-1/rankyard-manifest-0.json"]
    main.upload(final=True)
    assert (len(store.order), steps(store)) == (4, [1])


def test_shards_are_whole_only_together_and_only_within_one_attempt(store, tmp_path):
    write(node(store, 0), "checkpoints/step-5/a", "checkpoints/step-5/DONE.0-of-2")
    write(node(store, 1, attempt=2), "checkpoints/step-5/b", "checkpoints/step-5/DONE.1-of-2")
    assert steps(store) == []
    write(node(store, 0, attempt=2), "checkpoints/step-5/a", "checkpoints/step-5/DONE.0-of-2")
    assert checkpoints.restore_newest(store, tmp_path / "new", pytest.fail).step == 5
    assert {path.name for path in tmp_path.glob("new/checkpoints/step-5/?")} == {"a", "b"}


def test_pruning_waits_for_a_newer_whole_checkpoint(store):
    main = node(store)
    write(main, "checkpoints/step-9/DONE")
    shutil.rmtree(main.folder / "checkpoints/step-9")
    write(main, "checkpoints/step-10/DONE.0-of-2")
    assert steps(store) == [9]
    write(node(store, 1), "checkpoints/step-10/DONE.1-of-2")
    main.upload(final=False)
    assert steps(store) == [10] and not (store.folder / "checkpoints/step-9").exists()


@pytest.mark.parametrize(("built_in", "kept"), [(False, [3, 1]), (True, [3])])
def test_only_our_trainer_prunes_what_earlier_attempts_left(store, built_in, kept):
    write(node(store), "checkpoints/step-1/DONE")
    second = node(store, attempt=2, built_in=built_in)
    write(second, "checkpoints/step-2/DONE")
    shutil.rmtree(second.folder / "checkpoints/step-2")
    write(second, "checkpoints/step-3/DONE")
    assert steps(store) == kept


def test_metrics_are_trimmed_to_the_step_and_lose_a_torn_line():
    metrics = b'{"step": 1}\n{"note": "x"}\n{"step": 2, "eval": {}}\n{"step": 3}\n{"ste'
    assert checkpoints.trimmed(metrics, 2) == b'{"step": 1}\n{"note": "x"}\n{"step": 2, "eval": {}}\n'


def test_prepared_folders_go_whole_with_their_mark_last(store, tmp_path):
    write(Uploader(tmp_path / "node", store), "a/x.txt/DONE", "a/x.txt/tokens", "y.txt/tokens")
    listing = Listing(dict.fromkeys(["a/x.txt", "y.txt"], Entry(1, "v")), single=False)
    assert store.order == ["a/x.txt/tokens", "a/x.txt/DONE"]
    assert list(already_prepared(listing, store)) == ["a/x.txt"]


def test_nodes_divide_files_by_size():
    listing = Listing({name: Entry(size, "v") for name, size in zip("abcd", (1, 9, 4, 4), strict=True)}, single=False)
    assert [share_of(listing, index, 2) for index in range(2)] == [{"b"}, {"a", "c", "d"}]
