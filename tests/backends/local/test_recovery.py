"""Faults on this machine: what is retried, what is resumed, and that nothing stays behind."""

import contextlib
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from rankyard.runner.api import RankyardError, load_job, open_run, submit
from rankyard.runner.contract.run.checkpoints import newest_step
from tests.support.jobs import (
    SHARDED_TRAINING,
    log_text,
    marked_processes,
    project,
    read_until,
    start,
    supervisor,
    undisturbed_weight,
)
from tests.support.rig import rankyard, wait_until

CHECKPOINTS = """
saved = os.environ.get("RANKYARD_CHECKPOINT")
first = int(Path(saved, "state").read_text()) if saved else 0
print("from", first)
for step in (first + 1, first + 2):
    folder = run_dir / "checkpoints" / f"step-{step}"
    folder.mkdir(parents=True)
    (folder / "state").write_text(str(step))
    with open(run_dir / "metrics.jsonl", "a") as metrics:
        print(json.dumps({"step": step}), file=metrics)
    (folder / "DONE").touch()
"""


def steps_in(run):
    return [json.loads(line)["step"] for line in run.read("metrics.jsonl").splitlines()]


@pytest.mark.slow
def test_a_program_survives_a_lost_child_and_then_a_lost_main_node(tmp_path, mark):
    file = project(tmp_path, SHARDED_TRAINING, nodes=2, environment={"STEPS": "20", "HOLD_AT": "7,12,0"})
    run = submit(load_job(file), output=tmp_path / "out")
    for node, step in ((1, 5), (0, 10)):
        wait_until(lambda step=step: newest_step(run.store) == step and steps_in(run)[-1] == step + 2, 120)
        supervisor(mark, node).kill()

    assert run.wait(180).state == "succeeded"
    assert [each.failure and each.failure.kind for each in run.attempts()] == ["lost", "lost", None]
    assert json.loads(run.read("weight-1.json")) == undisturbed_weight(20, 2)
    assert steps_in(run) == list(range(1, 21))


@pytest.mark.slow
def test_a_silent_node_is_blamed_within_a_minute_rather_than_the_rank_that_it_brought_down(tmp_path, mark):
    program = f"""
    print("ready")
    while not Path({str(tmp_path / "go")!r}).exists() or rank:
        time.sleep(0.1)
    raise TimeoutError("the other rank did not answer")
    """
    run = submit(load_job(project(tmp_path, program, nodes=2, attempts=1)), output=tmp_path / "out")
    wait_until(lambda: log_text(run).count("ready") == 2)
    silent = supervisor(mark, 1)
    silent.suspend()
    (tmp_path / "go").touch()
    failure = wait_until(lambda: run.attempts()[0].failure, 60)
    silent.kill()
    assert (failure.kind, failure.node) == ("lost", 1) and "silent" in failure.message


@pytest.mark.slow
def test_a_stall_records_stacks_and_is_retried_until_two_attempts_add_no_checkpoint(tmp_path, mark):
    program = "def stuck_here():\n    time.sleep(300)\nstuck_here()"
    run = submit(load_job(project(tmp_path, program, nodes=2, stall_timeout=3, attempts=5)), output=tmp_path / "out")
    status = run.wait(120)
    assert (status.failure.kind, status.attempt) == ("stall", 2)
    assert "added no checkpoint" in status.reason
    assert any("in stuck_here" in line.text for line in run.logs(rank=1, attempt=1))


@pytest.mark.slow
def test_writing_files_in_silence_is_no_stall(tmp_path):
    program = "for step in range(40):\n    (run_dir / 'progress').write_text(str(step))\n    time.sleep(0.25)"
    assert (
        submit(load_job(project(tmp_path, program, stall_timeout=4)), output=tmp_path / "o").wait().state == "succeeded"
    )


def test_a_gpu_fault_is_retried_for_as_long_as_checkpoints_are_added(tmp_path):
    program = CHECKPOINTS + "if attempt < 4: raise RuntimeError('CUDA error: uncorrectable ECC error encountered')"
    run = submit(load_job(project(tmp_path, program, attempts=4)), output=tmp_path / "out")
    assert run.wait().state == "succeeded"
    assert [each.failure and each.failure.kind for each in run.attempts()] == ["gpu", "gpu", "gpu", None]
    assert steps_in(run) == list(range(1, 9))


@pytest.mark.slow
def test_resuming_passes_over_a_truncated_checkpoint_and_says_so(tmp_path):
    file = project(tmp_path / "p", CHECKPOINTS)
    submit(load_job(file), output=tmp_path / "first").wait()
    (tmp_path / "first/checkpoints/step-2/state").write_text("")

    done = rankyard("run", "-f", file, "--resume", tmp_path / "first", "-o", tmp_path / "second")

    assert "step-2 is damaged" in done.stdout and "from 1" in done.stdout
    assert steps_in(open_run(tmp_path / "second")) == [1, 2, 3]


def test_a_run_continues_in_its_own_folder(tmp_path):
    job = load_job(project(tmp_path / "p", CHECKPOINTS))
    first = submit(job, output=tmp_path / "out")
    first.wait()
    second = submit(job, output=tmp_path / "out", resume=first)
    assert (second.wait().attempt, second.id, steps_in(second)) == (2, first.id, [1, 2, 3, 4])


def test_a_run_that_stored_nothing_is_not_resumed(tmp_path):
    job = load_job(project(tmp_path / "p", ""))
    first = submit(job, output=tmp_path / "out")
    first.wait()
    with pytest.raises(RankyardError, match="no whole checkpoint"):
        submit(job, resume=first)


@pytest.mark.parametrize("victim", ["client", "scheduler", "--node=0", "--node=1", "p.py", "shim.py"])
@pytest.mark.slow
def test_killing_any_part_at_any_moment_leaves_nothing_running_and_a_whole_folder(tmp_path, mark, victim):
    program = "print('begun', flush=True)\n"
    program += "for step in range(3000):\n    (run_dir / 'state').write_text('x' * 9999)\n    time.sleep(0.1)"
    client = start("run", "-f", project(tmp_path, program, nodes=2, attempts=1), "-o", tmp_path / "out")
    read_until(client, "begun")
    time.sleep(random.Random(victim).uniform(0, 2))

    def find():
        for process in marked_processes(mark):
            with contextlib.suppress(psutil.Error):
                words = process.cmdline()
                if "--hostfile" not in words and any(word.endswith(victim) for word in words):
                    return process

    (client if victim == "client" else wait_until(find)).kill()

    assert client.wait(90) != 0
    assert open_run(tmp_path / "out").wait(60).state in ("failed", "cancelled")


@pytest.mark.parametrize("supervisor_is_killed", [False, True])
@pytest.mark.slow
def test_a_process_that_leaves_its_group_or_is_stopped_ends_with_the_run(tmp_path, mark, supervisor_is_killed):
    program = f"""
    import subprocess
    subprocess.run(["setsid", "--fork", "sleep", "300"])
    print("ready")
    while not Path({str(tmp_path / "go")!r}).exists():
        time.sleep(0.1)
    """
    run = submit(load_job(project(tmp_path / "p", program, nodes=2, attempts=1)), output=tmp_path / "out")
    wait_until(lambda: log_text(run).count("ready") == 2)
    daemons = [each for each in marked_processes(mark) if each.name() in ("prted", "orted")]
    for daemon in daemons:
        daemon.suspend()
    supervisor(mark, 1).kill() if supervisor_is_killed else (tmp_path / "go").touch()
    assert run.wait(120).state == ("failed" if supervisor_is_killed else "succeeded")
    assert [each.cmdline() for each in marked_processes(mark) if each.name() in ("sleep", "prted", "orted")] == []


@pytest.mark.slow
def test_sixteen_nodes(tmp_path, mark):
    program = "from mpi4py import MPI; print('sum', MPI.COMM_WORLD.allreduce(rank))"
    run = submit(load_job(project(tmp_path, program, nodes=16)), output=tmp_path / "out")
    assert run.wait(300).state == "succeeded"
    assert {line.node for line in run.logs() if line.text == "sum 120"} == set(range(16))


@pytest.mark.slow
def test_of_several_runs_that_race_for_one_folder_one_wins(tmp_path):
    job = load_job(project(tmp_path / "p", "time.sleep(1)"))

    def attempt(_):
        with contextlib.suppress(RankyardError):
            return submit(job, output=tmp_path / "out")

    with ThreadPoolExecutor(8) as threads:
        (winner,) = filter(None, threads.map(attempt, range(8)))
    assert winner.wait().state == "succeeded"
