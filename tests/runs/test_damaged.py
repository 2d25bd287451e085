"""One run's damage is named, and hides no other run."""

import json

import pytest

from rankyard.runner.api import RankyardError, open_run
from rankyard.runner.base.folders import state_folder
from rankyard.runner.contract.run.attempts import Attempt
from tests.support.commands import rankyard_here
from tests.support.stored_runs import stored_run

NONSENSE = [b"", b"\xff", b"[]", b"{}", b"null", b'{"format": 1}', b'{"format": "x"}', b"[" * 100_000]


@pytest.fixture(autouse=True)
def good_run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    stored_run(tmp_path / "good")


def listed():
    done = rankyard_here("jobs", "--json")
    assert done.returncode == 0, done.stderr
    return {run["id"]: run["state"] for run in json.loads(done.stdout, parse_constant=pytest.fail)}, done.stderr


def changed(path, **values):
    return json.dumps(json.loads(path.read_text()) | values).encode()


def test_a_stray_entry_in_the_list_of_runs():
    good = state_folder() / "runs/good.json"
    for content in [*NONSENSE, changed(good, format=2), changed(good, created="x"), changed(good, location=None)]:
        good.with_name("stray.json").write_bytes(content)
        states, said = listed()
        assert states == {"good": "succeeded"} and "stray.json" in said, content[:50]
        assert open_run("last").id == "good"


def test_a_record_that_cannot_be_read(tmp_path):
    record = stored_run(tmp_path / "bad") / "run.json"
    odd = [{"format": 2}, {"created": float("nan")}, {"backend": "batch"}, {"nodes": "many"}]
    for content in [*NONSENSE[:-1], *(changed(record, **values) for values in odd)]:
        record.write_bytes(content)
        states, said = listed()
        assert states == {"good": "succeeded"} and "Run bad is passed over" in said, content[:50]
        with pytest.raises(RankyardError, match=r"bad/run\.json"):  # Or `cancel last` would stop another run.
            open_run("last")


def test_a_damaged_attempt_gives_no_verdict(tmp_path):
    attempt = stored_run(tmp_path / "bad") / "attempts/1.json"
    odd = [{"started": "x"}, {"updated": float("nan")}, {"failure": {"kind": "x"}}, {"warnings": 3}, {"attempt": None}]
    later = changed(attempt, format=2)
    for content in [*NONSENSE, *(changed(attempt, **values) for values in odd)]:
        attempt.write_bytes(content)
        states, said = listed()
        assert states == {"good": "succeeded", "bad": "failed"} and "unknown, as attempts/1.json is damaged" in said
    attempt.write_bytes(later)
    states, said = listed()
    assert states == {"good": "succeeded"} and "Run bad is passed over" in said and "Upgrade rankyard" in said


def test_an_earlier_attempts_damage_is_a_warning(tmp_path):
    run = open_run(stored_run(tmp_path / "retried", {"attempts/1.json": b""}))
    Attempt(2, 10, 20, ended=20, state="succeeded").save(run.store)
    status = run.status()
    assert (status.state, status.attempt) == ("succeeded", 2) and "attempts/1.json is damaged" in status.warnings[0]


def test_a_last_line_that_was_cut_short_is_shown(tmp_path):
    run = open_run(stored_run(tmp_path / "cut", {"logs/attempt-1/node-0.log": b"[rank 0] one\n[rank 0] No space le"}))
    assert [line.text for line in run.logs()] == [line.text for line in run.logs(follow=True)] == ["one", "No space le"]
