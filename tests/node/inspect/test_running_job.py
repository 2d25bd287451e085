"""One run on this machine, with stand-in GPUs, looked into in every way while it goes on."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from rankyard.runner.api import Job, RankyardError, load_job, submit
from tests.support.commands import rankyard_here
from tests.support.gpus import HOT, TEMPERATURE, USE, NvidiaSmi
from tests.support.jobs import log_text, project
from tests.support.rig import rankyard, wait_until
from tests.support.terminal import Terminal, use_a_shell

pytestmark = pytest.mark.slow

SECRET = "s3cr3t-value"
PROGRAM = """
import ctypes, subprocess, threading
import sitecustomize
print("pid", os.getpid(), "with", sitecustomize.OWNER)

def in_a_thread():
    time.sleep(600)

def counts_steps():
    Path(os.environ["RANKYARD_TIMES"]).write_text('{"data_seconds": 1, "compute_seconds": 9}')
    for step in range(1, 100_000):
        print(f"step {step}/100000 loss 1")
        time.sleep(0.1)

def waits_in_c():
    threading.Thread(target=in_a_thread, daemon=True).start()
    if not os.fork():
        forked()
    sys.exit(ctypes.CDLL(None).sleep(600))

def forked():
    time.sleep(600)

def keeps_the_lock_in_c():
    mutex = ctypes.create_string_buffer(64)
    ctypes.PyDLL(None).pthread_mutex_lock(mutex)
    ctypes.PyDLL(None).pthread_mutex_lock(mutex)

def is_not_python():
    os.execvp("sh", ["sh", "-c", "sleep 600; true", os.environ["TOKEN"]])

[counts_steps, waits_in_c, keeps_the_lock_in_c, is_not_python][rank]()
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inside")
    tool = NvidiaSmi(folder / "bin")
    tool.show({}, {USE: "[N/A]", TEMPERATURE: "[Not Supported]"}, {USE: 0}, {HOT: "Active", "name": "NVIDIA A10G"})
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text("OWNER = 'its own sitecustomize'")
    settings = {"environment": {"PYTHONPATH": str(folder / "site")}, "secrets": {"TOKEN": "ssm:/token"}}
    job = load_job(project(folder / "source", PROGRAM, nodes=2, **settings))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(tool.folder), prepend=os.pathsep)
        for name, value in {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "TOKEN": SECRET, "SHELL": "/bin/bash"}.items():
            patch.setenv(name, value)
        patch.setenv("HOME", str(folder))  # For the shell's history, and so that no one's .bashrc is read.
        run = submit(job, output=folder / "out")

    def is_at_work():
        usage = run.usage()
        is_known = len(usage.nodes) == 2 and usage.progress and usage.progress.seconds_left
        return is_known and log_text(run).count("] pid ") == 4

    try:
        wait_until(is_at_work, 120)
        yield run
    finally:
        run.cancel()
        run.wait(60)


def test_status_shows_the_step_the_time_left_the_silence_and_each_nodes_own_gpus(run):
    text = rankyard_here("status", run.id).stdout
    assert re.search(r"As of \d+s ago: step \d+ of 100,000, about \d+h\w* left, \ds since the last output\.", text)
    rows = [re.split(r"  +", line) for line in text.splitlines()]
    assert rows[-5:] == [
        ["NODE", "GPU", "USE", "MEMORY", "TEMP", "ERRORS"],
        ["0", "0", "97%", "20 GiB of 22.5 GiB", "61 C", "none"],
        ["0", "1", "-", "20 GiB of 22.5 GiB", "-", "none"],
        ["1", "2", "0%", "20 GiB of 22.5 GiB", "61 C", "none"],
        ["1", "3", "97%", "20 GiB of 22.5 GiB", "61 C", "slowed by heat or power"],
    ]


def test_the_readings_agree_with_psutils(run):
    usage = json.loads(rankyard_here("status", run.id, "--json").stdout)["usage"]
    first, disk = usage["nodes"][0], psutil.disk_usage(run.location)
    assert [each["node"] for each in usage["nodes"]] == [0, 1] and usage["is_live"] and usage["waste"] == []
    assert first["disk_total"] == disk.total and first["disk_free"] == pytest.approx(disk.free, abs=8 << 30)
    assert 0 < first["memory"] < first["memory_total"] <= psutil.virtual_memory().total
    assert 0 < first["cpu"] <= 100 and first["received"] >= 0 and first["sent"] >= 0
    assert [(each["rank"], each["compute_seconds"]) for each in first["rank_times"]] == [(0, 9)]


def test_tracebacks_show_every_rank_wherever_it_is_and_end_none(run):
    pids = [int(pid) for pid in re.findall(r"\] pid (\d+) with its own sitecustomize", log_text(run))]
    done = rankyard_here("status", run.id, "--tracebacks")
    blocks = [block for block in done.stdout.split("\n\n") if block.startswith("[node")]
    assert [block.partition("]")[0] for block in blocks] == [f"[node {r // 2} rank {r}" for r in (0, 1, 1, 2, 3)]
    functions = [re.findall(r" in (\w+)$", block, re.MULTILINE) for block in blocks]
    assert functions[0] == ["counts_steps"] and functions[1][:2] == ["waits_in_c", "in_a_thread"]
    assert functions[2] == ["forked", "waits_in_c"] and functions[3] == ["keeps_the_lock_in_c"]
    assert "sh -c 'sleep 600; true' '***'" in blocks[4] and "it is not Python" in blocks[4]
    assert len(pids) == 4 and all(psutil.Process(pid).status() != "zombie" for pid in pids)
    assert run.status().state == "running"


def test_a_shell_in_a_terminal_has_the_environment_of_the_nodes_first_rank(run):
    with Terminal("shell", run.id, "--node", 1) as terminal:
        use_a_shell(terminal, expected_rank=2)


def test_a_command_keeps_its_words_its_input_and_its_exit_code(run):
    words = ["two words", "$HOME", "'\"", "--json", "", "é\n"]
    program = "import json, sys; print(json.dumps([*sys.argv[1:], input()])); sys.exit(3)"
    done = rankyard("shell", run.id, "--", "python3", "-c", program, *words, input="piped\n")
    assert (done.returncode, json.loads(done.stdout)) == (3, [*words, "piped"])
    done = rankyard_here("shell", run.id, "--node", 1, "--json", "--", "printenv", "CUDA_VISIBLE_DEVICES")
    assert json.loads(done.stdout) == {"id": run.id, "node": 1, "exit_code": 0, "output": "2,3\n"}
    assert run.shell(["sh", "-c", "kill -9 $$"]).exit_code == 137
    missing = run.shell(["no-such-program"], capture=True)
    assert missing.exit_code == 127 and "Cannot run 'no-such-program' on the node" in missing.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shell", "RUN", "--node", "2"], "There is no node 2: the run's are 0 to 1."),
        (["shell", "RUN", "--node", "-1"], "There is no node -1"),
        (["shell", "RUN", "--json"], "so it needs one"),
        (["shell", "RUN", "ls"], "A command goes after --"),
        (["shell", "RUN", "--"], "There is no command after --"),
        (["shell", "--", "ls"], "The run comes first"),
        (["status", "RUN", "--watch", "--tracebacks"], "Give one of them"),
    ],
)
def test_a_wrong_command_line_is_explained(run, arguments, message):
    done = rankyard_here(*(run.id if word == "RUN" else word for word in arguments))
    assert done.returncode in (1, 2) and message in done.stderr


def test_another_persons_run_needs_force(run, monkeypatch):
    monkeypatch.setenv("LOGNAME", "someone-else")
    with pytest.raises(RankyardError, match="Add --force to open a shell in it"):
        run.shell(["true"])
    assert run.shell(["true"], force=True).exit_code == 0


def test_no_secret_is_in_any_file_of_the_run_or_of_its_nodes(run):
    private = Path(run.shell(["printenv", "RANKYARD_TIMES"], capture=True).output.strip()).parent
    files = [path for folder in (Path(run.location), private) for path in folder.rglob("*") if path.is_file()]
    assert {"rankyard-usage.json", "shell-1-0"} <= {path.name for path in files}
    assert [path for path in files if path.exists() and SECRET.encode() in path.read_bytes()] == []


def test_watch_redraws_a_terminal_and_prints_objects_to_a_pipe_until_the_run_is_over(run):
    command = [sys.executable, "-c", "from rankyard.runner.cli.main import main; main()", "status", run.id]
    with Terminal("status", run.id, "--watch") as screen, Terminal("status", run.id, "--watch") as left_early:
        piped = subprocess.Popen([*command, "--watch", "--json"], stdout=subprocess.PIPE, text=True)
        first = int(screen.expect(r"step (\d+) of")[1])
        screen.expect(r"\x1b\[1A")  # The cursor goes up.
        wait_until(lambda: int(screen.expect(r"step (\d+) of")[1]) > first)
        left_early.expect("As of")
        left_early.type("\x03")
        assert left_early.exit_code() == 130 and "Traceback" not in left_early.seen
        assert json.loads(piped.stdout.readline())["usage"]["progress"]["total"] == 100_000
        run.cancel()
        screen.expect(f"Run {run.id} cancelled")
        assert screen.exit_code() == 0
    assert json.loads(piped.communicate(timeout=60)[0].splitlines()[-1])["state"] == "cancelled"
    for arguments in (["shell", run.id], ["status", run.id, "--tracebacks"]):
        assert f"Run {run.id} is over, so it has no" in rankyard_here(*arguments).stderr
    assert "As of" not in rankyard_here("status", run.id).stdout


def test_an_elastic_run_under_torchrun_gives_its_workers_stacks_and_a_shell(tmp_path):
    program = "import os, time\ndef in_worker():\n    print('waiting'); time.sleep(600)\nin_worker()"
    (tmp_path / "p.py").write_text(program)
    job = Job(command=["torchrun", "p.py"], source=tmp_path, nodes="1-1", ranks_per_node=2, resources="gpu=0")
    run = submit(job, output=tmp_path / "out")
    try:
        wait_until(lambda: log_text(run).count("waiting") == 2, 120)
        workers = [each for each in run.tracebacks() if "in in_worker" in each.text]
        assert [each.rank for each in workers] == [0, 1] and "p.py" in workers[0].command
        os.kill(workers[1].pid, signal.SIGSTOP)
        (stopped,) = (each for each in run.tracebacks() if each.problem)
        os.kill(workers[1].pid, signal.SIGCONT)
        assert stopped.pid == workers[1].pid and "It may be stopped" in stopped.problem
        assert run.shell(["printenv", "RANKYARD_RUN_ID"], capture=True).output == f"{run.id}\n"
        assert run.usage().is_live
    finally:
        run.cancel()
        run.wait(60)
