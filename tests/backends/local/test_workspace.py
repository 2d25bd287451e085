"""A run on this machine works in a copy of its source, and keeps what it writes there."""

import json
import subprocess

import pytest

from rankyard.runner.api import Job, RankyardError, load_job, open_run, plan, rerun_job, submit, submit_sweep
from rankyard.runner.jobs.source import source_files
from tests.support.jobs import log_text, project
from tests.support.rig import rankyard

WRITES = """
import multiprocessing, tempfile
Path("out").mkdir()
time.sleep(rank / 2)  # The main node's rank ends first.
Path(f"out/model-{rank}.bin").write_text(Path("data/corpus/a.txt").read_text())
Path("result").write_text(str(rank))
Path("same").write_text("x")
Path("wandb").mkdir(), Path("wandb/log").touch(), Path(tempfile.gettempdir(), "temporary").touch()
assert os.listdir(os.environ["RANKYARD_SCRATCH"]) == ["temporary"]
multiprocessing.Manager().shutdown()  # Its socket is in TMPDIR.
"""
APPENDS = """
with open("rows", "a") as rows:
    print(sys.argv[1:], os.environ.get("WORD"), os.environ["WORLD_SIZE"], Path("data/a.txt").read_text(), file=rows)
"""


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_what_a_program_writes_is_kept_and_the_users_folder_is_left_alone(tmp_path):
    file = project(tmp_path / "p", WRITES, nodes=2, artifacts=["uot"], mounts={"data/corpus": "../corpus"})
    write(tmp_path / "corpus/a.txt", "rows")
    done = rankyard("run", "-f", file, "--exclude", "wandb", "--json", "-o", tmp_path / "run")

    assert done.returncode == 0, done.stderr
    kept = {
        name for name in open_run(tmp_path / "run").store.list() if not name.startswith(("rankyard-", "logs", "att"))
    }
    assert kept == {"run.json", "out/model-0.bin", "out/model-1.bin", "result", "result.node-1", "same"}
    assert [(tmp_path / "run" / name).read_text() for name in ("out/model-1.bin", "result")] == ["rows", "0"]
    assert sorted(path.name for path in (tmp_path / "p").iterdir()) == ["p.py", "train.yaml"]
    unmatched, clash = json.loads(done.stdout)["warnings"]
    assert "no new file that matches the artifact uot." in unmatched and "Several nodes wrote result, with" in clash


def test_a_write_below_a_mount_is_kept_and_never_reaches_the_original(tmp_path):
    program = """
for name in ("data/seen", "data/new", "data/skip.log", "config"):
    with open(name, "a") as file:
        file.write("+run")
"""
    for name in ("corpus/seen", "corpus/unseen", "config.txt"):
        write(tmp_path / name, "mine")
    mounts = {"data": "../corpus", "config": "../config.txt"}
    job = load_job(project(tmp_path / "p", program, mounts=mounts, exclude=["*.log"], nodes=2))
    status = submit(job, output=tmp_path / "run").wait()

    assert status.state == "succeeded", status.reason
    assert {path.name: path.read_text() for path in (tmp_path / "corpus").iterdir()} == {
        "seen": "mine",
        "unseen": "mine",
    }
    assert (tmp_path / "config.txt").read_text() == "mine" and (tmp_path / "run/config").read_text() == "mine+run"
    assert {path.name: path.read_text() for path in (tmp_path / "run/data").iterdir()} == {
        "seen": "mine+run",
        "new": "+run",
    }
    assert "wrote below a mount: config, data/new" in status.warnings[0]


def test_a_file_that_was_left_out_is_named_with_the_line_that_brings_it(tmp_path):
    job = load_job(project(tmp_path, "open('data/plays/train.bin'), open('data/plays/val.bin')"))
    for name in ("data/plays/train.bin", "data/plays/val.bin", "data/plays/prepare.py", "weights.bin"):
        write(tmp_path / name)
    write(tmp_path / ".gitignore", "*.bin")

    assert plan(job).notices == []
    (notice,) = plan(job.replace(command=["p", "--init=./weights.bin"])).notices
    assert notice.endswith('mounts: {"weights.bin": "weights.bin"}')
    reason = submit(job, output=tmp_path / "runs/first").wait().reason
    assert 'mounts: {"data/plays": "data/plays"}' in reason
    mended = job.replace(mounts={"data/plays": str(tmp_path / "data/plays")})
    assert submit(mended, output=tmp_path / "runs/second").wait().state == "succeeded"


@pytest.mark.slow
def test_resuming_needs_no_checkpoint_and_takes_the_runs_settings_with_todays_code(tmp_path):
    project(tmp_path / "p", APPENDS)
    write(tmp_path / "data/a.txt", "data")
    flags = ["--env", "WORD=one", "--mount", "data=../data", "--attempts", "1", "-o", "../first"]
    assert rankyard("run", *flags, "--", "python3", "p.py", "x", cwd=tmp_path / "p").returncode == 0
    project(tmp_path / "p", APPENDS + "Path('edited').touch()")

    done = rankyard("run", "--resume", "first", "--env", "WORD=two", "-o", "second", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert (tmp_path / "second/rows").read_text() == "['x'] one 1 data\n['x'] two 1 data\n"
    assert (tmp_path / "second/edited").exists() and open_run(tmp_path / "second").record.job["attempts"] == 1


def test_a_file_that_changed_in_the_run_and_in_the_source_is_not_resumed(tmp_path):
    job = load_job(project(tmp_path / "p", "Path('state.json').write_text('later')"))
    write(tmp_path / "p/state.json", "first")
    (run := submit(job, output=tmp_path / "run")).wait()
    assert plan(job, resume=run).notices == []
    write(tmp_path / "p/state.json", "edited")
    with pytest.raises(RankyardError, match=r"wrote state\.json, and your source folder has a version"):
        plan(job, resume=run)
    assert plan(job.replace(exclude=["state.json"]), resume=run).notices == []


@pytest.mark.slow
def test_a_retry_finds_its_files_at_the_same_paths_unless_it_asks_for_an_unused_folder(tmp_path):
    program = """
    Path("out").mkdir()
    Path("out/paths").write_text(os.getcwd() + str(run_dir))
    if attempt == 1: raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    """
    job = load_job(project(tmp_path / "p", program))
    assert "pass --restore checkpoint" in submit(job, output=tmp_path / "all").wait().reason
    run = submit(job.replace(restore="checkpoint"), output=tmp_path / "checkpoint")
    assert run.wait().state == "succeeded" and not run.store.list("rankyard-earlier/"), "both attempts wrote the same"


@pytest.mark.slow
def test_an_input_may_be_in_another_run_which_is_waited_for(tmp_path):
    first = submit(
        load_job(project(tmp_path / "a", "time.sleep(2); Path('model').write_text('made')")), output=tmp_path / "1"
    )
    for number, source in enumerate((f"{first.id}/model", "last/copy")):
        file = project(
            tmp_path / "b", "Path('copy').write_text(Path('base/model').read_text())", mounts={"base/model": source}
        )
        run = submit(load_job(file), output=tmp_path / f"later-{number}")
        assert run.wait().state == "succeeded" and run.read("copy") == b"made", log_text(run)


@pytest.mark.slow
def test_trials_that_run_at_once_never_meet(tmp_path):
    program = """
    if not (state := Path("out/checkpoint-1/trainer_state.json")).exists():
        state.parent.mkdir(parents=True)
        state.write_text(json.dumps({"global_step": 1, "log_history": [{"step": 1, "eval_loss": float(sys.argv[1])}]}))
    """
    job = load_job(project(tmp_path / "p", program, command=["python3", "p.py", "$(RATE)"]))
    sweep = submit_sweep(job, {"RATE": [3, 2, 1]}, rank_by="eval_loss:min", at_once=2, output=tmp_path / "sweep")
    write(tmp_path / "p/out/notes.md", "mine")
    assert sweep.wait(120).state == "succeeded"
    assert [trial.metric().value for trial in sweep.trials()] == [3, 2, 1]
    assert [path.name for path in (tmp_path / "p/out").iterdir()] == ["notes.md"]


@pytest.mark.slow
def test_a_trackers_heartbeat_does_not_hide_a_stall(tmp_path):
    program = "for beat in range(600):\n    Path('heartbeat').write_text(str(beat))\n    time.sleep(0.1)"
    job = load_job(project(tmp_path / "p", program, stall_timeout=4, attempts=1))
    assert submit(job, output=tmp_path / "out").wait(45).failure.kind == "stall"


def test_large_files_that_the_job_does_not_name_are_announced_at_once(tmp_path):
    program = "Path('shards').touch(); os.truncate('shards', 1 << 30); time.sleep(1); os.remove('shards')"
    run = submit(load_job(project(tmp_path / "p", program)), output=tmp_path / "out")
    assert run.wait().state == "succeeded" and 'exclude: ["./shards"]' in log_text(run)


def test_a_rerun_tells_a_changed_input_by_its_content(tmp_path, capsys):
    for name in ("a", "b"):
        write(tmp_path / "data" / name, name)
    (run := submit(Job(command=["true"], inputs={"data": str(tmp_path / "data")}), output=tmp_path / "out")).wait()
    write(tmp_path / "data/a", "a")
    rerun_job(run)
    assert "has changed" not in capsys.readouterr().err
    (tmp_path / "data/b").unlink()
    rerun_job(run)
    assert "data has changed since run" in capsys.readouterr().err


def test_what_git_tracks_travels_although_gitignore_matches_it(tmp_path):
    tracked = ["config.json", "build/lib/kept.py", "secret/notes.json", ".env"]
    for name in (*tracked, "other.json", "build/lib/other.py"):
        write(tmp_path / name)
    write(tmp_path / ".gitignore", "*.json\nbuild/\n.env")
    write(tmp_path / ".rankyardignore", "secret")
    for command in (["init", "-q"], ["add", "-f", *tracked]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    assert sorted(source_files(tmp_path).files) == [".gitignore", ".rankyardignore", "build/lib/kept.py", "config.json"]


def test_resuming_trainer_on_another_number_of_ranks_gets_a_warning(tmp_path):
    program = "(at := Path('out/checkpoint-3')).mkdir(parents=True); (at / 'trainer_state.json').write_text('{}')"
    job = load_job(project(tmp_path / "p", program, nodes=1))
    (run := submit(job, output=tmp_path / "first")).wait()

    assert plan(job, resume=run).notices == []
    (notice,) = plan(job.replace(nodes=2), resume=run).notices
    assert "had 1 rank(s), and this one has 2" in notice


def test_a_retry_that_starts_from_nothing_says_so(tmp_path):
    program = "if attempt == 1: raise RuntimeError('CUDA error: uncorrectable ECC error encountered')"
    status = submit(load_job(project(tmp_path / "p", program)), output=tmp_path / "out").wait()
    assert status.state == "succeeded"
    assert status.warnings == ["Attempt 2 started from nothing, as no earlier one stored a whole checkpoint."]


def test_what_a_rehearsal_left_in_an_artifact_folder_does_not_travel(tmp_path):
    (tmp_path / "out/checkpoint-9").mkdir(parents=True)
    for name in ("out/checkpoint-9/trainer_state.json", "config.json"):
        (tmp_path / name).touch()
    found = source_files(tmp_path, ["out", "*.json"])
    assert (list(found.files), found.folders, found.old_artifacts) == (["config.json"], ["out"], {"out": 1})
