"""From what a program writes on a node to the store, and back."""

import os
import shutil
import time

import pytest

from rankyard.runner.contract.run import checkpoints
from rankyard.runner.contract.storage.stores import FolderStore
from rankyard.runner.node.outputs.agreement import CheckpointAgreement
from rankyard.runner.node.outputs.uploader import PreparedUploader
from tests.node.nodes import Node, RecordingStore, kept, steps


@pytest.fixture
def store(tmp_path):
    return RecordingStore(tmp_path / "store")


def test_a_checkpoint_goes_once_it_is_marked_with_its_manifest_last(store):
    main = Node(store).write("checkpoints/step-1/weights")
    main.uploader.plain.interval = 15
    assert main.upload().store.stored == []
    main.write("metrics.jsonl", "checkpoints/step-1/DONE").upload()
    assert store.stored[-2:] == ["metrics.jsonl", "checkpoints/step-1/rankyard-manifest-0.json"]
    assert main.finish() == []
    assert (len(store.stored), steps(store), main.warnings) == (4, [1], [])


def test_shards_are_whole_only_together_and_only_within_one_attempt(store):
    Node(store, 0).write("checkpoints/step-5/a", "checkpoints/step-5/DONE.0-of-2").upload()
    Node(store, 1, attempt=2).write("checkpoints/step-5/b", "checkpoints/step-5/DONE.1-of-2").upload()
    assert steps(store) == []
    Node(store, 0, attempt=2).write("checkpoints/step-5/a", "checkpoints/step-5/DONE.0-of-2").upload()
    restored = Node(store, attempt=3).restore()
    assert restored.name == "step-5" and {path.name for path in restored.glob("?")} == {"a", "b"}


def test_pruning_waits_for_a_newer_whole_checkpoint(store):
    main = Node(store).write("checkpoints/step-9/DONE").upload()
    shutil.rmtree(main.folder / "checkpoints/step-9")
    main.write("checkpoints/step-10/DONE.0-of-2").upload()
    assert steps(store) == [9]
    Node(store, 1).write("checkpoints/step-10/DONE.1-of-2").upload()
    main.upload()
    assert steps(store) == [10] and not (store.folder / "checkpoints/step-9").exists()


@pytest.mark.parametrize(("built_in", "left"), [(False, [3, 1]), (True, [3])])
def test_only_our_trainer_prunes_what_earlier_attempts_left(store, built_in, left):
    Node(store).write("checkpoints/step-1/DONE").upload()
    second = Node(store, attempt=2, built_in=built_in).write("checkpoints/step-2/DONE").upload()
    shutil.rmtree(second.folder / "checkpoints/step-2")
    second.write("checkpoints/step-3/DONE").upload()
    assert steps(store) == left


def test_the_best_checkpoint_of_an_earlier_attempt_stays_until_it_is_bettered(store):
    def save(node, step, best):
        FolderStore(node.folder).write(f"checkpoints/step-{step}/best.json", b'{"step": %d, "is_kept": true}' % best)
        node.write(f"checkpoints/step-{step}/DONE").upload()

    first = Node(store, built_in=True)
    for step in (1, 2):
        save(first, step, best=1)
    second = Node(store, attempt=2, built_in=True)
    save(second, 3, best=1)
    for step, best, left in ((4, 1, [4, 1]), (5, 5, [5])):
        shutil.rmtree(second.folder / f"checkpoints/step-{step - 1}")
        save(second, step, best)
        assert steps(store) == left


def test_metrics_are_trimmed_to_the_step_and_lose_a_torn_line():
    metrics = b'{"step": 1}\n{"note": "x"}\n{"step": 2, "eval": {}}\n{"step": 3}\n{"ste'
    assert checkpoints.trimmed(metrics, 2) == b'{"step": 1}\n{"note": "x"}\n{"step": 2, "eval": {}}\n'


def test_prepared_folders_go_whole_and_in_order_with_their_mark_last(store, tmp_path):
    for name in ("z.txt/DONE", "a/x.txt/DONE", "a/x.txt/tokens", "y.txt/tokens"):
        FolderStore(tmp_path / "node").write(name, b"")
    PreparedUploader(tmp_path / "node", store, {"a/x.txt": "r/1", "y.txt": "r/2", "z.txt": "r/3"}).upload()
    assert store.stored == ["r/1/a/x.txt/tokens", "r/1/a/x.txt/DONE", "r/3/z.txt/DONE"]


def test_a_linked_folder_is_stored_and_its_checkpoint_is_never_whole_without_it(store, tmp_path):
    FolderStore(tmp_path / "elsewhere").write("weights", b"precious")
    main = Node(store).write("checkpoints/step-1/other")
    (main.folder / "checkpoints/step-1/model").symlink_to(tmp_path / "elsewhere")
    main.write("checkpoints/step-1/DONE").upload()
    assert store.read("checkpoints/step-1/model/weights") == b"precious"

    main.write("checkpoints/step-2/other")
    (main.folder / "checkpoints/step-2/model").symlink_to(tmp_path / "nowhere")
    shutil.rmtree(main.folder / "checkpoints/step-1")
    main.write("checkpoints/step-2/DONE").upload()
    assert steps(store) == [1] and "checkpoints/step-2/model is not kept" in main.warnings[0]


def test_links_that_would_never_end_or_copy_an_input_are_named(store, tmp_path):
    FolderStore(tmp_path / "corpus").write("huge", b"")
    main = Node(store).write("a/file")
    main.files.inputs.append(tmp_path / "corpus")
    for name, target in {"a/up": "..", "root": "/", "data": tmp_path / "corpus", "self": "self"}.items():
        (main.folder / name).symlink_to(target)
    assert main.finish() == [] and store.stored == ["a/file"]
    assert sorted(main.warnings) == [
        "Not kept, as it is a link that leads nowhere: self.",
        "Not kept, as it is a link to a folder that holds it: a/up, root.",
        "Not kept, as it is a link to one of the job's inputs: data.",
    ]


def test_a_checkpoint_that_is_pruned_while_it_uploads_still_arrives_whole(store):
    main = Node(store).write("checkpoints/step-1/a", "checkpoints/step-1/b", "checkpoints/step-1/DONE")
    main.uploader.look()
    shutil.rmtree(main.folder / "checkpoints/step-1")
    main.upload()
    assert steps(store) == [1] and store.read("checkpoints/step-1/b") == b"checkpoints/step-1/b"
    assert list(main.scratch.glob("held-*")) == []


def test_a_checkpoint_that_is_half_deleted_does_not_count(store):
    main = Node(store).write("checkpoints/step-1/a", "checkpoints/step-1/DONE", "checkpoints/step-2/a")
    time.sleep(0.1)
    (main.folder / "checkpoints/step-1/a").unlink()
    main.upload().finish(succeeded=False)
    assert steps(store) == []


def test_slow_nodes_send_shards_of_the_same_checkpoint_and_hold_few(store):
    agreement, nodes = CheckpointAgreement(), []

    def reporter(index):
        def report(kind, path, **held):
            if kind == "held":
                agreement.held(index, path, **held)
            elif kind == "sent":
                agreement.sent(index, path)
            else:
                agreement.given_up(path)
            for node in nodes:
                node.uploader.held.want(agreement.wanted())

        return report

    nodes += [Node(store, index, report=reporter(index), nodes=2) for index in range(2)]
    for step in range(1, 31):
        for index, node in enumerate(nodes):
            shutil.rmtree(node.folder / "checkpoints", ignore_errors=True)
            node.write(f"checkpoints/step-{step}/shard-{index}", f"checkpoints/step-{step}/DONE.{index}-of-2")
            node.uploader.look()
            assert len(list(node.scratch.glob("held-*"))) <= 4
        if step % 5 == 0:  # They take turns, so neither is ever at the step at which the other sent.
            nodes[step // 5 % 2].upload()
    assert steps(store) and steps(store)[0] >= 20


def test_a_file_that_cannot_be_stored_holds_up_no_other(store):
    bad = os.fsdecode(b"caf\xe9.txt")
    store.before_put = str.encode  # As S3's client does with a key.
    main = Node(store).write(*(f"file-{n}" for n in range(200)))
    (main.folder / bad).touch()
    assert main.finish() == [bad] and len(store.stored) == 200


def test_the_last_content_is_kept_although_size_and_time_are_the_same(store):
    main = Node(store).write("result")
    main.finish()
    before = (main.folder / "result").stat()
    (main.folder / "result").write_bytes(b"RESULT")
    os.utime(main.folder / "result", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert main.finish() == [] and store.read("result") == b"RESULT"
    assert main.finish() == [] and store.stored == ["result", "result"]


def test_names_that_clash_with_the_launchers_or_with_each_other_are_all_stored(store):
    store.write("logs/attempt-1/node-0.log", b"ours")
    main = Node(store).write(
        "logs", "attempts", "run.json/x", "rankyard-packages.json", "first-a-file", "first-a-folder/x"
    )
    main.finish()
    (main.folder / "first-a-file").unlink()
    shutil.rmtree(main.folder / "first-a-folder")
    assert main.write("first-a-file/x", "first-a-folder").finish() == []
    assert kept(store) == [
        *("first-a-file/x", "first-a-folder"),
        *("logs/attempt-1/node-0.log", "program/attempts", "program/logs"),
        *("program/rankyard-packages.json", "program/run.json/x"),
    ]


def test_a_name_in_both_folders_is_kept_from_each_and_goes_back_to_each(store):
    main = Node(store).write("same", "both/x")
    for name in ("same", "both"):
        (main.source / name).write_text("from the source")
    assert main.finish() == [] and kept(store) == ["both.file", "both/x", "same", "same.source"]
    assert "both a file and a folder: both." in main.warnings[-1]
    (retry := Node(store, attempt=2)).restore()
    assert (retry.folder / "same").read_text() == "same" and (retry.folder / "both/x").is_file()
    assert (retry.source / "same").read_text() == (retry.source / "both").read_text() == "from the source"


def test_marks_that_are_counted_from_one_get_a_warning_at_once(store):
    main = Node(store, 1).write("checkpoints/step-1/DONE.2-of-2", "checkpoints/step-2/DONE.2-of-2")
    main.uploader.look()
    assert len(main.warnings) == 1 and "DONE.2-of-2 counts ranks from 1" in main.warnings[0]


@pytest.mark.parametrize(
    ("artifacts", "named"),
    [
        (["out"], ["out/a.pt", "out/deep/b.pt", "out/deep/c.txt"]),
        (["top.pt", "out/deep"], ["out/deep/b.pt", "out/deep/c.txt", "top.pt"]),
        (["*.pt"], ["top.pt"]),
        (["**/*.pt"], ["out/a.pt", "out/deep/b.pt", "outer/d.pt", "top.pt"]),
        (["out*/d*"], ["out/deep/b.pt", "out/deep/c.txt", "outer/d.pt"]),
        (["lr[1]"], ["lr[1]/e"]),
        (["."], ["lr[1]/e", "out/a.pt", "out/deep/b.pt", "out/deep/c.txt", "outer/d.pt", "top.pt"]),
    ],
)
def test_artifacts_are_files_folders_and_globs_and_never_narrow_what_is_kept(store, artifacts, named):
    main = Node(store, artifacts=artifacts)
    (source := FolderStore(main.source)).write("out/from-yesterday.pt", b"")
    main.files.note_start()
    results = ["lr[1]/e", "out/a.pt", "out/deep/b.pt", "out/deep/c.txt", "outer/d.pt", "top.pt"]
    for name in (*results, "out/__pycache__/x.pt", "env/pyvenv.cfg", "env/x.pt", "runs/one/x.pt"):
        source.write(name, b"")
    source.write("runs/one/run.json", b'{"format": 1, "id": "one", "job": {}}')
    assert sorted(name for name, file in main.files.look().files.items() if file.is_named) == named
    assert main.finish() == [] and kept(store) == results
