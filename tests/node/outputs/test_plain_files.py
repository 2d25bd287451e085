"""Files in no recognised checkpoint: what is kept, in which order, and what comes back."""

import io
import os
import shutil
import subprocess
import sys
import threading
import time
import zipfile

import pytest

from rankyard.runner.api import RankyardError
from rankyard.runner.contract.job.spec import Input
from rankyard.runner.contract.run.index import last_to_save, read_index
from rankyard.runner.contract.storage.stores import FolderStore
from rankyard.runner.node.outputs import plain_files
from rankyard.runner.node.outputs.outside import files_outside
from rankyard.runner.node.outputs.warnings import settle_files
from tests.node.nodes import Node, RecordingStore, kept, steps


@pytest.fixture
def store(tmp_path):
    return RecordingStore(tmp_path / "store")


def write(node, name, content, mode="wb"):
    """In its source folder, and in place."""
    (path := node.source / name).parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return node


def files_of(node):
    paths = sorted(path for path in node.source.rglob("*") if path.is_file())
    return {path.relative_to(node.source).as_posix(): path.read_bytes() for path in paths}


def retried(store, attempt=2, **settings):
    (node := Node(store, attempt=attempt, **settings)).restore()
    return node


def cluster(store, size, attempt=1):
    main = retried(store, attempt, nodes=size)
    return [main, *(retried(store, attempt, index=index, main=main, nodes=size) for index in range(1, size))]


def weights(step):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("data.pkl"), bytes([step]) * 9000)
    return buffer.getvalue()


@pytest.fixture
def holding():
    """Has another process hold a file open for writing."""
    processes = []

    def hold(path):
        program = "import sys; file = open(sys.argv[1], 'ab'); print(flush=True); input()"
        processes.append(subprocess.Popen([sys.executable, "-c", program, path], stdin=-1, stdout=-1))
        processes[-1].stdout.readline()
        return lambda: processes.pop().communicate(b"\n")

    yield hold
    for process in processes:
        process.communicate(b"\n")


def test_all_is_kept_but_for_caches_dumps_keys_what_was_mounted_and_what_is_excluded(store, tmp_path):
    FolderStore(tmp_path / "corpus").write("huge", b"")
    inputs = {"./data/corpus": Input(str(tmp_path / "corpus"))}
    main = Node(store, exclude=["wandb", "*.log", "./raw"], inputs=inputs)
    results = ["core", "last.tmp", "model.pt", "out/raw/x", "out/wandb.txt"]
    others = ["out/wandb/x", "deep/a.log", "raw/x", ".cache/x", "hub/models--a--b/x", "tool/CACHEDIR.TAG", ".env"]
    main.restore()
    for name in (*results, *others):
        write(main, name, "x")
    write(main, "core.123", b"\x7fELF" + bytes(12) + b"\x04\x00")
    (main.source / "elsewhere").symlink_to(tmp_path)
    (main.place / "scratch/x").touch()
    assert main.finish() == [] and kept(store) == results
    assert main.warnings == ["Not kept, as key files never travel: .env."]


def test_files_come_back_with_their_times_modes_and_links_and_are_not_sent_again(store):
    main = write(write(Node(store), "run.sh", "true"), "logs/7/events", "e")
    (main.source / "run.sh").chmod(0o750)
    os.utime(main.source / "run.sh", (1e9, 1e9))
    (main.source / "logs/latest").symlink_to("7")
    main.finish(succeeded=False)
    store.stored.clear()

    retry = retried(store)
    status = (retry.source / "run.sh").stat()
    assert (status.st_mode & 0o777, status.st_mtime) == (0o750, 1e9)
    assert os.readlink(retry.source / "logs/latest") == "7" and (retry.source / "logs/latest/events").is_file()
    assert retry.finish() == [] and store.stored == []


def test_renames_and_deletions_are_followed_but_no_deletion_after_a_failure(store):
    main = write(write(write(Node(store), "a", "1"), "b", "2"), "c", "3").upload()
    (main.source / "a").rename(main.source / "renamed")
    assert kept(main.upload().upload().store) == ["b", "c", "renamed"]
    (main.source / "b").unlink()
    (main.source / "c").rename(main.source / "d")
    main.finish(succeeded=False)
    assert kept(store) == ["b", "d", "renamed"]

    retry = retried(store)
    (retry.source / "b").unlink()
    retry.finish()
    assert kept(store) == list(files_of(retried(store, 3))) == ["d", "renamed"]


def test_the_old_model_stays_until_the_new_one_is_stored(store, holding):
    main = write(Node(store), "model-1.pt", weights(1)).upload()
    (main.source / "model-1.pt").unlink()
    main.uploader.plain.interval = 15
    close = holding(write(main, "model-2.pt", weights(2)).source / "model-2.pt")
    for expected in (["model-1.pt"], ["model-1.pt"], None, ["model-2.pt"]):
        if expected is None:
            close()
            continue
        main.uploader.plain.send(lambda *_: True)
        main.uploader.plain.follow_deletions()
        assert kept(store) == expected


def test_a_program_that_empties_its_folder_at_start_up_cannot_lose_the_newest_checkpoint(store):
    write(write(Node(store), "checkpoints/step-5/DONE", ""), "checkpoints/notes", "x").upload()
    retry = retried(store)
    shutil.rmtree(retry.source / "checkpoints")
    retry.upload().upload().finish()
    assert steps(store) == [5] and store.read("checkpoints/step-5/DONE") == b"" and not store.read("checkpoints/notes")


def test_a_kill_between_any_two_writes_to_the_store_loses_no_row_and_no_data(store, tmp_path):
    main, moments = Node(store), []
    store.fence = lambda: moments.append(shutil.copytree(store.folder, tmp_path / f"{len(moments)}/store"))
    store.folder.mkdir()
    lock, put = threading.Lock(), store.put

    def put_one_at_a_time(*arguments):
        with lock:
            put(*arguments)

    store.put = put_one_at_a_time
    for step in (1, 2, 3):
        write(write(main, "out/log", f"{step}\n", "ab"), "out/ckpt.pt", weights(step))
        write(write(main, f"part-{step}/data", "x"), f"part-{step}/done", "").upload()
    assert len(moments) > 12
    for moment in moments:
        found = files_of(retried(RecordingStore(moment)))
        step = next((step for step in (1, 2, 3) if found.get("out/ckpt.pt") == weights(step)), 0)
        assert ("out/ckpt.pt" in found) == bool(step) and found.get("out/log", b"").count(b"\n") >= step
        assert all(name.replace("done", "data") in found for name in found)


def test_done_waits_for_large_data_which_holds_up_no_checkpoint(store, monkeypatch):
    monkeypatch.setattr(plain_files, "_SMALL_BYTES", 10)
    main = write(write(Node(store), "data.bin", bytes(11)), "done", "").write("checkpoints/step-1/DONE")
    main.uploader.upload()
    assert steps(store) == [1] and "done" in kept(store) and files_of(retried(store)) == {}
    shutil.rmtree(store.folder / "rankyard-index")
    main.uploader.upload_large()
    assert read_index(store).files.keys() == {"data.bin", "done"}


def test_an_open_log_is_stored_in_whole_lines_and_an_open_model_is_not(store, holding):
    main = write(Node(store), "model.pkl", bytes(9000)).upload()
    main.uploader.plain.interval = 15
    holding(write(main, "log", "1\n2\nthr").source / "log")
    holding(write(main, "model.pkl", b"\1" + bytes(9500)).source / "model.pkl")
    main.uploader.plain.send(lambda *_: True)
    assert (store.read("log"), store.read("model.pkl")) == (b"1\n2\n", bytes(9000))
    assert main.finish() == [] and store.read("log") == b"1\n2\nthr"


@pytest.mark.parametrize("whole", [weights(1), bytes(9000)], ids=["torch", "pickle"])
@pytest.mark.parametrize("length", [0, 5000])
def test_a_save_that_is_cut_short_does_not_replace_the_last(store, whole, length):
    main = write(Node(store), "ckpt", whole).upload()
    assert write(main, "ckpt", whole[:length]).finish(succeeded=False) == []
    assert files_of(retried(store)) == {"ckpt": whole} and store.read("ckpt.unfinished") == whole[:length]
    assert "stopped as it wrote ckpt" in main.warnings[0]


def test_one_name_from_several_nodes_is_the_main_nodes_and_each_gets_its_own_back(store):
    nodes = cluster(store, 3)
    for node, line in zip(nodes, ("main\n", "other\n", "main\n"), strict=True):
        write(write(node, "log", line), "config", "same")
    assert [node.finish(succeeded=False) for node in reversed(nodes)] == [[], [], []]
    (warning,) = settle_files(nodes[0].spec, store)
    assert kept(store) == ["config", "log", "log.node-1"] and "kept as log.node-1." in warning

    for node in reversed(cluster(store, 2, attempt=2)):
        write(node, "log", "more\n", "ab").finish()
    assert (store.read("log"), store.read("log.node-1")) == (b"main\nmore\n", b"other\nmore\n")


def test_only_the_owner_deletes_and_the_files_of_nodes_that_left_are_named(store):
    for index, node in enumerate(cluster(store, 4)):
        write(node, f"part-{index}", "x").finish(succeeded=False)
    main, child = cluster(store, 2, attempt=2)
    assert len(files_of(main)) == len(files_of(child)) == 4
    for node, name in ((child, "part-0"), (child, "part-2"), (main, "part-3")):
        (node.source / name).unlink()
    write(main, "part-1", "rewritten by the main node")
    assert main.finish() == child.finish() == []
    assert kept(store) == ["part-0", "part-1", "part-2"] and store.read("part-1") == b"rewritten by the main node"
    (warning,) = settle_files(main.spec, store)
    assert "nodes that have left wrote them: part-2." in warning


def test_a_child_that_has_lost_the_main_node_does_not_overwrite_its_files(store):
    write(Node(store), "log", "main").upload()
    write(write(Node(store, 1), "log", "child"), "own", "x").finish(succeeded=False)
    assert kept(store) == ["log", "log.node-1", "own"] and store.read("log") == b"main"


def test_with_only_the_checkpoint_back_nothing_is_overwritten_unseen(store):
    write(Node(store), "rows", "1\n2\n").write("checkpoints/step-2/DONE").upload()
    retry = retried(store, restores_files=False)
    assert files_of(retry) == {} and (retry.folder / "checkpoints/step-2/DONE").exists()
    write(retry, "rows", "3\n").finish()
    assert (store.read("rows"), store.read("rankyard-earlier/attempt-1/rows")) == (b"3\n", b"1\n2\n")


def test_a_file_that_no_index_lists_never_comes_back(store):
    write(Node(store), "rows", "1").upload()
    store.write("notes-of-the-user", b"mine")
    assert list(files_of(retried(store))) == ["rows"]


def test_an_elastic_member_keeps_its_caches_and_fetches_only_what_differs(store):
    main, child = cluster(store, 2)
    write(write(write(main, "mine", "1"), ".cache/x", "warm"), "checkpoints/step-1/DONE", "").finish(succeeded=False)
    write(child, "theirs", "2").finish(succeeded=False)
    write(write(main, "checkpoints/step-2/half", "x"), "mine", "never stored")
    fetched, get = [], store.get
    store.get = lambda name, path: (fetched.append(name), get(name, path))
    again = retried(store, place=main.place)
    assert files_of(again) == {".cache/x": b"warm", "checkpoints/step-1/DONE": b"", "mine": b"1", "theirs": b"2"}
    assert sorted(fetched) == ["mine", "theirs"]


def test_a_resumed_run_stands_alone_and_the_old_results_are_not_its_own(store, tmp_path):
    old = Node(store).write("summary.json", "model/config", "model/weights")
    write(old, "out/log", "1\n").finish()

    def resumed(name, earlier, attempt=1):
        return retried(RecordingStore(tmp_path / name / "store"), attempt, resume=Input(earlier.address))

    second = resumed("second", store)
    assert (second.folder / "model/weights").exists() and not (second.folder / "summary.json").exists()
    second.finish(succeeded=False)
    assert second.store.read("out/log") == b"1\n" and not second.store.list("model/")
    shutil.rmtree(store.folder)

    third = resumed("third", second.store)
    (third.folder / "model/weights").write_text("better")
    assert third.finish() == [] and kept(third.store) == ["model/config", "model/weights", "out/log"]


def test_files_that_cannot_fit_are_refused_before_they_are_fetched(store, monkeypatch):
    write(Node(store), "big", bytes(2048)).finish()
    usage = shutil.disk_usage("/")._replace(free=1024)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(RankyardError, match="need 2 KiB, but the disk has 1 KiB free"):
        retried(store)


def test_weights_count_as_progress_and_logs_do_not(store):
    write(Node(store), "out/ckpt.pt", weights(1)).finish()
    write(retried(store), "out/log.txt", "again").finish()
    assert last_to_save(store) == 1


def test_a_model_outside_the_workspace_is_found_with_the_files_beside_it(tmp_path):
    disk = FolderStore(tmp_path)
    disk.write("opt/ml/model/of-the-image", bytes(2 << 20))
    time.sleep(0.03)
    since = time.time() - 0.01
    for name in ("opt/ml/model/weights", "root/.cache/x", "usr/lib/x.so", "data/raw", "tmp/large"):
        disk.write(name, bytes(1 << 20))
    for name in ("opt/ml/model/config.json", "tmp/lock", "var/small"):
        disk.write(name, b"")
    found = sorted(files_outside(since, ["/data"], tmp_path))
    assert found == ["outside/opt/ml/model/config.json", "outside/opt/ml/model/weights", "outside/tmp/large"]
