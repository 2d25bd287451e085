"""The launcher on this machine, under a real mpirun."""

import gzip
import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from rankyard.runner.api import RankyardError, StillWaiting, load_job, open_run, submit
from tests.support.jobs import RANKYARD, log_text, project, read_until, start
from tests.support.needs import in_new_network
from tests.support.rig import rankyard, wait_until

AWKWARD = ["a b", "$X", ";", "", '"', "*", "--help", "é\n", "x" * 9000]
SAVES_ON_SIGTERM = """
def save(*_):
    time.sleep(2)  # Longer than mpirun would allow.
    (run_dir / f"saved-{rank}").touch()
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("ready", rank)
time.sleep(300)
"""


def test_every_rank_gets_the_contract_and_its_files_are_kept(tmp_path):
    folder = tmp_path / "my project"
    program = """
    from mpi4py import MPI
    inputs = {name: os.environ[f"RANKYARD_INPUT_{name}"] for name in ("ONE", "MY_FOLDER", "SOME")}
    (run_dir / f"{rank}.json").write_text(json.dumps({
        "sum": MPI.COMM_WORLD.allreduce(rank), "arguments": sys.argv[1:], "environment": dict(os.environ),
        "one": Path(inputs["ONE"]).read_text(), "folder": sorted(os.listdir(inputs["MY_FOLDER"])),
        "some": os.listdir(inputs["SOME"]), "cwd": os.getcwd(),
    }))
    (run_dir / "run.json").write_text("mine")
    """
    inputs = {"one": "data/a.txt", "my-folder": "data", "some": "data/*.csv"}
    job = {"command": ["python3", "p.py", *AWKWARD], "environment": {"EMPTY": "", "X": "$HOME"}, "inputs": inputs}
    file = project(folder, program, nodes=3, ranks_per_node=2, **job)
    (folder / "data").mkdir()
    (folder / "data/a.txt").write_text("text")
    (folder / "data/b.csv").touch()

    done = rankyard("run", "-f", file, "--output", tmp_path / "out", "--json", cwd="/", env={"PATH": "/usr/bin:/bin"})

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["state"] == "succeeded"
    ranks = [json.loads((tmp_path / f"out/{rank}.json").read_text()) for rank in range(6)]
    for rank, seen in enumerate(ranks):
        variables = seen.pop("environment")
        assert seen == {
            "sum": 15,
            "arguments": AWKWARD,
            "cwd": str(tmp_path / f"out/.rankyard/scratch/node-{rank // 2}/source"),
            "one": "text",
            "folder": ["a.txt", "b.csv"],
            "some": ["b.csv"],
        }
        names = ("RANK", "OMPI_COMM_WORLD_RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "WORLD_SIZE")
        assert [int(variables[name]) for name in names] == [rank, rank, rank % 2, rank % 2, 6]
        assert (variables["RANKYARD_NODE"], variables["EMPTY"], variables["X"]) == (str(rank // 2), "", "$HOME")
    assert open_run(tmp_path / "out").record.nodes == 3
    assert (tmp_path / "out/program/run.json").read_text() == "mine"
    assert not (tmp_path / "out/.rankyard").exists()


@pytest.mark.slow
def test_a_failed_rank_fails_the_job_once_and_shows_its_own_lines(tmp_path):
    program = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    (run_dir / f"from-{rank}").touch()
    dist.barrier()
    if rank == 2:
        print("the real cause")
        dist.destroy_process_group()
        time.sleep(1.5)  # The others fail first, and only because of this rank.
        sys.exit(3)
    dist.all_reduce(torch.ones(1))
    """
    done = rankyard("run", "-f", project(tmp_path, program, nodes=3), "-o", tmp_path / "out")

    assert done.returncode == 3
    assert "Rank 2 on node 2 exited with code 3" in done.stderr
    assert "  | the real cause" in done.stderr and "Traceback" not in done.stderr
    assert len(open_run(tmp_path / "out").attempts()) == 1
    assert len(list((tmp_path / "out").glob("from-*"))) == 3


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"command": ["no-such-program"]}, "Cannot run no-such-program"),
        ({"command": ["train.py"]}, "write: python3 train.py"),
        ({"command": ["python3", "-c", "from mpi4py import MPI; MPI.COMM_WORLD.Abort(4)"]}, "MPI_ABORT"),
        ({"command": ["sh", "-c", "kill -SEGV $$"]}, "was killed by SIGSEGV"),
    ],
)
@pytest.mark.slow
def test_other_ways_to_fail_are_explained_and_not_retried(tmp_path, job, expected):
    done = rankyard("run", "-f", project(tmp_path, "", nodes=2, **job), "-o", tmp_path / "out")
    assert done.returncode != 0
    assert expected in done.stdout + done.stderr
    assert len(open_run(tmp_path / "out").attempts()) == 1


def test_ctrl_c_stops_the_run_after_its_ranks_have_saved(tmp_path):
    client = start("run", "-f", project(tmp_path, SAVES_ON_SIGTERM, nodes=2), "-o", tmp_path / "out")
    read_until(client, "ready")
    wait_until(lambda: log_text(open_run(tmp_path / "out")).count("ready") == 2)
    client.send_signal(signal.SIGINT)

    assert client.wait(60) == 130
    assert open_run(tmp_path / "out").status().state == "cancelled"
    assert len(list((tmp_path / "out").glob("saved-*"))) == 2


@pytest.mark.slow
def test_a_timeout_fails_the_run_after_its_ranks_have_saved(tmp_path):
    status = submit(load_job(project(tmp_path, SAVES_ON_SIGTERM, nodes=2, timeout=10)), output=tmp_path / "out").wait()
    assert (status.state, status.failure.kind, status.attempt) == ("failed", "timeout", 1)
    assert len(list((tmp_path / "out").glob("saved-*"))) == 2


@pytest.mark.slow
def test_a_detached_run_is_found_watched_and_cancelled(tmp_path):
    program = "(run_dir / f'early-{rank}').touch()\n" + SAVES_ON_SIGTERM
    run_id = rankyard("run", "-f", project(tmp_path, program, nodes=2, name="away"), "-d", cwd=tmp_path).stdout.strip()
    run = open_run(run_id)
    wait_until(lambda: run.read("early-1") is not None, what="the periodic upload")

    assert json.loads(rankyard("status", "last", "--json").stdout)["state"] == "running"
    assert rankyard("logs", "away", "--rank", 1).stdout == "[node 1 rank 1] ready 1\n"
    waited = rankyard("wait", run_id, "--timeout", "1s")
    assert waited.returncode == 124 and "not cancelled" in waited.stderr
    with pytest.raises(StillWaiting):
        run.wait(timeout=0)
    assert "cancelled" in rankyard("cancel", "away").stdout
    assert rankyard("wait", run_id).returncode == 1
    assert rankyard("cancel", run_id).returncode == 0
    assert json.loads(rankyard("jobs", "--json").stdout)[0]["id"] == run_id
    assert rankyard("download", run_id, "-o", tmp_path / "copy").returncode == 0
    assert (tmp_path / "copy/saved-1").exists()
    assert rankyard("download", run_id, "-o", tmp_path / "part", "--only", "saved-1").returncode == 0
    assert {path.name for path in (tmp_path / "part").glob("[ls]*")} == {"saved-1"}
    assert "no such file or folder" in rankyard("download", run_id, "-o", tmp_path / "part", "--only", "model").stderr


@pytest.mark.parametrize(
    ("job", "given"),
    [
        ({"resources": "cpu=1"}, "1 PASSIVE 2000"),
        ({"environment": {"OMP_NUM_THREADS": 7, "OMP_WAIT_POLICY": "ACTIVE"}}, "7 ACTIVE None"),
    ],
)
@pytest.mark.slow
def test_threads_follow_the_job(tmp_path, job, given):
    program = "print(*map(os.getenv, ['OMP_NUM_THREADS', 'OMP_WAIT_POLICY', 'GOMP_SPINCOUNT']))"
    run = submit(load_job(project(tmp_path, program, **job)), output=tmp_path / "out")
    run.wait()
    assert [line.text for line in run.logs(rank=0)] == [given]


def test_a_folder_that_holds_anything_is_never_overwritten(tmp_path):
    job = load_job(project(tmp_path, "(run_dir / 'result').write_text(os.environ['RANKYARD_RUN_ID'])"))
    first = submit(job, output=tmp_path / "out")
    first.wait()
    with pytest.raises(RankyardError, match=f"holds another run, {first.id}"):
        submit(job, output=tmp_path / "out")
    with pytest.raises(RankyardError, match="not an empty folder"):
        submit(job, output=tmp_path)
    assert first.read("result").decode() == first.id


def test_a_failed_last_upload_fails_the_run_and_keeps_the_files(tmp_path):
    program = f"""
    for name in ("result", "result.file"):  # In the way of the file, and of its other name.
        Path({str(tmp_path / "out")!r}, name).mkdir()
    (run_dir / "result").write_text("precious")
    """
    status = submit(load_job(project(tmp_path, program)), output=tmp_path / "out").wait()
    assert (status.state, status.failure.kind) == ("failed", "upload")
    assert "could not store result." in status.reason
    assert [path.read_text() for path in tmp_path.glob("out/.rankyard/scratch/*/run/result")] == ["precious"]


def test_secrets_come_from_the_environment_and_are_stored_nowhere(tmp_path):
    program = "print('token', os.environ['TOKEN'], len(os.environ['TOKEN'])); sys.exit(1)"
    file = project(tmp_path / "p", program, secrets={"TOKEN": "ssm:/any"})
    assert "Set TOKEN" in rankyard("run", "-f", file, cwd=tmp_path).stderr

    done = rankyard("run", "-f", file, "-o", tmp_path / "out", env={"TOKEN": "hunter2hunter2"})

    assert "token *** 14" in done.stdout
    files = filter(Path.is_file, (tmp_path / "out").rglob("*"))
    stored = [(gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).decode() for path in files]
    assert "hunter2" not in "".join([done.stdout, done.stderr, *stored])


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar_and_no_escape_sequence_of_the_program(tmp_path):
    file = project(tmp_path, r"print('step 3/4 loss 1.5'); print('[bold]x[/bold] \x1b]0;title\x07 \xff')")
    ours, theirs = pty.openpty()
    command = [RANKYARD, "run", "-f", file]
    subprocess.run(command, cwd=tmp_path, stdout=theirs, check=True, env=os.environ | {"TERM": "xterm"}, timeout=120)
    shown = os.read(ours, 1 << 16).decode()
    os.set_blocking(ours, False)
    os.close(theirs)
    while chunk := _read_or_nothing(ours):
        shown += chunk
    assert "━" in shown and "3/4" in shown and "rank 0] step" not in shown
    assert r"[bold]x[/bold] \x1b]0;title\x07" in shown


def _read_or_nothing(terminal):
    try:
        return os.read(terminal, 1 << 16).decode(errors="replace")
    except OSError:
        return ""


@pytest.mark.slow
def test_with_no_network_the_nodes_share_one_mpirun(tmp_path):
    program = "from mpi4py import MPI; print(os.environ['RANKYARD_NODE'], MPI.COMM_WORLD.allreduce(1))"
    offline = [*in_new_network(), "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*offline, RANKYARD, "run", "-f", project(tmp_path, program, nodes=2)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "[node 1 rank 1] 1 2" in done.stdout, done.stdout + done.stderr
