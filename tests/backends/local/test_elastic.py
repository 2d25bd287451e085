"""Elastic runs on this machine."""

import contextlib
import json
import signal

import psutil
import pytest

from rankyard.runner.api import RankyardError, Target, load_job, plan, submit
from rankyard.runner.contract.run.checkpoints import newest_step
from tests.support.elastic import (
    COUNTING,
    assert_no_step_was_lost,
    assert_trained_as,
    printed,
    trainer_jobs,
    training_on,
    working_on,
)
from tests.support.jobs import log_text, marked_processes, project
from tests.support.nano import survives_a_lost_host_and_a_resize
from tests.support.rig import rankyard


def signal_nodes(mark, members, number):
    """Each one's launcher and all below it, as when its host goes."""
    flags = {f"--job={member.job}" for member in members}
    roots = [each for each in marked_processes(mark) if flags & set(each.cmdline())]
    assert len(roots) == len(members)
    everything = [each for root in roots for each in (root, *root.children(recursive=True))]
    for sent in (signal.SIGSTOP, number):
        for process in everything:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(sent)


def counting(folder, target=None, **job):
    return submit(load_job(project(folder / "source", COUNTING, **job)), target, output=folder / "run")


@pytest.mark.slow
def test_a_script_with_one_checkpoint_file_and_a_log_survives_a_lost_host_and_a_resize(tmp_path, mark):
    def lose(run, member):
        signal_nodes(mark, [member], signal.SIGKILL)

    survives_a_lost_host_and_a_resize(tmp_path, Target(), lose, [3, 2, 1])


@pytest.mark.slow
def test_training_shrinks_grows_loses_its_main_node_and_then_all_and_keeps_every_loss(tmp_path, mark):
    job, expected = trainer_jobs(tmp_path, Target())
    run = submit(job.replace(nodes="2-3"), output=tmp_path / "run")
    three = training_on(run, 3)
    run.resize(2)
    two = training_on(run, 2, three.generation)
    assert rankyard("resize", run.id, "--nodes=4").returncode == 0
    four = training_on(run, 4, two.generation)
    assert f"is running on 4 node(s) in attempt {four.generation}" in rankyard("status", run.id).stdout
    signal_nodes(mark, four.roster[:1], signal.SIGKILL)
    run.resize(3)
    survivors = training_on(run, 3, four.generation)
    signal_nodes(mark, survivors.roster, signal.SIGKILL)
    run.resize(2)

    assert_trained_as(run, expected)
    assert_no_step_was_lost(run, three.generation)
    assert_no_step_was_lost(run, two.generation)
    assert {each.job for each in two.roster} <= {each.job for each in three.roster} & {each.job for each in four.roster}
    assert len({each.job for each in four.roster[1:]} & {each.job for each in survivors.roster}) >= 2
    assert all(attempt.ended for attempt in run.attempts())
    (facts,) = json.loads(rankyard("report", run.id, "--json", f"--output={tmp_path}/page.html").stdout)["runs"]
    assert [each["nodes"] for each in facts["sizes"] if each["nodes"]] == [each.nodes for each in run.attempts()]
    assert "Nodes by " in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_a_notice_gives_time_to_save_and_exit_0_is_not_taken_for_the_end(tmp_path, mark):
    run = counting(tmp_path, nodes="1-1", environment={"LAST_ATTEMPT": "2"})
    first = working_on(run, 1)
    (host := tmp_path / f"run/.rankyard/hosts/{first.roster[0].job}").mkdir(parents=True)
    (host / "notice").touch()
    status = run.wait(120)
    assert (status.state, status.attempt, status.warnings) == ("succeeded", 2, [])
    saved = printed(run, 1, "saved")[0].split()[1]
    assert printed(run, 2, "counting") == [f"counting from {saved} on 1"]
    assert run.attempts()[0].failure.kind == "notice"


@pytest.mark.slow
def test_a_main_node_that_wakes_after_the_others_went_on_writes_nothing_and_joins_again(tmp_path, mark):
    run = counting(tmp_path, nodes="1-2")
    first = working_on(run, 2)
    signal_nodes(mark, first.roster[:1], signal.SIGSTOP)
    alone = working_on(run, 1, first.generation)
    record = run.read(f"attempts/{first.generation}.json")
    signal_nodes(mark, first.roster[:1], signal.SIGCONT)
    working_on(run, 2, alone.generation)
    assert run.read(f"attempts/{first.generation}.json") == record
    assert newest_step(run.store) == int(printed(run, alone.generation, "saved")[0].split()[1])
    assert "The run has gone on without this node" in log_text(run)
    run.cancel()
    assert run.wait(120).state == "cancelled"


@pytest.mark.slow
def test_a_failing_program_ends_the_run_at_once_and_it_continues_in_its_own_folder(tmp_path, mark):
    program = COUNTING + "time.sleep(rank); sys.exit(7 if rank and attempt == 1 else 0)"
    file = project(tmp_path / "source", program, nodes="2-2", environment={"LAST_ATTEMPT": "1"})
    done = rankyard("run", "-f", file, "--output", tmp_path / "run", "--json")
    assert (done.returncode, json.loads(done.stdout)["attempt"]) == (7, 1), done.stderr
    again = rankyard("run", "-f", file, "--output", tmp_path / "run", "--resume", tmp_path / "run", "--nodes=1-2")
    assert again.returncode == 0 and "succeeded in attempt 2" in again.stderr, again.stderr
    assert "counting from 1 on 2" in again.stdout


@pytest.mark.slow
def test_the_timeout_counts_the_whole_run(tmp_path, mark):
    status = counting(tmp_path, nodes="1-2", timeout=5).wait(120)
    assert (status.state, status.failure.kind) == ("failed", "timeout")


def test_in_docker_it_grows_too(tmp_path, cpu_image):
    run = counting(tmp_path, Target("docker"), nodes="1-2", image=cpu_image, environment={"LAST_ATTEMPT": "9"})
    first = working_on(run, 2)
    with pytest.raises(RankyardError, match="can have 1 to 8"):
        run.resize(9)
    run.resize(3)
    working_on(run, 3, first.generation)
    run.cancel()
    assert run.wait(180).state == "cancelled"


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"nodes": "8-2"}, "the smaller comes first"),
        ({"nodes": "2:4"}, "Write 2-4"),
        ({"nodes": "0-2"}, "min_nodes is '0'"),
        ({"nodes": "2-200"}, "at most 128"),
        ({"nodes": "2-4", "min_nodes": 3}, "Keep one"),
        ({"nodes": "3-4", "parameter_servers": 1}, "parameter servers hold their state"),
        ({"nodes": "2-4", "command": ["torchrun", "--nnodes=2:4", "p.py"]}, "torchrun has --nnodes 2:4"),
        ({"nodes": "2-4", "command": ["accelerate", "launch", "--num_processes=4", "p.py"]}, "--num-processes 4"),
    ],
)
def test_what_cannot_change_its_size_is_refused(tmp_path, job, message):
    with pytest.raises(RankyardError, match=message):
        plan(load_job(project(tmp_path, "", **job)))


def test_a_range_and_a_list_fill_new_fields_and_are_replaced_whole(tmp_path):
    job = load_job(project(tmp_path, "", nodes="2 - 8", pool=["a", "b", "c"]))
    assert (job.min_nodes, job.nodes, job.pool, job.fallback) == (2, 8, "a", ["b", "c"])
    assert job.replace(name="kept").min_nodes == 2 and job.replace(pool="c, a").fallback == ["a"]
    fixed = job.replace(nodes=4, pool="b")
    assert (fixed.min_nodes, fixed.fallback, job.replace(pool="a,").fallback) == (None, None, [])
