"""Chains, sweeps and reruns of a small program, in real processes."""

import io
import json
import os
import shlex
import signal
from pathlib import Path

import pytest

from rankyard.runner.api import (
    RankyardError,
    command_for,
    delete_run,
    load_job,
    open_run,
    open_sweep,
    plan,
    rerun_job,
    submit,
    submit_sweep,
)
from tests.support.commands import rankyard_here
from tests.support.jobs import marked_processes, project, read_until, start
from tests.support.rig import rankyard, wait_until
from tests.support.stored_runs import stored_run

# It waits for the file $GATE, if there is one to wait for.
PROGRAM = """
print("started", flush=True)
began = time.time()
while not Path(os.environ.get("GATE", ".")).exists():
    time.sleep(0.05)
x = float(os.environ.get("X", 0))
if x == 13:
    sys.exit("Unlucky.")
if given := os.environ.get("RANKYARD_INPUT_EARLIER"):
    x += json.loads(Path(given).read_text())["x"]
summary = {"x": x, "score": -((x - 2) ** 2), "began": began, "ended": time.time(), "words": sys.argv[1:]}
(run_dir / "summary.json").write_text(json.dumps(summary | {"hook": os.environ.get("RANKYARD_WEBHOOK")}))
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Makes the job with these variables. The working folder is its source."""
    file = project(tmp_path / "code", PROGRAM)
    monkeypatch.chdir(file.parent)
    return lambda **variables: load_job(file).changed(environment={k: str(v) for k, v in variables.items()})


def summary(run):
    return json.loads(run.read("summary.json"))


def ended(run):
    return run.wait(timeout=120)


@pytest.mark.slow
def test_a_run_waits_for_another_and_reads_what_that_wrote(job, tmp_path):
    first = submit(job(X=1, GATE=tmp_path / "gate"), output=tmp_path / "mine")
    (tmp_path / "mine/notes.md").touch()
    second = submit(job(X=5).changed(inputs={"earlier": f"{first.location}/summary.json"}), after=[first])
    wait_until(lambda: first.id in second.status().reason)
    assert second.status().state == "queued" and not second.attempts()
    with pytest.raises(RankyardError, match="so it is not deleted"):
        delete_run(second)
    (tmp_path / "gate").touch()
    assert ended(second).state == "succeeded"
    assert summary(second)["x"] == 6 and summary(second)["began"] > summary(first)["ended"]

    with pytest.raises(RankyardError, match=f"as run {second.id} needs it"):
        delete_run(first)
    delete_run(first, force=True)
    assert os.listdir(tmp_path / "mine") == ["notes.md"]  # The user wrote it while the run went on.


@pytest.mark.slow
def test_a_failure_or_a_cancel_ends_all_that_come_after_it(job, tmp_path):
    fails, is_cancelled = submit(job(X=13, GATE=tmp_path / "gate")), submit(job(GATE=tmp_path / "never"))
    second = submit(job(), after=[fails.id])
    third, waiting = submit_sweep(job(), {"X": [1, 2]}, after=[second]), submit(job(), after=[is_cancelled])
    last = submit(job(), after=[waiting])
    (tmp_path / "gate").touch()
    waiting.cancel()

    status = ended(third)
    assert (status.state, status.failure.kind) == ("failed", "after") and status.exit_code
    assert f"as {second.id} failed: It did not start, as {fails.id} failed: Rank 0" in status.reason
    assert [ended(run).state for run in (waiting, last)] == ["cancelled", "cancelled"]
    assert f"{waiting.id} was cancelled" in last.status().reason and not is_cancelled.status().finished
    is_cancelled.cancel()
    for run in (second, waiting, last, *third.trials()):
        assert ended(run).finished and "started" not in [line.text for line in run.logs()]
    with pytest.raises(RankyardError, match="has ended as failed"):
        submit(job(), after=[fails])
    ended(is_cancelled)


@pytest.mark.slow
def test_a_sweep_outlives_a_failed_trial_picks_a_winner_and_notifies_once(job, webhook, tmp_path, monkeypatch):
    flags = ["--sweep=X=13,1,2,4", "--rank-by=score:max", "--trials-at-once=2", "--notify=webhook", "--json"]
    result = rankyard("run", *flags, env={"RANKYARD_WEBHOOK": webhook.url})
    assert result.returncode == 0, result.stderr
    found, sweep = json.loads(result.stdout), open_sweep("last")
    assert [trial["state"] for trial in found["trials"]] == ["failed", "succeeded", "succeeded", "succeeded"]
    assert found["winner"] == found["trials"][2]["id"] == sweep.winner().id and found["summary"]["x"] == 2
    assert "1 of 4 trials did not succeed" in result.stderr
    assert json.loads(Path(sweep.location, "winner/summary.json").read_text())["x"] == 2
    spans = [(each.attempts()[0].started, each.attempts()[0].ended) for each in sweep.trials()]
    assert max(sum(began <= moment < end for began, end in spans) for moment, _ in spans) <= 2

    (message,) = webhook.received
    assert (message["id"], message["state"], message["winner"]["values"]) == (sweep.id, "succeeded", {"X": "2"})
    assert found["summary"]["hook"] is None and "hush" not in result.stdout + result.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]

    assert f"{found['winner']}  winner" in rankyard_here("status", sweep.id).stdout
    assert rankyard_here("wait", sweep.id).returncode == 0
    assert "Name one of its trials" in rankyard_here("logs", sweep.id).stderr
    listed = json.loads(rankyard_here("jobs", f"--name={sweep.id}", "--state=succeeded", "--json").stdout)
    assert sorted(run["metric"]["value"] for run in listed) == [-4, -1, 0]
    assert rankyard_here("download", sweep.id, "-o", tmp_path / "copy").returncode == 0
    assert open_sweep(tmp_path / "copy").winner().id == found["winner"]
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    assert "pass --yes" in rankyard_here("delete", sweep.id).stderr and sweep.trials()
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert "and its 4 trial(s)" in rankyard_here("delete", sweep.id).stderr
    assert not os.path.exists(sweep.location) and (tmp_path / "copy/winner").is_dir()


@pytest.mark.slow
def test_a_sweep_with_no_winner_does_not_exit_0(job):
    unranked = submit_sweep(job(), {"X": [1, 13]}, at_once=2)
    misranked = submit_sweep(job(), {"X": [1]}, rank_by="scor:max")
    assert "1 of 2 trials did not succeed" in ended(unranked).reason
    assert "No trial gave a number for scor" in ended(misranked).reason
    assert rankyard_here("wait", unranked.id).returncode and rankyard_here("wait", misranked.id).returncode
    with pytest.raises(RankyardError, match="has no winner"):
        misranked.winner()


@pytest.mark.parametrize("how", ["cancel", signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_stopping_a_sweep_stops_every_trial(how, job, tmp_path):
    variables = os.environ | {"TEST_MARK": str(tmp_path)}
    client = start("run", "--sweep=X=1,2", f"--env=GATE={tmp_path}/never", env=variables)
    read_until(client, "(X=1) is running")
    sweep = open_sweep("last")
    if how == "cancel":
        assert rankyard_here("cancel", sweep.id).returncode == 0
    else:
        client.send_signal(how)
    client.communicate(timeout=120)
    status = ended(sweep)
    assert client.returncode and [each.state for each in (status, *status.trials)] == ["cancelled"] * 3
    wait_until(lambda: not marked_processes(str(tmp_path)))
    assert "started" not in [line.text for line in sweep.trials()[1].logs()]


@pytest.mark.slow
def test_a_failed_run_notifies_and_a_webhook_that_fails_is_named(job, webhook, monkeypatch):
    with pytest.raises(RankyardError, match="RANKYARD_WEBHOOK"):
        submit(job().replace(notify="webhook"))
    monkeypatch.setenv("RANKYARD_WEBHOOK", webhook.url)
    webhook.replies = [404]
    status = ended(submit(job(X=13).replace(notify="webhook")))
    assert [(each["state"], each["cause"]) for each in webhook.received] == [("failed", status.failure.message)]
    assert "The webhook answered 404" in status.warnings[0]


@pytest.mark.slow
def test_a_rerun_has_the_stored_code_and_only_the_changes_that_were_asked_for(job):
    first = submit(job(X=1, OTHER="a b").replace(command=["python3", "p.py", "it's $HOME"], timeout="90m", name="one"))
    ended(first)
    Path("p.py").write_text("raise SystemExit('Edited.')")

    result = rankyard_here("rerun", first.id, "-e", "X=3", "--json", "--detach")
    assert result.returncode == 0 and "Using the copy of --source" in result.stderr, result.stderr
    again = open_run(json.loads(result.stdout)["id"])
    ended(again)
    assert (summary(again)["x"], summary(again)["words"]) == (3, ["it's $HOME"])
    differing = {key for key, value in first.record.job.items() if again.record.job[key] != value}
    assert differing == {"environment", "source"} and again.record.job["environment"] == {"X": "3", "OTHER": "a b"}
    assert rerun_job(first, source=Path.cwd()).source == Path.cwd()
    assert "takes no --learning-rate" in rankyard_here("rerun", first.id, "--learning-rate=1").stderr


def test_the_settings_in_status_can_be_pasted(job, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush")
    settings = {"nodes": "1-2", "timeout": 5401, "stall_timeout": "2h", "attempts": 1, "name": "all", "max_cost": 2.5}
    settings |= {"inputs": {"data": "p.py"}, "artifacts": ["out/*.csv"], "secrets": {"TOKEN": "ssm:/token"}}
    planned = plan(job(ODD='it\'s "$(a)" -- b').replace(command=["true", "--nodes", "é; ls"], **settings))
    run = open_run(stored_run(tmp_path / planned.record.id, {"run.json": planned.record.to_json()}))
    command = json.loads(rankyard_here("status", run.id, "--json").stdout)["command"]
    assert f"Settings: {command}\n" in rankyard_here("status", run.id).stdout and command == command_for(run)
    monkeypatch.chdir(tmp_path)
    pasted = rankyard_here("run", "--dry-run", *shlex.split(command)[2:])
    assert json.loads(pasted.stdout)["run"]["job"] == run.record.job and "hush" not in command
